/*
 * A gateway's decisions, as JSON lines in the folder of logs. A log has a bounded size. Its denied,
 * approved and injected requests are protected from a flood, as network_log_files.h describes.
 */
#pragma once

#include "blobs/paths.h"
#include "protocol/gateway.h"

#include <jansson.h>

struct log_name {
    char text[NAME_SIZE + 48];
};

/* For a sandbox's name, or if that is empty for the machine's id. */
struct log_name network_log_name(const char *sandbox, const char *machine);

/* The keys of enum log_field. */
extern const char *const log_keys[LOG_FIELD_COUNT];

/*
 * A negative errno on failure. With ERR_OVER_QUOTA the entry has been added, but the log has no
 * room for more of its category, and so the guest must be kept from causing any.
 */
int network_log_add(int logs_fd, const struct log_name *name, uint32_t port,
                    const struct span fields[LOG_FIELD_COUNT]);

/* Zero is the whole log. */
struct log_query {
    /* The most entries to give. Without `from` they are the latest, and some protected ones. */
    uint64_t limit;
    uint64_t from; /* The "number" of the entry to begin at. */
};

/*
 * Oldest first. A log that does not exist is empty, and a line that was cut is left out. An entry
 * of the kind "log" counts the entries that have been lost, or that the latest ones leave out.
 */
int network_log_read(int logs_fd, const struct log_name *name, struct log_query query,
                     void (*visit)(const json_t *entry, void *data), void *data, struct error *err);

/* The keys of those counts: of all entries, and of the denied, approved and injected among them. */
extern const char *const log_omitted_keys[4];

/*
 * Drops the entries from before this time. A supervisor may be writing meanwhile. With nothing to
 * drop it reads one line of each file, and otherwise it copies the rest of the files that have any.
 */
int network_log_prune(int logs_fd, const struct log_name *name, uint64_t before_ms,
                      struct error *err);

/* The size of all its files. */
uint64_t network_log_measure(int logs_fd, const struct log_name *name);

void network_log_remove(int logs_fd, const struct log_name *name);

/* Gives one sandbox's log to another. */
void network_log_rename(int logs_fd, const char *sandbox, const char *new_sandbox);

/* Whether this file is of a machine that was no sandbox's, and has not been written for a week. */
bool network_log_is_stale(const struct paths *paths, const char *file);
