/* Archives in the POSIX pax format that hold only regular files, with their holes, as a stream. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct archive;

struct tar {
    /* Hears of each piece of a file that has been read or written. A hole does not count. */
    void (*on_bytes)(void *data, uint64_t count);
    void *data;

    struct archive *archive;
    int output_fd;
};

/* It writes nothing more, so an archive that has not been finished stays without an end. */
void tar_close(struct tar *tar);

#define auto_tar auto_with(tar_close)

/* The descriptor stays the caller's. */
int tar_start_writing(struct tar *tar, int fd, struct error *err);

/* The file must not change meanwhile. */
int tar_add(struct tar *tar, const char *name, int fd, struct error *err);
int tar_finish(struct tar *tar, struct error *err);

struct tar_member {
    const char *name; /* It may be any text, and lasts until the next member. */
    uint64_t size_bytes;
};

/* The bytes may be hostile. Nothing is decompressed, so no more is written than has been read. */
int tar_start_reading(struct tar *tar, int fd, struct error *err);

/* Returns 1, or 0 at the end. It refuses all but a regular file. */
int tar_next(struct tar *tar, struct tar_member *out, struct error *err);

/* Writes that member to an empty file. */
int tar_extract(struct tar *tar, const struct tar_member *member, int fd, struct error *err);
