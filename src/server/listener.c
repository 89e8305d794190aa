#include "server/listener.h"

#include "api/metrics.h"
#include "api/reply.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "channel/mailbox.h"
#include "policy/host.h"
#include "server/streams.h"

#include <event2/event.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

enum {
    MAX_HEAD_BYTES = 16 * 1024,
    READ_BYTES = 16 * 1024,
    IDLE_MS = 75000,
    LINGER_MS = 2000,
    ACCEPTS_AT_ONCE = 64
};

struct http_client {
    TAILQ_ENTRY(http_client) link;
    struct work work;
    const struct listener *listener;
    struct connection http;
    struct event *event;
    uint64_t deadline_us;
    bool is_lingering, has_begun;
};

/* Those that no thread has, and of those the one that has waited longest first. */
static TAILQ_HEAD(, http_client) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static struct mailbox *returns;
static size_t max_connections;

static void client_free(struct http_client *client)
{
    TAILQ_REMOVE(&waiting, client, link);
    if (client->event)
        event_free(client->event);
    transport_close(&client->http.transport);
    http_reader_free(&client->http.reader);
    buf_free(&client->http.input);
    buf_free(&client->http.body);
    buf_free(&client->http.output);
    free(client);
    open_connection_count--;
}

static void allow(struct http_client *client, uint64_t ms)
{
    client->deadline_us = monotonic_us() + ms * 1000;
}

static void on_body(void *owner, struct span bytes)
{
    struct http_client *client = owner;
    buf_add_span(&client->http.body, bytes);
}

static void await_request(struct http_client *client)
{
    http_reader_start(&client->http.reader, HTTP_A_REQUEST, on_body, client);
    buf_free(&client->http.body);
    if (!client->http.input.len)
        buf_free(&client->http.input);
    if (!client->http.output.len)
        buf_free(&client->http.output);
    client->has_begun = false;
    allow(client, client->http.output.len ? client->http.server->patience_ms : IDLE_MS);
    TAILQ_INSERT_TAIL(&waiting, client, link);
}

static void advance(struct http_client *client);

static void on_return(struct work *work)
{
    struct http_client *client = work_owner(work, struct http_client);
    if (client->http.request) {
        streams_adopt(&client->http, work);
        return;
    }

    client->http.closes |= service_is_shutting_down(client->http.server->service);
    await_request(client);
    advance(client);
}

static void serve(struct work *work)
{
    struct http_client *client = work_owner(work, struct http_client);
    client->listener->serve(&client->http);
    work->run = on_return;
    mailbox_post(returns, work);
}

enum step {
    STEP_AGAIN,
    STEP_WAIT,
    STEP_HANDED_OVER,
    STEP_CLOSE
};

static enum step refuse_head(struct http_client *client, unsigned status, const char *code,
                             const char *message)
{
    reply_add_lone_error(&client->http.output, status, code, message);
    client->http.closes = true;
    allow(client, LINGER_MS);
    return STEP_AGAIN;
}

static enum step hand_over(struct http_client *client)
{
    TAILQ_REMOVE(&waiting, client, link);
    client->work.run = serve;
    if (thread_pool_run(&client->work))
        return STEP_HANDED_OVER;
    TAILQ_INSERT_TAIL(&waiting, client, link);
    return refuse_head(client, 503, "overloaded", "the server has too many requests under way");
}

static enum step parse(struct http_client *client)
{
    struct error err;
    if (!client->has_begun)
        allow(client, client->http.server->patience_ms);
    client->has_begun = true;
    ssize_t taken = http_read(&client->http.reader, buf_span(&client->http.input), &err);
    if (taken == -EMSGSIZE || client->http.reader.head.text.len > MAX_HEAD_BYTES)
        return refuse_head(client, 431, "too_large", "the request's head is too large");
    if (taken < 0) {
        error_format(&err, 0, "the request is refused: %s", err.message);
        return refuse_head(client, 400, "bad_request", err.message);
    }
    buf_drop_front(&client->http.input, (size_t)taken);
    if (!client->http.input.len)
        buf_free(&client->http.input);
    return client->http.reader.has_head ? hand_over(client) : STEP_WAIT;
}

/* Until the client has closed its half, so that no reset overtakes the answer. */
static enum step linger(struct http_client *client)
{
    char bytes[READ_BYTES];
    if (!client->is_lingering) {
        client->is_lingering = true;
        transport_end(&client->http.transport);
        allow(client, LINGER_MS);
    }
    ssize_t len = read(client->http.transport.fd, bytes, sizeof(bytes));
    client->http.transport.wanted = POLLIN;
    return len > 0 || (len < 0 && errno == EAGAIN) ? STEP_WAIT : STEP_CLOSE;
}

static enum step take_step(struct http_client *client)
{
    bool is_overdue = monotonic_us() >= client->deadline_us;
    if (is_overdue && client->has_begun && !client->http.closes)
        return refuse_head(client, 408, "timeout", "the request's head came too slowly");
    int rc =
        is_overdue ? -ETIMEDOUT : transport_flush(&client->http.transport, &client->http.output);
    if (rc < 0)
        return rc == -EAGAIN ? STEP_WAIT : STEP_CLOSE;
    buf_free(&client->http.output);
    if (client->http.closes)
        return linger(client);
    if (!client->http.input.len) {
        char bytes[READ_BYTES];
        ssize_t len = transport_read(&client->http.transport, bytes, sizeof(bytes));
        if (len <= 0)
            return len == -EAGAIN ? STEP_WAIT : STEP_CLOSE;
        buf_add(&client->http.input, bytes, (size_t)len);
    }
    client->http.transport.wanted = POLLIN;
    return client->http.input.failed ? STEP_CLOSE : parse(client);
}

static void on_ready(int fd, short events, void *client)
{
    advance(client);
}

/* One read for each turn of the loop, which is a whole record of TLS, so no client can hog it. */
static void advance(struct http_client *client)
{
    enum step step;
    while ((step = take_step(client)) == STEP_AGAIN)
        ;
    if (step == STEP_HANDED_OVER)
        return;
    uint64_t us = client->deadline_us - MIN(client->deadline_us, monotonic_us());
    event_assign(client->event, event_get_base(client->event), client->http.transport.fd,
                 client->http.transport.wanted == POLLOUT ? EV_WRITE : EV_READ, on_ready, client);
    if (step == STEP_CLOSE ||
        event_add(client->event,
                  &(struct timeval){ (time_t)(us / 1000000), (suseconds_t)(us % 1000000) }) < 0)
        client_free(client);
}

static void add_client(struct listener *listener, int fd, const struct sockaddr *peer,
                       socklen_t peer_len)
{
    struct http_client *client = malloc(sizeof(*client));
    if (!client) {
        close(fd);
        return;
    }
    open_connection_count++;
    SSL *tls = listener->tls ? SSL_new(listener->tls) : NULL;
    *client =
        (struct http_client){ .listener = listener, .http = { listener->server, { fd, tls } } };
    await_request(client);
    getnameinfo(peer, peer_len, client->http.peer, sizeof(client->http.peer), NULL, 0,
                NI_NUMERICHOST);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ IDLE_MS / 1000 }, sizeof(int));
    client->event = event_new(event_get_base(listener->event), -1, 0, NULL, NULL);
    if (!client->event || (listener->tls && (!tls || SSL_set_fd(tls, fd) != 1))) {
        client_free(client);
        return;
    }
    if (tls)
        SSL_set_accept_state(tls);
    advance(client);
}

/* Connections that say nothing must not keep out those that would. */
static void on_connection(int listen_fd, short events, void *listener)
{
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        struct sockaddr_storage peer;
        socklen_t len = sizeof(peer);
        int fd = accept4(listen_fd, (struct sockaddr *)&peer, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
        bool is_full =
            fd < 0 ? errno == EMFILE || errno == ENFILE : open_connection_count >= max_connections;
        if (is_full && !TAILQ_EMPTY(&waiting))
            client_free(TAILQ_FIRST(&waiting));
        if (fd < 0)
            return;
        add_client(listener, fd, (struct sockaddr *)&peer, len);
    }
}

static int open_socket(const struct addrinfo *address)
{
    auto_close int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return -errno;
    return take_fd(&fd);
}

static int listen_on(const struct host *host, uint16_t port)
{
    struct addrinfo hints = { AI_NUMERICHOST, .ai_socktype = SOCK_STREAM }, *found;
    char service[8];
    snprintf(service, sizeof(service), "%u", port);
    if (getaddrinfo(host->text, service, &hints, &found) != 0)
        return -EADDRNOTAVAIL;

    int fd = open_socket(found);
    freeaddrinfo(found);
    return fd;
}

/* For a socket that is listening. */
static int describe_socket(struct listener *listener, int fd)
{
    struct sockaddr_storage address = { 0 };
    socklen_t len = sizeof(address);
    struct host host;
    char name[INET6_ADDRSTRLEN], port[8];
    if (getsockname(fd, (struct sockaddr *)&address, &len) < 0)
        return -errno;
    if (getnameinfo((struct sockaddr *)&address, len, name, sizeof(name), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0 ||
        !host_parse(span_of(name), &host) || !port_parse(span_of(port), &listener->port))
        return -EAFNOSUPPORT;

    snprintf(listener->url, sizeof(listener->url), "%s://%.100s", listener->tls ? "https" : "http",
             authority_of(&host, listener->port).text);
    listener->is_loopback =
        span_starts(span_of(host.text), "127.") || strcmp(host.text, "::1") == 0;
    return 0;
}

int listener_accept_on(struct listener *listener, struct event_base *loop, int fd,
                       struct error *err)
{
    returns = returns ?: mailbox_new(loop);
    listener->event = event_new(loop, fd, EV_READ | EV_PERSIST, on_connection, listener);
    if (!returns || !listener->event || event_add(listener->event, NULL) < 0)
        return fail_memory(err);
    return 0;
}

int listener_adopt(struct listener *listener, struct event_base *loop, int fd, struct error *err)
{
    int rc = describe_socket(listener, fd);
    if (rc < 0)
        return fail_errno(err, rc, "cannot listen on that socket");

    return listener_accept_on(listener, loop, fd, err);
}

int listener_open(struct listener *listener, struct event_base *loop, const char *address,
                  struct error *err)
{
    struct span host_text, port_text;
    struct host host;
    uint64_t port;
    if (!authority_split(span_of(address), &host_text, &port_text) ||
        !host_parse(span_is(host_text, "localhost") ? span_of("127.0.0.1") : host_text, &host) ||
        !host.is_address || !span_to_number(port_text, UINT16_MAX, &port))
        return fail(err, ERR_INVALID,
                    "\"%.100s\" is not an address and a port, like 127.0.0.1:7070 or [::]:443",
                    address);

    int fd = listen_on(&host, (uint16_t)port);
    if (fd < 0)
        return fail_errno(err, fd, "cannot listen on %s", address);
    return listener_adopt(listener, loop, fd, err);
}

void listeners_limit(size_t connection_count)
{
    max_connections = connection_count;
}

void listener_close(struct listener *listener)
{
    if (!listener->event)
        return;
    int fd = event_get_fd(listener->event);
    event_free(take_pointer(&listener->event));
    close(fd);
    for (struct http_client *each = TAILQ_FIRST(&waiting), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->listener == listener && !each->has_begun && !each->http.output.len &&
            !each->http.closes)
            client_free(each);
    }
}
