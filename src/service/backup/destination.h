/*
 * The state folder while a restore fills it. The folder may be a mount point, so it cannot be
 * filled elsewhere and then renamed. Instead a marker, which is no database, has the store's name
 * until all else is on the disk. Nothing starts on a folder whose store does not open.
 */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

/* The store's name until the end. */
#define STAGED_STORE_FILE "restore.db"

struct restore_destination {
    char *path;
    int fd;
    bool is_marked;
};

#define NO_DESTINATION ((struct restore_destination){ .fd = -1 })

/* It refuses a folder that is in use or not empty. It clears what a killed restore has left. */
int destination_claim(struct restore_destination *destination, struct error *err);

/* Returns a new file for a member that has passed member_check(). */
int destination_create_file(const struct restore_destination *destination, const char *name,
                            struct error *err);

/* Gives the store its name. The caller has synced each file. */
int destination_commit(struct restore_destination *destination, struct error *err);

/* Unless it has been committed, it is emptied again. */
void destination_close(struct restore_destination *destination);

/* Whether a restore is filling this state folder, or was cut off. */
bool home_has_restore_marker(int home_fd);
