#include "gateway/upstream.h"

#include "gateway/trust.h"

#include <netinet/tcp.h>

enum {
    STEP_SECONDS = 30,
    /* How long to try one address if the name has others. */
    FALLBACK_SECONDS = 4,
    KEEPALIVE_SECONDS = 60
};

static void on_overdue(int fd, short events, void *data)
{
    struct upstream *upstream = data;
    upstream->is_overdue = true;
    upstream->wake(upstream->owner);
}

static bool enter(struct upstream *upstream, bool (*stage)(struct upstream *upstream), int seconds)
{
    upstream->stage = stage;
    upstream->is_overdue = false;
    if (stage)
        evtimer_add(upstream->timer, &(struct timeval){ .tv_sec = seconds });
    else
        event_del(upstream->timer);
    return stage;
}

static bool fail_upstream(struct upstream *upstream, const char *what, const char *why)
{
    upstream->refusal = log_refusal(&(struct decision_subject){ "connection", &upstream->to },
                                    upstream->is_overdue ? 504 : 502, NULL, "%s: %s", what,
                                    upstream->is_overdue ? "it took too long" : why);
    return enter(upstream, NULL, 0);
}

static bool do_handshake(struct upstream *upstream)
{
    struct error err = { "" };
    int rc = upstream->uses_tls ? side_handshake(&upstream->side, &err) : 1;
    if (rc < 0 || (rc == 0 && upstream->is_overdue))
        return fail_upstream(upstream, "the server is not verified", err.message);
    upstream->is_open = rc > 0;
    return upstream->is_open && enter(upstream, NULL, 0);
}

static bool start_tls(struct upstream *upstream)
{
    if (upstream->uses_tls && !side_start_tls(&upstream->side, trust_connect(&upstream->to.host)))
        return fail_upstream(upstream, "TLS", "out of memory");
    return enter(upstream, do_handshake, STEP_SECONDS);
}

static bool await_tunnel(struct upstream *upstream)
{
    struct error err = { "" };
    int rc = side_read_http(&upstream->side, &upstream->tunnel, &err);
    unsigned status = upstream->tunnel.head.status;
    if (rc >= 0 && upstream->tunnel.has_head && status / 100 == 2)
        return start_tls(upstream);
    if (rc >= 0 && upstream->tunnel.has_head)
        rc = fail(&err, -EIO, "it answered %u%s", status,
                  status == 403 && !gateway.proxy.resolves ? " (see CORDON_PROXY_RESOLVES)" : "");
    if (rc < 0 || upstream->is_overdue)
        return fail_upstream(upstream, "the proxy gave no tunnel", err.message);
    return rc;
}

static void on_input(void *owner, struct span bytes)
{
    struct upstream *upstream = owner;
    struct side *side = &upstream->side;
    upstream->is_over_limit |= !limits_spend(bytes.len, false);
    if (upstream->is_over_limit || evbuffer_add(side->received, bytes.data, bytes.len) < 0)
        side->has_ended = side->is_broken = true;
    upstream_apply_backpressure(upstream);
    upstream->wake(upstream->owner);
}

static void on_end(void *owner)
{
    struct upstream *upstream = owner;
    upstream->side.has_ended = true;
    upstream->wake(upstream->owner);
}

static void on_room(void *owner)
{
    struct upstream *upstream = owner;
    upstream->wake(upstream->owner);
}

static void on_gone(void *owner)
{
    struct upstream *upstream = owner;
    upstream->peer = NULL;
    upstream->side.output = NULL;
    upstream->side.is_broken |= !upstream->side.has_ended;
    on_end(upstream);
}

static bool take_socket(struct upstream *upstream)
{
    static const struct peer_handler handler = { on_input, on_end, on_room, on_gone };
    if (!(upstream->peer = peer_new(gateway.loop, take_fd(&upstream->fd), &handler, upstream)))
        return fail_upstream(upstream, "cannot connect", "out of memory");
    upstream->side.output = peer_output(upstream->peer);
    if (!upstream->is_proxied)
        return start_tls(upstream);
    auto_buf struct buf request = { 0 };
    proxy_add_request(&gateway.proxy, &upstream->to, &request);
    side_write_buf(&upstream->side, &request);
    http_reader_start(&upstream->tunnel, HTTP_A_BARE_RESPONSE, NULL, NULL);
    return enter(upstream, await_tunnel, STEP_SECONDS);
}

static bool try_next_address(struct upstream *upstream);
static bool try_next_proxy_address(struct upstream *upstream);

static bool await_connection(struct upstream *upstream)
{
    if (!upstream->has_connected && !upstream->is_overdue)
        return false;
    event_free(take_pointer(&upstream->writable));
    upstream->last_error = ETIMEDOUT;
    if (upstream->has_connected)
        getsockopt(upstream->fd, SOL_SOCKET, SO_ERROR, &upstream->last_error,
                   &(socklen_t){ sizeof(int) });
    if (!upstream->last_error)
        return take_socket(upstream);
    close_fd(&upstream->fd);
    return enter(upstream, upstream->is_proxied ? try_next_proxy_address : try_next_address,
                 STEP_SECONDS);
}

static void on_connected(int fd, short events, void *data)
{
    struct upstream *upstream = data;
    upstream->has_connected = true;
    upstream->wake(upstream->owner);
}

/* Returns a socket that is connected or on its way, or a negative errno. */
static int open_socket(const struct address *address, uint16_t port)
{
    bool is_v4 = address_is_v4(address);
    struct sockaddr_in v4 = { AF_INET, htons(port), { htonl(address_to_v4(address)) } };
    struct sockaddr_in6 v6 = { AF_INET6, htons(port) };
    memcpy(&v6.sin6_addr, address, sizeof(*address));
    auto_close int fd =
        socket(is_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    /* An open connection has no deadline of its own, so the kernel has to notice a dead server. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_SECONDS }, sizeof(int));
    int rc = is_v4 ? connect(fd, (struct sockaddr *)&v4, sizeof(v4))
                   : connect(fd, (struct sockaddr *)&v6, sizeof(v6));
    return rc < 0 && errno != EINPROGRESS ? -errno : take_fd(&fd);
}

/* After a failure the stage stays as it is, and so goes on to its next address. */
static bool dial(struct upstream *upstream, const struct lookup *lookup, uint16_t port)
{
    auto_close int fd = open_socket(&lookup->addresses[upstream->tried_count - 1], port);
    upstream->last_error = fd < 0 ? -fd : ENOMEM;
    upstream->has_connected = false;
    if (fd < 0 ||
        !(upstream->writable = event_new(gateway.loop, fd, EV_WRITE, on_connected, upstream)))
        return true;
    event_add(upstream->writable, NULL);
    upstream->fd = take_fd(&fd);
    return enter(upstream, await_connection,
                 upstream->tried_count < lookup->count ? FALLBACK_SECONDS : STEP_SECONDS);
}

static bool try_next_proxy_address(struct upstream *upstream)
{
    const struct lookup *lookup = upstream->proxy_lookup;
    if (!lookup->is_done && !upstream->is_overdue)
        return false;
    if (upstream->tried_count++ < lookup->count)
        return dial(upstream, lookup, gateway.proxy.port);
    return fail_upstream(upstream, "cannot reach the proxy",
                         lookup->failure ?: strerror(upstream->last_error));
}

static bool use_proxy(struct upstream *upstream)
{
    upstream->is_proxied = true;
    upstream->tried_count = 0;
    upstream->proxy_lookup = lookup_start(&gateway.proxy.host, upstream->wake, upstream->owner);
    return upstream->proxy_lookup
               ? enter(upstream, try_next_proxy_address, STEP_SECONDS)
               : fail_upstream(upstream, "cannot reach the proxy", "too many lookups");
}

static struct verdict decide_address(struct destination *to, const struct address *address)
{
    to->has_address = true;
    to->address = *address;
    to->is_own = address_is_own(address);
    return decide(gateway.policy, to, NULL);
}

/* Dial the address that was checked: a second lookup could return a private one. */
static bool try_next_address(struct upstream *upstream)
{
    const struct lookup *lookup = upstream->lookup;
    struct destination *to = &upstream->to;
    struct decision_subject attempt = { "connection", to };
    if (!lookup->is_done && !upstream->is_overdue)
        return false;
    if (!lookup->count)
        return fail_upstream(upstream,
                             proxy_serves(&gateway.proxy, to)
                                 ? "its name does not resolve here (see CORDON_PROXY_RESOLVES)"
                                 : "its name does not resolve",
                             lookup->failure);
    while (upstream->tried_count < lookup->count) {
        struct destination candidate = *to;
        struct verdict verdict =
            decide_address(&candidate, &lookup->addresses[upstream->tried_count++]);
        if (!verdict.allows)
            continue;
        *to = candidate;
        log_verdict(&attempt, &verdict);
        return proxy_serves(&gateway.proxy, to) ? use_proxy(upstream)
                                                : dial(upstream, lookup, to->port);
    }
    if (upstream->last_error)
        return fail_upstream(upstream, "cannot connect", strerror(upstream->last_error));
    struct verdict verdict = decide_address(to, &lookup->addresses[0]);
    verdict.allows = false;
    verdict.reason = verdict.reason ?: "its address was refused";
    upstream->refusal = log_verdict(&attempt, &verdict);
    return enter(upstream, NULL, 0);
}

static bool resolve(struct upstream *upstream)
{
    struct destination *to = &upstream->to;
    struct verdict verdict = decide(gateway.policy, to, NULL);
    bool is_left_to_proxy =
        gateway.proxy.resolves && !to->host.is_address && proxy_serves(&gateway.proxy, to);
    if (!verdict.allows || is_left_to_proxy) {
        upstream->refusal = log_verdict(&(struct decision_subject){ "connection", to }, &verdict);
        return verdict.allows ? use_proxy(upstream) : enter(upstream, NULL, 0);
    }
    upstream->lookup = lookup_start(&to->host, upstream->wake, upstream->owner);
    return upstream->lookup
               ? enter(upstream, try_next_address, STEP_SECONDS)
               : fail_upstream(upstream, "its name does not resolve", "too many lookups");
}

struct upstream *upstream_new(const struct destination *to, bool uses_tls,
                              void (*wake)(void *owner), void *owner)
{
    struct upstream *upstream = malloc(sizeof(*upstream));
    if (!upstream)
        return NULL;
    *upstream =
        (struct upstream){ *to,          { evbuffer_new() },
                           uses_tls,     .stage = resolve,
                           .fd = -1,     .timer = evtimer_new(gateway.loop, on_overdue, upstream),
                           .wake = wake, .owner = owner };
    if (upstream->side.received && upstream->timer)
        return upstream;
    upstream_free(upstream, true);
    return NULL;
}

bool upstream_advance(struct upstream *upstream)
{
    while (upstream->stage && upstream->stage(upstream))
        ;
    return upstream->is_open;
}

void upstream_apply_backpressure(struct upstream *upstream)
{
    if (upstream->peer)
        peer_pause(upstream->peer, side_is_flooded(&upstream->side) || upstream->side.has_ended);
}

void upstream_end(struct upstream *upstream)
{
    if (upstream->peer)
        peer_end(upstream->peer, false);
}

void upstream_free(struct upstream *upstream, bool aborts)
{
    if (!upstream)
        return;
    if (upstream->peer && (aborts || !side_is_drained(&upstream->side)))
        peer_abort(upstream->peer);
    else if (upstream->peer)
        peer_end(upstream->peer, true);
    event_clear(&upstream->writable);
    event_clear(&upstream->timer);
    close_fd(&upstream->fd);
    lookup_drop(upstream->lookup);
    lookup_drop(upstream->proxy_lookup);
    http_reader_free(&upstream->tunnel);
    side_free(&upstream->side);
    free(upstream);
}
