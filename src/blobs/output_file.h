/* A file with mode 0600 that gets its name only once it is whole, and safe on the disk. */
#pragma once

#include "base/cleanup.h"
#include "base/id.h"

struct output_file {
    int fd, folder_fd;
    const char *path;
    char temporary_name[ID_SIZE + 32]; /* Empty while it has no name at all. */
    bool replaces;
};

#define NO_OUTPUT_FILE ((struct output_file){ .fd = -1, .folder_fd = -1 })

/* ERR_EXISTS if the path is taken, unless a regular file has it and `replaces` is set. */
int output_file_create(struct output_file *file, const char *path, bool replaces,
                       struct error *err);

int output_file_publish(struct output_file *file, struct error *err);

/* The same under another path in its folder. */
int output_file_publish_as(struct output_file *file, const char *path, struct error *err);

/* Unless it has been published, nothing is left of it. */
void output_file_close(struct output_file *file);

#define auto_output_file auto_with(output_file_close)
