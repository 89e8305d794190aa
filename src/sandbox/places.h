/*
 * The folders of the state and of the cache, and the two rules by which no file is lost.
 *
 * A new file is a draft, with the name ID.draft, and its creator holds its lock. It is written and
 * synced, then given its row, and only then renamed to ID. sweep() removes a draft that has neither
 * a lock nor a row, so a crash leaves nothing. The name says this and the store does not, because
 * a backup of the store would go on saying it of a file that has since become a sandbox's.
 *
 * Any other file is unlinked only when the store lists it among its deletions. One that the store
 * does not know is an orphan, and waits for the operator.
 */
#pragma once

#include "store/deletions.h"

struct places {
    struct cordon_store *store;
    char *home, *cache; /* Absolute. */
    /* If set, it hears of a long wait for a lock, and of a reset that a maximum age forced. */
    void (*on_notice)(const char *text);
    /* If set, it hears of a child that now supervises a sandbox, and is its to collect. */
    void (*on_let_go)(pid_t pid);
    int home_fd;
    int disks_fd, snapshots_fd;
    int pins_fd; /* The images that rows name, so that emptying the cache costs no sandbox. */
    int run_fd;  /* A folder for each running machine, with the name of its disk. */
    int logs_fd, labels_fd;
    int cache_fd;
    int images_fd, names_fd, templates_fd;
};

/* `places` is fit for places_close() whatever this returns. */
int places_open(struct places *places, struct error *err);
void places_close(struct places *places);

#define auto_places auto_with(places_close)

/* A file or folder, with its lock. */
struct claim {
    char id[ID_SIZE];
    int fd;
};

#define NO_CLAIM ((struct claim){ .fd = -1 })

#define DRAFT_SUFFIX ".draft"

struct draft_name {
    char text[ID_SIZE + sizeof(DRAFT_SUFFIX)];
};

struct draft_name draft_name(const char *id);

/* Gives its lasting name to a draft that a row names. -EEXIST if a file has that already. */
int draft_keep(int folder_fd, const char *id);

/* Opens the file that a row names, whose creator may not have got to rename it. */
int stored_file_open(int folder_fd, const char *id, int flags);

/* An empty draft with a random id. */
int claim_new_file(int folder_fd, struct claim *out, struct error *err);

/* Creates a folder if need be, and waits for its lock. Returns its descriptor. */
int claim_folder(int parent_fd, const char *name, struct error *err);

/* Closes it. If it is a draft, it is kept if a row names it by now, and removed if none does. */
void claim_drop(const struct places *places, int folder_fd, struct claim *claim);

/* flock() until a time on the monotonic clock. */
int lock_until(int fd, int operation, uint64_t deadline_us);

/* Waits for the lock of a name, which lasts until the returned descriptor is closed. */
int lock_name(const struct places *places, int folder_fd, const char *name, struct error *err);
