/* The steps of a build, for whoever started it and for the processes that wait for it. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct build_progress {
    void (*on_step)(const char *text);
    int fd; /* Unless zero, from build_progress_open(). Each step is also added there. */
};

void build_progress_report(struct build_progress progress, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns the file for the steps of the image with this name. */
int build_progress_open(int cache_fd, const char *name, struct error *err);

/* For the holder of the image's lock, before and after its build. */
void build_progress_clear(int fd);

/* Passes on the steps that another process has added since `offset`, and moves that. */
void build_progress_follow(struct build_progress progress, off_t *offset);
