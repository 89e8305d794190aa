/* Debian's packages as a tarball, from mmdebstrap in a user namespace. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "image/build_progress.h"

#include <pthread.h>

/* The shell script that adjusts the new root once its packages are in. */
extern const char bootstrap_settings[];

int bootstrap_check_package(const char *name, struct error *err);

/* Fails, naming what is missing, if this user cannot bootstrap. */
int bootstrap_check(struct error *err);

struct bootstrap {
    pid_t pid;
    int tarball_fd, log_fd;
    pthread_t reader;
    struct build_progress progress;
    char complaint[256];
};

/* With a NULL `suite`, it is Debian 12. */
int bootstrap_start(struct bootstrap *bootstrap, const char *suite, const char *packages,
                    struct build_progress progress, struct error *err);

/* Stops it, if it has not ended. Returns an error only for a failure of its own. */
int bootstrap_finish(struct bootstrap *bootstrap, struct error *err);
