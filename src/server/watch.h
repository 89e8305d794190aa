/* How a request hears that a run has changed. It is only a hint: the store says what is so. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

struct watch {
    LIST_ENTRY(watch) link;
    const char *id;
    int fd;                  /* Readable after a change, until watch_clear(). */
    atomic_bool has_failure; /* A change could not be stored. */
};

/* It borrows the id, and must not move. It needs watch_end() either way. */
int watch_start(struct watch *watch, const char *id, struct error *err);
void watch_clear(struct watch *watch);
void watch_end(struct watch *watch);

void watches_notify(const char *id, bool is_failure);
