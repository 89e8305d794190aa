/* Stands in for a QEMU that has been taken over, and says which of its attempts worked. */
#include "base/cleanup.h"
#include "sandbox/vmm/jail.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

/* As vmm/qemu.c numbers them. */
enum {
    IMAGE = JAIL_FIRST_FD + 3,
    DISK
};

static int attempt_count;

static void attempt(const char *name, long result)
{
    attempt_count++;
    if (result >= 0)
        printf(" %s", name);
}

int main(void)
{
    char byte, path[32];
    struct stat disk;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", IMAGE);
    signal(SIGXFSZ, SIG_IGN);
    if (fstat(DISK, &disk) < 0)
        return 2;

    printf("allowed:");
    attempt("read-image", pread(IMAGE, &byte, 1, 0));
    attempt("write-disk", pwrite(DISK, &byte, 1, 0));
    attempt("write-image", pwrite(IMAGE, &byte, 1, 0));
    attempt("chmod-image", fchmod(IMAGE, 0444));
    attempt("xattr-image", fsetxattr(IMAGE, "user.probe", "", 0, 0));
    attempt("reopen-image", open(path, O_RDWR));
    attempt("grow-disk", pwrite(DISK, &byte, 1, disk.st_size));
    attempt("reserve-disk", fallocate(DISK, FALLOC_FL_KEEP_SIZE, disk.st_size, 4096));
    attempt("unlock-disk", flock(DISK, LOCK_UN));
    attempt("write-kernel", open(JAIL_KERNEL, O_RDWR));
    attempt("create-in-root", open("/new", O_RDWR | O_CREAT, 0600));
    attempt("create-in-lib", open("/usr/lib", O_RDWR | O_TMPFILE, 0600));
    attempt("read-passwd", open("/etc/passwd", O_RDONLY));
    attempt("see-home", access("/home", F_OK));
    attempt("see-others", access("/proc/2", F_OK));
    attempt("socket", socket(AF_UNIX, SOCK_STREAM, 0));
    attempt("namespace", unshare(CLONE_NEWUSER));
    attempt("signal-group", kill(0, 0));
    attempt("fork", fork());
    printf(" (of %d)\n", attempt_count);
    return 1;
}
