/*
 * The folders of the state and of the cache, and the rule that makes a crash harmless: a file
 * counts if a row of the store names it, or while a living process holds its lock. So a file is
 * created locked, written and synced, and only then given its row. sweep() removes all others.
 */
#pragma once

#include "store/sandboxes.h"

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
    int logs_fd;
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

/* An empty file with a random name. */
int claim_new_file(int folder_fd, struct claim *out, struct error *err);

/* Creates a folder if need be, and waits for its lock. Returns its descriptor. */
int claim_folder(int parent_fd, const char *name, struct error *err);

/* Closes it, and removes the file unless a row names it by now. */
void claim_drop(const struct places *places, int folder_fd, struct claim *claim);

/* flock() until a time on the monotonic clock. */
int lock_until(int fd, int operation, uint64_t deadline_us);

/* Waits for the lock of a name, which lasts until the returned descriptor is closed. */
int lock_name(const struct places *places, int folder_fd, const char *name, struct error *err);

/* Names of sandboxes and images are safe as file names and on a terminal. */
int name_check(const char *name, struct error *err);
