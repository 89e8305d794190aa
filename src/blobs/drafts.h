/*
 * New files, and the two rules by which no disk or snapshot is lost.
 *
 * A new file is a draft, with the name ID.draft, and its creator holds its lock. It is written and
 * synced, then given its row, and only then renamed to ID. The sweep removes a draft that has
 * neither a lock nor a row, so a crash leaves nothing. The name says this and the store does not,
 * because a backup of the store would go on saying it of a file that has since become a sandbox's.
 *
 * Any other file is unlinked only when the store lists it among its deletions. One that the store
 * does not know is an orphan, and waits for the operator.
 */
#pragma once

#include "base/id.h"

#define DRAFT_SUFFIX ".draft"

struct locked_file {
    char id[ID_SIZE];
    int fd;
};

#define NO_LOCKED_FILE ((struct locked_file){ .fd = -1 })

struct draft_name {
    char text[ID_SIZE + sizeof(DRAFT_SUFFIX)];
};

struct draft_name draft_name(const char *id);

/* An empty draft with a random id. */
int draft_create(int folder_fd, struct locked_file *out, struct error *err);

/* A draft that is a copy of `from_fd`, safe on the host's disk. */
int draft_copy(int from_fd, int folder_fd, struct locked_file *out, struct error *err);

/* Gives its lasting name to a draft that a row names. -EEXIST if a file has that already. */
int draft_keep(int folder_fd, const char *id);

/* Removes and closes a draft that no row can name. It copes with NO_LOCKED_FILE. */
void draft_discard(int folder_fd, struct locked_file *draft);

/* Opens the file that a row names, whose creator may not have got to rename it. */
int stored_file_open(int folder_fd, const char *id, int flags);

/* Whether there is certainly neither a file with this id nor a draft of one. */
bool stored_file_is_gone(int folder_fd, const char *id);

/* Makes sure that a power cut leaves the file and its name. */
int file_sync(int fd, int folder_fd, struct error *err);
