/*
 * The files of one network log, for this folder's code.
 *
 * Every entry goes to the main file, which a guest can flood. An entry of a protected category also
 * goes to that category's own files, of which the first is never replaced, and the others only
 * after a day. Until then the current one overflows, without repeats and up to a limit.
 *
 * Each line ends in the log's totals so far. The first of those numbers the entry, so a reader can
 * merge the copies. The totals on either side of a gap say what is missing, with no count to keep
 * up elsewhere and none that a crash can lose.
 *
 * Whoever changes a file holds the lock of the current main file. Readers take no lock.
 */
#pragma once

#include "sandbox/network_log.h"

#include <stdio.h>

enum {
    LOG_FORMAT_VERSION = 1
};

enum log_category {
    CATEGORY_ANY, /* Its files are the main ones. */
    CATEGORY_DENIED,
    CATEGORY_APPROVED,
    CATEGORY_INJECTED,
    CATEGORY_COUNT
};

/* In the order in which a file moves through them. The main files have no first. */
enum log_age {
    AGE_CURRENT,
    AGE_OLDER,
    AGE_FIRST,
    AGE_COUNT
};

struct log_name log_file(const struct log_name *log, enum log_category category, enum log_age age);

/* What a prune writes, before that replaces a file. */
struct log_name log_draft_file(const struct log_name *log);

/* CATEGORY_ANY for an entry that is not protected. */
enum log_category log_categorise(struct span kind, struct span verdict, struct span reason);

struct log_totals {
    uint64_t of[CATEGORY_COUNT];
};

/* False for a line that was cut, or that release 0.1.0 wrote. */
bool log_read_totals(struct span line, struct log_totals *out);

/* Returns the current main file, locked and open for appending. It creates that if need be. */
int log_lock(int logs_fd, const struct log_name *log);

/* NULL with errno on failure. */
FILE *log_open_for_reading(int logs_fd, const struct log_name *file);

static inline void log_close(FILE **file)
{
    if (*file)
        fclose(take_pointer(file));
}

#define auto_log_file auto_with(log_close)
