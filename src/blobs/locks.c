#include "blobs/locks.h"

#include "base/folder.h"
#include "base/time.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

enum {
    RETRY_US = 5000,
    QUIET_WAIT_US = 5000000,
    MAX_FOLDER_ATTEMPTS = 100
};

int lock_until(int fd, int operation, uint64_t deadline_us)
{
    while (flock(fd, operation | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK || monotonic_us() >= deadline_us)
            return -errno;
        usleep(RETRY_US);
    }
    return 0;
}

int lock_new(int fd)
{
    struct stat info;
    if (flock(fd, LOCK_EX) < 0 || fstat(fd, &info) < 0)
        return -errno;
    return info.st_nlink ? 0 : -ESTALE;
}

int lock_folder(int parent_fd, const char *name, struct error *err)
{
    int rc = 0;
    for (int attempt = 0; attempt < MAX_FOLDER_ATTEMPTS; attempt++) {
        auto_close int fd = folder_ensure(parent_fd, name);
        rc = fd < 0 ? fd : lock_new(fd);
        if (rc == 0)
            return take_fd(&fd);
        if (rc != -ESTALE && rc != -ENOENT)
            break;
    }
    return fail_errno(err, rc, "cannot create a folder of Cordon's own");
}

int lock_name_try(int folder_fd, const char *name, struct error *err)
{
    /* One byte of one file, at the name's FNV-1a hash. Two names that share one only take turns. */
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *c = name; *c; c++)
        hash = (hash ^ (uint8_t)*c) * 0x100000001b3;
    struct flock byte = { .l_type = F_WRLCK, .l_start = (off_t)(hash >> 2), .l_len = 1 };
    auto_close int fd = openat(folder_fd, "locks", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &byte) == 0)
        return take_fd(&fd);
    if (errno == EAGAIN)
        return fail(err, ERR_BUSY, "another process is using %.100s", name);
    return fail_errno(err, -errno, "cannot take a lock");
}

int lock_name(int folder_fd, const char *name, uint64_t deadline_us,
              void (*on_notice)(const char *text), struct error *err)
{
    for (unsigned tries = 0;; tries++) {
        int fd = lock_name_try(folder_fd, name, err);
        if (fd != ERR_BUSY)
            return fd;

        error_format(err, 0, "waiting for another command that is using %.63s", name);
        if (monotonic_us() > deadline_us)
            return fail(err, -ETIMEDOUT, "gave up %s", err->message);
        if (tries == QUIET_WAIT_US / RETRY_US && on_notice)
            on_notice(err->message);
        usleep(RETRY_US);
    }
}
