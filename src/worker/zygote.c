/*
 * cordon-worker starts as the zygote: it builds a QuickJS context once, and forks a jailed worker
 * around a copy of it for each byte that the host sends. It reads nothing else, so no worker can
 * inherit anything from a run.
 */
#include "worker/channel.h"
#include "worker/jail.h"
#include "worker/run.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static uint64_t address_space_bytes;

static void reply(enum jail_step step, pid_t pid, const int fds[2])
{
    struct zygote_reply body = { WIRE_VERSION, step, errno, pid, address_space_bytes };
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(2 * sizeof(int))];
    } control = { .bytes = { 0 } };
    struct msghdr message = { .msg_iov = &(struct iovec){ &body, sizeof(body) }, .msg_iovlen = 1 };

    if (fds) {
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(2 * sizeof(int));
        memcpy(CMSG_DATA(&control.header), fds, 2 * sizeof(int));
    }
    if (sendmsg(WIRE_FD, &message, MSG_NOSIGNAL) < 0)
        shutdown(WIRE_FD, SHUT_RDWR);
}

static _Noreturn void become_worker(int socket_fd, pid_t zygote)
{
    enum jail_step step = jail_enter(socket_fd, zygote);
    uint32_t errno_value = (uint32_t)errno;

    struct buf *out = channel_begin(MSG_HELLO);
    buf_add_u8(out, (uint8_t)step);
    buf_add_u32(out, errno_value);
    channel_end();
    if (step != JAIL_READY) {
        channel_flush();
        _exit(0);
    }
    worker_run();
}

static void fork_worker(pid_t zygote)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        reply(JAIL_FORK, 0, NULL);
        return;
    }
    auto_close int host_end = pair[0];
    auto_close int worker_end = pair[1];

    pid_t pid = fork();
    if (pid == 0)
        become_worker(worker_end, zygote);
    auto_close int pidfd = pid > 0 ? pidfd_open(pid, 0) : -1;
    if (pidfd < 0)
        reply(JAIL_FORK, 0, NULL);
    else
        reply(JAIL_READY, pid, (int[]){ host_end, pidfd });
}

static bool measure_address_space(void)
{
    char text[128] = "";
    auto_close int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0)
        return false;
    address_space_bytes = (uint64_t)strtoull(text, NULL, 10) * (unsigned)getpagesize();
#ifdef CORDON_SANITIZE
    address_space_bytes += 2ULL << 30; /* Red zones and the quarantine. */
#endif
    return true;
}

static enum jail_step prepare(int *host_pidfd)
{
    /*
     * A parent-death signal would come when the host's thread ends, and the socket stays open in
     * any child that the host forks. Only a pidfd follows the host process itself.
     */
    *host_pidfd = pidfd_open(getppid(), 0);
    if (*host_pidfd < 0 || signal(SIGCHLD, SIG_IGN) == SIG_ERR)
        return JAIL_PARENT;
    enum jail_step step = jail_prepare();
    if (step != JAIL_READY)
        return step;
    if (!worker_prepare())
        return JAIL_ENGINE;
    return measure_address_space() ? JAIL_READY : JAIL_MEMORY;
}

/*
 * Exiting would kill the workers too, but leave them for init to reap, which in a container may
 * never happen. The host made this process a session leader, so its group holds nothing but its
 * workers.
 */
static _Noreturn void exit_with_workers(void)
{
    if (getsid(0) == getpid() && signal(SIGTERM, SIG_IGN) != SIG_ERR && kill(0, SIGTERM) == 0)
        wait(NULL); /* With SIGCHLD ignored, it returns once there are no children. */
    _exit(0);
}

int main(void)
{
    prctl(PR_SET_NAME, "cordon-worker");
    int type;
    if (getsockopt(WIRE_FD, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) < 0 ||
        type != SOCK_SEQPACKET) {
        fputs("cordon-worker is started by Cordon. Try: cordon run --help\n", stderr);
        return 2;
    }

    struct pollfd watched[] = { { .fd = WIRE_FD, .events = POLLIN }, { .events = POLLIN } };
    enum jail_step step = prepare(&watched[1].fd);
    int setup_errno = errno;
    pid_t self = getpid();
    for (;;) {
        if (poll(watched, ARRAY_LEN(watched), -1) < 0 && errno == EINTR)
            continue;
        char request;
        if (watched[1].revents || read(WIRE_FD, &request, 1) != 1)
            exit_with_workers();
        errno = setup_errno;
        if (step == JAIL_READY)
            fork_worker(self);
        else
            reply(step, 0, NULL);
    }
}
