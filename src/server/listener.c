#include "server/listener.h"

#include "base/time.h"
#include "policy/host.h"
#include "server/reply.h"
#include "server/server.h"

#include <errno.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>

enum {
    MAX_CONNECTIONS = 4096,
    MAX_HEAD_BYTES = 16 * 1024,
    READ_BYTES = 16 * 1024,
    IDLE_MS = 75000,
    LINGER_MS = 2000,
    ACCEPTS_AT_ONCE = 64
};

/* Those that no thread has, and of those the one that has waited longest first. */
static TAILQ_HEAD(, connection) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static atomic_size_t count;
static struct mailbox *returns;

size_t connection_count(void)
{
    return count;
}

static void connection_free(struct connection *connection)
{
    TAILQ_REMOVE(&waiting, connection, link);
    if (connection->event)
        event_free(connection->event);
    wire_close(&connection->wire);
    http_reader_free(&connection->reader);
    buf_free(&connection->input);
    buf_free(&connection->body);
    buf_free(&connection->output);
    free(connection);
    count--;
}

static void allow(struct connection *connection, uint64_t ms)
{
    connection->deadline_us = monotonic_us() + ms * 1000;
}

static void on_body(void *owner, struct span bytes)
{
    struct connection *connection = owner;
    buf_add_span(&connection->body, bytes);
}

static void await_request(struct connection *connection)
{
    http_reader_start(&connection->reader, HTTP_A_REQUEST, on_body, connection);
    buf_free(&connection->body);
    if (!connection->input.len)
        buf_free(&connection->input);
    if (!connection->output.len)
        buf_free(&connection->output);
    connection->has_begun = false;
    allow(connection, connection->output.len ? server.settings.patience_ms : IDLE_MS);
    TAILQ_INSERT_TAIL(&waiting, connection, link);
}

static void advance(struct connection *connection);

static void on_return(struct errand *errand)
{
    struct connection *connection = errand_owner(errand, struct connection);
    connection->closes |= server.is_stopping;
    await_request(connection);
    advance(connection);
}

static void serve(struct errand *errand)
{
    struct connection *connection = errand_owner(errand, struct connection);
    connection->door->serve(connection);
    errand->run = on_return;
    mailbox_post(returns, errand);
}

enum step {
    STEP_AGAIN,
    STEP_WAIT,
    STEP_HANDED_OVER,
    STEP_CLOSE
};

static enum step refuse_head(struct connection *connection, unsigned status, const char *code,
                             const char *message)
{
    reply_add_lone_error(&connection->output, status, code, message);
    connection->closes = true;
    allow(connection, LINGER_MS);
    return STEP_AGAIN;
}

static enum step hand_over(struct connection *connection)
{
    TAILQ_REMOVE(&waiting, connection, link);
    connection->errand.run = serve;
    if (threads_start(&connection->errand))
        return STEP_HANDED_OVER;
    TAILQ_INSERT_TAIL(&waiting, connection, link);
    return refuse_head(connection, 503, "overloaded", "the server has too many requests under way");
}

static enum step parse(struct connection *connection)
{
    struct error err;
    if (!connection->has_begun)
        allow(connection, server.settings.patience_ms);
    connection->has_begun = true;
    ssize_t taken = http_read(&connection->reader, buf_span(&connection->input), &err);
    if (taken == -EMSGSIZE || connection->reader.head.text.len > MAX_HEAD_BYTES)
        return refuse_head(connection, 431, "too_large", "the request's head is too large");
    if (taken < 0) {
        error_format(&err, 0, "the request is refused: %s", err.message);
        return refuse_head(connection, 400, "bad_request", err.message);
    }
    buf_drop_front(&connection->input, (size_t)taken);
    if (!connection->input.len)
        buf_free(&connection->input);
    return connection->reader.has_head ? hand_over(connection) : STEP_WAIT;
}

/* Until the client has closed its half, so that no reset overtakes the answer. */
static enum step linger(struct connection *connection)
{
    char bytes[READ_BYTES];
    if (!connection->is_lingering) {
        connection->is_lingering = true;
        wire_end(&connection->wire);
        allow(connection, LINGER_MS);
    }
    ssize_t len = read(connection->wire.fd, bytes, sizeof(bytes));
    connection->wire.wanted = POLLIN;
    return len > 0 || (len < 0 && errno == EAGAIN) ? STEP_WAIT : STEP_CLOSE;
}

static enum step take_step(struct connection *connection)
{
    bool is_overdue = monotonic_us() >= connection->deadline_us;
    if (is_overdue && connection->has_begun && !connection->closes)
        return refuse_head(connection, 408, "timeout", "the request's head came too slowly");
    int rc = is_overdue ? -ETIMEDOUT : wire_flush(&connection->wire, &connection->output);
    if (rc < 0)
        return rc == -EAGAIN ? STEP_WAIT : STEP_CLOSE;
    buf_free(&connection->output);
    if (connection->closes)
        return linger(connection);
    if (!connection->input.len) {
        char bytes[READ_BYTES];
        ssize_t len = wire_read(&connection->wire, bytes, sizeof(bytes));
        if (len <= 0)
            return len == -EAGAIN ? STEP_WAIT : STEP_CLOSE;
        buf_add(&connection->input, bytes, (size_t)len);
    }
    connection->wire.wanted = POLLIN;
    return connection->input.failed ? STEP_CLOSE : parse(connection);
}

static void on_ready(int fd, short events, void *connection)
{
    advance(connection);
}

/* One read for each turn of the loop, which is a whole record of TLS, so no client can hog it. */
static void advance(struct connection *connection)
{
    enum step step;
    while ((step = take_step(connection)) == STEP_AGAIN)
        ;
    if (step == STEP_HANDED_OVER)
        return;
    uint64_t us = connection->deadline_us - MIN(connection->deadline_us, monotonic_us());
    event_assign(connection->event, event_get_base(connection->event), connection->wire.fd,
                 connection->wire.wanted == POLLOUT ? EV_WRITE : EV_READ, on_ready, connection);
    if (step == STEP_CLOSE ||
        event_add(connection->event,
                  &(struct timeval){ (time_t)(us / 1000000), (suseconds_t)(us % 1000000) }) < 0)
        connection_free(connection);
}

static void welcome(struct door *door, int fd, const struct sockaddr *peer, socklen_t peer_len)
{
    struct connection *connection = malloc(sizeof(*connection));
    if (!connection) {
        close(fd);
        return;
    }
    count++;
    *connection =
        (struct connection){ .door = door, .wire = { fd, door->tls ? SSL_new(door->tls) : NULL } };
    await_request(connection);
    getnameinfo(peer, peer_len, connection->peer, sizeof(connection->peer), NULL, 0,
                NI_NUMERICHOST);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ IDLE_MS / 1000 }, sizeof(int));
    connection->event = event_new(event_get_base(door->listener), -1, 0, NULL, NULL);
    if (!connection->event ||
        (door->tls && (!connection->wire.tls || SSL_set_fd(connection->wire.tls, fd) != 1))) {
        connection_free(connection);
        return;
    }
    if (door->tls)
        SSL_set_accept_state(connection->wire.tls);
    advance(connection);
}

/* Connections that say nothing must not keep out those that would. */
static void on_visitor(int listen_fd, short events, void *door)
{
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        struct sockaddr_storage peer;
        socklen_t len = sizeof(peer);
        int fd = accept4(listen_fd, (struct sockaddr *)&peer, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
        bool is_full = fd < 0 ? errno == EMFILE || errno == ENFILE : count >= MAX_CONNECTIONS;
        if (is_full && !TAILQ_EMPTY(&waiting))
            connection_free(TAILQ_FIRST(&waiting));
        if (fd < 0)
            return;
        welcome(door, fd, (struct sockaddr *)&peer, len);
    }
}

static int listen_on(struct door *door, const struct host *host, uint16_t port)
{
    struct addrinfo hints = { AI_NUMERICHOST, .ai_socktype = SOCK_STREAM }, *found;
    char service[8];
    snprintf(service, sizeof(service), "%u", port);
    if (getaddrinfo(host->text, service, &hints, &found) != 0)
        return -EADDRNOTAVAIL;
    auto_close int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int rc = fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
                     bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
                     getsockname(fd, found->ai_addr, &found->ai_addrlen) < 0
                 ? -errno
                 : 0;
    /* Both families have it in the same place. */
    door->port = ntohs(((const struct sockaddr_in *)(void *)found->ai_addr)->sin_port);
    freeaddrinfo(found);
    return rc ?: take_fd(&fd);
}

int door_open(struct door *door, struct event_base *loop, const char *address, struct error *err)
{
    struct span host_text, port_text;
    struct host host;
    uint64_t port;
    if (!authority_split(span_of(address), &host_text, &port_text) ||
        !host_parse(span_is(host_text, "localhost") ? span_of("127.0.0.1") : host_text, &host) ||
        !host.is_address || !span_to_number(port_text, UINT16_MAX, &port))
        return fail(err, -EINVAL,
                    "\"%.100s\" is not an address and a port, like 127.0.0.1:7070 or [::]:443",
                    address);
    int fd = listen_on(door, &host, (uint16_t)port);
    if (fd < 0)
        return fail_errno(err, fd, "cannot listen on %s", address);
    snprintf(door->url, sizeof(door->url), "%s://%.100s", door->tls ? "https" : "http",
             authority_of(&host, door->port).text);
    door->is_loopback = span_starts(span_of(host.text), "127.") || strcmp(host.text, "::1") == 0;
    returns = returns ?: mailbox_new(loop);
    door->listener = event_new(loop, fd, EV_READ | EV_PERSIST, on_visitor, door);
    return returns && door->listener && event_add(door->listener, NULL) == 0
               ? 0
               : fail(err, -ENOMEM, "out of memory");
}

void door_close(struct door *door)
{
    if (!door->listener)
        return;
    int fd = event_get_fd(door->listener);
    event_free(take_pointer(&door->listener));
    close(fd);
    for (struct connection *each = TAILQ_FIRST(&waiting), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->door == door && !each->has_begun && !each->output.len && !each->closes)
            connection_free(each);
    }
}
