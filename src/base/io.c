#include "base/io.h"

#include "base/time.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

int io_wait(int fd, short events, uint64_t deadline_us)
{
    for (;;) {
        uint64_t now_us = monotonic_us();
        uint64_t left_ms = deadline_us > now_us ? (deadline_us - now_us - 1) / 1000 + 1 : 0;
        int ready =
            poll(&(struct pollfd){ fd, events, 0 }, 1, (int)MIN(left_ms, (uint64_t)INT_MAX));
        if (ready > 0)
            return 0;
        if (ready < 0 && errno != EINTR)
            return -errno;
        if (left_ms == 0)
            return -ETIMEDOUT;
    }
}

int io_write(int fd, struct span bytes)
{
    while (bytes.len) {
        ssize_t count = write(fd, bytes.data, bytes.len);
        if (count >= 0)
            bytes = span_skip(bytes, (size_t)count);
        else if (errno != EINTR && (errno != EAGAIN || io_wait(fd, POLLOUT, NEVER) < 0))
            return -errno;
    }
    return 0;
}

int io_read(int fd, void *out, size_t len, uint64_t deadline_us)
{
    for (size_t done = 0; done < len;) {
        int rc = deadline_us == NEVER ? 0 : io_wait(fd, POLLIN, deadline_us);
        if (rc < 0)
            return rc;
        ssize_t count = read(fd, (char *)out + done, len - done);
        if (count == 0)
            return -EPIPE;
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR && (errno != EAGAIN || io_wait(fd, POLLIN, deadline_us) < 0))
            return -errno;
    }
    return 0;
}

int io_write_at(int fd, struct span bytes, uint64_t offset)
{
    for (size_t done = 0; done < bytes.len;) {
        ssize_t count = pwrite(fd, bytes.data + done, bytes.len - done, (off_t)(offset + done));
        if (count < 0)
            return -errno;
        done += (size_t)count;
    }
    return 0;
}

int io_read_at(int fd, void *out, size_t len, uint64_t offset)
{
    ssize_t count = pread(fd, out, len, (off_t)offset);
    if (count < 0)
        return -errno;
    return (size_t)count == len ? 0 : -EIO;
}

int io_write_setting(int folder_fd, const char *name, const char *format, ...)
{
    char text[128];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    auto_close int fd = openat(folder_fd, name, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -errno : io_write(fd, span_of(text));
}

int io_read_setting(int folder_fd, const char *name, char *text, size_t size)
{
    auto_close int fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC);
    size_t len = 0;
    ssize_t count = -1;
    while (fd >= 0 && (count = read(fd, text + len, size - 1 - len)) > 0)
        len += (size_t)count;
    text[len] = '\0';
    return count < 0 ? -errno : 0;
}

uint64_t io_read_counter(int folder_fd, const char *name, const char *key)
{
    char text[8192];
    io_read_setting(folder_fd, name, text, sizeof(text));
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

union passage {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

int io_send_fd(int socket_fd, struct span bytes, int fd)
{
    union passage control = { .room = { 0 } };
    control.header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    struct msghdr message = { .msg_iov = &(struct iovec){ (void *)bytes.data, bytes.len },
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = fd < 0 ? 0 : sizeof(control) };
    ssize_t count = sendmsg(socket_fd, &message, MSG_NOSIGNAL);
    if (count < 0)
        return -errno;
    return (size_t)count < bytes.len ? -EMSGSIZE : 0;
}

int io_receive_fd(int socket_fd)
{
    union passage control = { .room = { 0 } };
    struct msghdr message = { .msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = sizeof(control) };
    int fd = -EPIPE;
    if (recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC) < 0)
        return -errno;
    if (control.header.cmsg_len == CMSG_LEN(sizeof(int)) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
    return fd;
}
