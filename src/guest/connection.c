/* A forwarder whose other end is a port inside the guest. */
#include "guest/forwarder.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

static void on_connected(int fd, short events, void *data)
{
    struct forwarder *forwarder = data;
    int code = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
    if (code) {
        forwarder_fail(forwarder, -code, "connect");
        return;
    }
    forwarder_confirm_start(forwarder);
    forwarder_flush_input(forwarder);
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
    struct forwarder *forwarder = forwarder_new(stream, input);
    if (!forwarder)
        return;
    forwarder->is_connection = true;
    struct sockaddr_in v4 = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
    struct sockaddr_in6 v6 = { AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    int fd = dial(&v4, sizeof(v4));
    if (fd < 0)
        fd = dial(&v6, sizeof(v6));
    forwarder->status.fd = fd;
    if (fd < 0 || !duplicate(fd, &forwarder->input.fd) ||
        !duplicate(fd, &forwarder->outputs[0].fd) ||
        !forwarder_watch_fds(forwarder, loop, on_connected))
        forwarder_fail(forwarder, fd < 0 ? fd : -errno, "connect");
}
