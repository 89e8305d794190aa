/* Debian's packages as a tarball, from mmdebstrap in a user namespace. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <pthread.h>

/* The comma-separated packages of an image that Cordon can build by itself, or NULL. */
const char *bootstrap_packages(const char *image);

int bootstrap_check_package(const char *name, struct error *err);

/* Fails, naming what is missing, if this user cannot bootstrap. */
int bootstrap_check(struct error *err);

struct bootstrap {
    pid_t pid;
    int tarball_fd, log_fd;
    pthread_t reader;
    void (*on_progress)(const char *text);
    char complaint[256];
};

int bootstrap_start(struct bootstrap *bootstrap, const char *packages,
                    void (*on_progress)(const char *text), struct error *err);

/* Stops it, if it has not ended. Returns an error only for a failure of its own. */
int bootstrap_finish(struct bootstrap *bootstrap, struct error *err);
