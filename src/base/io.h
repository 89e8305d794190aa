/* Blocking transfers on descriptors. Each call returns a negative errno on failure. */
#pragma once

#include "base/buf.h"

/* Waits for poll() events until a time on the monotonic clock, or NEVER. -ETIMEDOUT after it. */
int io_wait(int fd, short events, uint64_t deadline_us);

int io_write(int fd, struct span bytes);

/* Reads exactly `len` bytes. -EPIPE if the input ends before them. */
int io_read(int fd, void *out, size_t len, uint64_t deadline_us);

/* The same two at an offset in a file. Reading gives -EIO if that is too short. */
int io_write_at(int fd, struct span bytes, uint64_t offset);
int io_read_at(int fd, void *out, size_t len, uint64_t offset);

/* For the kernel's small files. Reading ends the text with a NUL, and cuts what does not fit. */
int io_write_setting(int folder_fd, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int io_read_setting(int folder_fd, const char *name, char *text, size_t size);

/* The number after `key` in such a file, or 0. */
uint64_t io_read_counter(int folder_fd, const char *name, const char *key);

/* Sends all of `bytes` at once on a Unix socket, and with them `fd` unless that is negative. */
int io_send_fd(int socket_fd, struct span bytes, int fd);

/* Returns one that came so with one byte. -EPIPE at the end of the input. */
int io_receive_fd(int socket_fd);
