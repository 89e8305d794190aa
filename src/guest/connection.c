/* A job whose other end is a port inside the guest. */
#include "guest/job.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

static void on_connected(int fd, short events, void *data)
{
    struct job *job = data;
    int code = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
    if (code) {
        job_give_up(job, -code, "connect");
        return;
    }
    job_confirm_start(job);
    job_flush_input(job);
}

/* Returns a socket that is connected or on its way, or a negative errno. */
static int dial(const void *address, socklen_t len)
{
    const struct sockaddr *target = address;
    auto_close int fd = socket(target->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    /* On loopback a refusal has arrived by the time the first call returns, and the second gets it.
     */
    for (int attempt = 0; attempt < 2; attempt++)
        if (connect(fd, target, len) < 0 && errno != EINPROGRESS && errno != EALREADY &&
            errno != EISCONN)
            return -errno;
    return take_fd(&fd);
}

void connection_open(struct event_base *loop, struct stream *stream, uint16_t port,
                     struct span input)
{
    struct job *job = job_new(stream, input);
    if (!job)
        return;
    job->is_connection = true;
    struct sockaddr_in v4 = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
    struct sockaddr_in6 v6 = { AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    int fd = dial(&v4, sizeof(v4));
    if (fd < 0)
        fd = dial(&v6, sizeof(v6));
    job->status.fd = fd;
    if (fd < 0 || !duplicate(fd, &job->input.fd) || !duplicate(fd, &job->outputs[0].fd) ||
        !job_open_ends(job, loop, on_connected))
        job_give_up(job, fd < 0 ? fd : -errno, "connect");
}
