/*
 * The programs and files that are installed with this code. An upgrade can replace them under a
 * running process, so a process holds each one open, and starts it from that descriptor.
 */
#pragma once

#include "base/process.h"

enum helper {
    HELPER_WORKER,
    HELPER_REAPER,
    HELPER_LINK,
    HELPER_HTTP,
    HELPER_SUPERVISOR,
    HELPER_GATEWAY,
    HELPER_SERVICE,
    HELPER_KERNEL,
    HELPER_INITRD,
    HELPER_COUNT
};

enum {
    /* Above every descriptor that posix_spawn() is asked to place for a helper. */
    LOWEST_HELPER_FD = 8
};

/* Holds all that are installed. For the start of a process that may need one much later. */
void helpers_hold(void);

/*
 * For a helper that starts others: it holds the one that its starter gave it as `fd`, since the
 * installed one may be newer than both. Does nothing unless `fd` is a file.
 */
void helper_inherit(enum helper helper, int fd);

/* Holds it if need be, and returns the O_PATH descriptor, which the caller must not close. */
int helper_fd(enum helper helper, struct error *err);

/* Its file's name, or once it is held the path at which that was found. For messages. */
const char *helper_path(enum helper helper);

/* Returns a new descriptor for reading it. */
int helper_open(enum helper helper, struct error *err);

/* As process_spawn(), but `launch` needs no path. */
pid_t helper_spawn(enum helper helper, struct launch launch, struct error *err);

/*
 * A path to what a descriptor has open. The kernel names a process after the last part of the path
 * that started it, so each helper sets its own name.
 */
struct own_fd_path {
    char text[32];
};

struct own_fd_path own_fd_path(int fd);
