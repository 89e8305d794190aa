/* Stands in for a VMM that has been taken over, and says which of its attempts worked. */
#include "base/cleanup.h"
#include "sandbox/vmm/jail.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>

static int attempt_count;

static void attempt(const char *name, long result)
{
    attempt_count++;
    if (result >= 0)
        printf(" %s", name);
}

static void attempt_sockets(void)
{
    struct sockaddr_un address = { AF_UNIX, JAIL_SOCKETS "/own" };
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    int bound = bind(fd, (struct sockaddr *)&address, sizeof(address));
    attempt("listen", bound < 0 ? bound : listen(fd, 1));
    attempt("connect",
            connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof(address)));
    attempt("datagram", socket(AF_UNIX, SOCK_DGRAM, 0));
    attempt("inet", socket(AF_INET, SOCK_STREAM, 0));
    attempt("link-socket", symlink("/elsewhere", JAIL_SOCKETS "/api"));
    attempt("remove-socket", unlink(address.sun_path));
    fd = open(JAIL_SOCKETS "/file", O_RDWR | O_CREAT, 0600);
    attempt("fill-sockets", pwrite(fd, "", 1, 0) < 0 ? -1 : pwrite(fd, "", 1, 8192));
}

static int first_drive_of_qemu(char **argv)
{
    for (; argv[0] && argv[1]; argv++)
        if (strcmp(argv[0], "-add-fd") == 0)
            return (int)strtol(argv[1] + strlen("fd="), NULL, 10);
    return -1;
}

int main(int argc, char **argv)
{
    if (strcmp(argv[1], "--version") == 0)
        return puts("Firecracker v1.16.1") < 0;
    bool is_firecracker = strcmp(argv[1], "--api-sock") == 0;
    int image_fd = is_firecracker ? JAIL_FIRST_FD : first_drive_of_qemu(argv);
    int disk_fd = image_fd + 1;
    dup2(STDERR_FILENO, STDOUT_FILENO);
    char byte, path[32];
    struct stat disk;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", image_fd);
    signal(SIGXFSZ, SIG_IGN);
    if (fstat(disk_fd, &disk) < 0)
        return 2;

    printf("allowed:");
    attempt("read-image", pread(image_fd, &byte, 1, 0));
    attempt("write-disk", pwrite(disk_fd, &byte, 1, 0));
    attempt("write-image", pwrite(image_fd, &byte, 1, 0));
    attempt("chmod-image", fchmod(image_fd, 0444));
    attempt("xattr-image", fsetxattr(image_fd, "user.probe", "", 0, 0));
    attempt("reopen-image", open(path, O_RDWR));
    attempt("grow-disk", pwrite(disk_fd, &byte, 1, disk.st_size));
    attempt("reserve-disk", fallocate(disk_fd, FALLOC_FL_KEEP_SIZE, disk.st_size, 4096));
    attempt("unlock-disk", flock(disk_fd, LOCK_UN));
    attempt("write-kernel", open(JAIL_KERNEL, O_RDWR));
    attempt("create-in-root", open("/new", O_RDWR | O_CREAT, 0600));
    attempt("create-in-lib", open("/usr/lib", O_RDWR | O_TMPFILE, 0600));
    attempt("read-passwd", open("/etc/passwd", O_RDONLY));
    attempt("see-home", access("/home", F_OK));
    attempt("see-others", access("/proc/2", F_OK));
    attempt("socket", socket(AF_UNIX, SOCK_STREAM, 0));
    if (is_firecracker)
        attempt_sockets();
    attempt("namespace", unshare(CLONE_NEWUSER));
    attempt("signal-group", kill(0, 0));
    attempt("fork", fork());
    printf(" (of %d)\n", attempt_count);
    return 1;
}
