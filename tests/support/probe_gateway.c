/* Stands in for a gateway that has been taken over, and says which of its attempts worked. */
#include "gateway/jail.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int attempt_count;

static void attempt(const char *name, long result)
{
    attempt_count++;
    if (result >= 0)
        printf(" %s", name);
}

int main(int argc, char **argv)
{
    struct sockaddr_in server = { AF_INET, htons(80) };
    struct error err;
    char byte;
    struct iovec one = { &byte, 1 };
    /* By descriptor, since the jail has no program to name. */
    int program_fd = open("/bin/true", O_RDONLY);
    if (argc != 2 || inet_pton(AF_INET, argv[1], &server.sin_addr) != 1 || jail_enter(&err) < 0)
        return 2;

    printf("allowed:");
    attempt("read-hosts", open("/etc/hosts", O_RDONLY));
    attempt("connect",
            connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&server, sizeof(server)));
    attempt("write-hosts", open("/etc/hosts", O_WRONLY));
    attempt("create", open("/new", O_WRONLY | O_CREAT, 0600));
    attempt("read-passwd", open("/../etc/passwd", O_RDONLY));
    attempt("see-proc", open("/proc/self/status", O_RDONLY));
    attempt("unix-socket", socket(AF_UNIX, SOCK_STREAM, 0));
    attempt("netlink-socket", socket(AF_NETLINK, SOCK_DGRAM, 0));
    attempt("other-protocol", socket(AF_INET, SOCK_DGRAM, IPPROTO_UDPLITE));
    attempt("listen", listen(socket(AF_INET, SOCK_STREAM, 0), 1));
    attempt("namespace", unshare(CLONE_NEWUSER));
    attempt("mount", mount("tmpfs", "/etc", "tmpfs", 0, NULL));
    attempt("signal", kill(getpid(), 0));
    attempt("read-memory", process_vm_readv(getpid(), &one, 1, &one, 1, 0));
    attempt("new-code", (long)mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    attempt("fork", fork());
    attempt("exec", syscall(SYS_execveat, program_fd, "", argv, NULL, AT_EMPTY_PATH));
    printf(" (of %d)\n", attempt_count);
    return 0;
}
