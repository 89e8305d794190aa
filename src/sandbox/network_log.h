/* A gateway's decisions, as JSON lines in the folder of logs: a file in use, and the one before. */
#pragma once

#include "blobs/paths.h"
#include "protocol/gateway.h"

#include <jansson.h>

struct log_name {
    char text[NAME_SIZE + 32];
};

/* For a sandbox's name, or if that is empty for the machine's id. */
struct log_name network_log_name(const char *sandbox, const char *machine);

/* The keys of enum log_field. */
extern const char *const log_keys[LOG_FIELD_COUNT];

/* A negative errno on failure. */
int network_log_add(int logs_fd, const struct log_name *name, uint32_t port,
                    const struct span fields[LOG_FIELD_COUNT]);

/*
 * Oldest first. A log that does not exist is empty, and a line that was cut is left out. Unless
 * `max_bytes` is zero, it reads only that much at the end of each file.
 */
int network_log_read(int logs_fd, const struct log_name *name, off_t max_bytes,
                     void (*visit)(const json_t *entry, void *data), void *data, struct error *err);

void network_log_remove(int logs_fd, const struct log_name *name);

/* Gives one sandbox's log to another. */
void network_log_rename(int logs_fd, const char *sandbox, const char *new_sandbox);

/* Whether this file is of a machine that was no sandbox's, and has not been written for a week. */
bool network_log_is_stale(const struct paths *paths, const char *file);
