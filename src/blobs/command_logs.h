/*
 * The files that hold the commands of sessions which have stopped. A supervisor leaves one under
 * its disk's name, and the service then gives it to a tenant. They are a cache, with no row and no
 * backup. Each call that returns a descriptor returns a negative errno on failure.
 */
#pragma once

#include "blobs/paths.h"

struct command_log_name {
    const char *tenant, *sandbox, *session;
};

int command_log_create(const struct paths *paths, const char *disk);
int command_log_open_new(const struct paths *paths, const char *disk);
void command_log_remove_new(const struct paths *paths, const char *disk);

/* Gives the disk's new file this name, if there is one. The tenant's oldest make room for it. */
void command_log_keep(const struct paths *paths, const char *disk, struct command_log_name name);

int command_log_open(const struct paths *paths, struct command_log_name name);

/* Those of one sandbox, or with NULL all of the tenant's. */
void command_logs_remove(const struct paths *paths, const char *tenant, const char *sandbox);

/* Removes those that have expired. */
void command_logs_sweep(const struct paths *paths);
