/* Reads a whole file into memory, up to a limit. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Reads to the end, or until it has one byte more than `max_bytes`. "-" is standard input. */
int file_read(const char *path, size_t max_bytes, struct buf *out, struct error *err);
int file_read_fd(int fd, const char *name, size_t max_bytes, struct buf *out, struct error *err);

/* The same, but it drops a BOM, and refuses a file that is too long or is not UTF-8 text. */
int file_read_text(const char *path, size_t max_bytes, struct buf *out, struct error *err);

/* The same, with a line feed for each CRLF, or for each CR in a file that has no line feed. */
int file_read_lines(const char *path, size_t max_bytes, struct buf *out, struct error *err);

/* Whether both descriptors are open, and of one file. */
bool file_is_same(int fd, int other_fd);

/* Gives an open file one more name. Returns a negative errno. */
int file_link(int fd, int folder_fd, const char *name);
