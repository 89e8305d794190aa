/* Locks between processes and between threads. Each lasts until its descriptor is closed. */
#pragma once

#include "base/error.h"

#include <stdint.h>

enum {
    /* How long to wait for a name, in units of the host's patience: it may be an image's. */
    LOCK_PATIENCE = 30
};

/* flock() until a time on the monotonic clock. */
int lock_until(int fd, int operation, uint64_t deadline_us);

/* Locks a file that has just been created. -ESTALE if a sweep has removed it meanwhile. */
int lock_new(int fd);

/* Creates a folder if need be, and waits for its lock. Returns its descriptor. */
int lock_folder(int parent_fd, const char *name, struct error *err);

/* Returns the lock of a name within a folder, or ERR_BUSY if another has it. */
int lock_name_try(int folder_fd, const char *name, struct error *err);

/* The same, but it waits. `on_notice`, which may be NULL, hears of a long wait. */
int lock_name(int folder_fd, const char *name, uint64_t deadline_us,
              void (*on_notice)(const char *text), struct error *err);
