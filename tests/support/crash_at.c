/*
 * Preloaded into cordon, this counts the moments before and after each write, sync and removal that
 * SQLite makes. At number $CRASH_AT it sends SIGKILL; from $FAIL_AT on, they fail as on a full
 * disk.
 */
#undef _FILE_OFFSET_BITS
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long moments, crash_at, fail_at, last_call;

__attribute__((constructor)) static void configure(void)
{
    crash_at = strtol(getenv("CRASH_AT") ?: "0", NULL, 10);
    fail_at = strtol(getenv("FAIL_AT") ?: "0", NULL, 10);
    unsetenv("LD_PRELOAD");
}

static void pass_moment(void)
{
    if (++moments == crash_at)
        raise(SIGKILL);
}

static long step(long number, long a, long b, long c, long d)
{
    pass_moment();
    if (fail_at && moments >= fail_at) {
        errno = ENOSPC;
        return -1;
    }
    last_call = number;
    long result = syscall(number, a, b, c, d);
    pass_moment();
    return result;
}

/* A tool must not start while the record of its start could still be lost to a power cut. */
pid_t fork(void)
{
    if (last_call != SYS_fsync && last_call != SYS_fdatasync)
        abort();
    return ((pid_t(*)(void))dlsym(RTLD_NEXT, "fork"))();
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    return step(SYS_pwrite64, fd, (long)buf, (long)n, offset);
}

int fsync(int fd)
{
    return (int)step(SYS_fsync, fd, 0, 0, 0);
}

int fdatasync(int fildes)
{
    return (int)step(SYS_fdatasync, fildes, 0, 0, 0);
}

int ftruncate64(int fd, off64_t length)
{
    return (int)step(SYS_ftruncate, fd, length, 0, 0);
}

int unlink(const char *name)
{
    return (int)step(SYS_unlinkat, AT_FDCWD, (long)name, 0, 0);
}
