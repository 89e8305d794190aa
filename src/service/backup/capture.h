/* One moment of the state folder: a copy of the store, and each file that its rows name, open. */
#pragma once

#include "service/context.h"
#include "store/contents.h"

struct captured_file {
    struct named_file named;
    int fd; /* It keeps the file's contents, also if that is deleted. For a lost file, the error. */
    int base_fd; /* Negative unless it is a disk that has a base. */
};

/* Such a file is left out of a backup, so that all the rest is still saved. */
static inline bool is_error_of_lost_file(int error)
{
    return error == -ENOENT || error == -EIO || error == ERR_DAMAGED;
}

struct capture {
    uint64_t time_ms;
    int store_fd;
    struct buf files; /* Of struct captured_file. */
};

#define NO_CAPTURE ((struct capture){ .store_fd = -1 })

int capture_take(const struct context *context, struct capture *capture, struct error *err);
void capture_free(struct capture *capture);

#define auto_capture auto_with(capture_free)
