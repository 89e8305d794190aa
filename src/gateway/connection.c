#include "gateway/connection.h"

#include "gateway/client_hello.h"
#include "gateway/exchange.h"
#include "protocol/egress.h"

enum {
    /* This also counts the connections that are being refused, and those that carry DNS. */
    MAX_CONNECTIONS = 2 * MAX_CONNECTIONS_LIMIT,
    HEADER_MS = 30000,
    LINGER_MS = 10000,
    HALF_OPEN_MS = 5 * 60 * 1000
};

static LIST_HEAD(, guest_connection) connections;
static size_t connection_count, admitted_count;

static void wake(void *owner)
{
    struct guest_connection *connection = owner;
    event_active(connection->waker, 0, 0);
}

static void set_timer(struct guest_connection *connection, unsigned ms)
{
    connection->is_overdue = false;
    if (ms)
        evtimer_add(connection->timer, (&(struct timeval){ ms / 1000, ms % 1000 * 1000 }));
    else
        event_del(connection->timer);
}

bool connection_enter(struct guest_connection *connection, stage_fn *stage, unsigned timeout_ms)
{
    connection->stage = stage;
    set_timer(connection, timeout_ms);
    return true;
}

bool connection_dial(struct guest_connection *connection, const struct destination *to,
                     bool uses_tls)
{
    connection->upstream = upstream_new(to, uses_tls, wake, connection);
    if (!connection->upstream)
        connection_cut(connection);
    return connection->upstream;
}

void connection_hang_up(struct guest_connection *connection, bool aborts)
{
    upstream_free(take_pointer(&connection->upstream), aborts);
}

bool connection_cut(struct guest_connection *connection)
{
    connection_hang_up(connection, true);
    return connection_enter(connection, NULL, 0);
}

static void discard_input(struct guest_connection *connection)
{
    evbuffer_drain(connection->guest.received, evbuffer_get_length(connection->guest.received));
}

/* Until the guest has closed its half, so that no reset overtakes what it has yet to read. */
static bool linger(struct guest_connection *connection)
{
    discard_input(connection);
    if (!side_is_drained(&connection->guest))
        set_timer(connection, LINGER_MS);
    return (!connection->stream || connection->is_overdue) && connection_cut(connection);
}

static bool drain(struct guest_connection *connection)
{
    discard_input(connection);
    return (side_is_drained(&connection->guest) || connection->is_overdue) &&
           connection_cut(connection);
}

static void end_guest(struct guest_connection *connection)
{
    if (connection->has_ended_guest)
        return;
    connection->has_ended_guest = true;
    if (connection->guest.tls)
        SSL_shutdown(connection->guest.tls);
    if (connection->stream)
        stream_end(connection->stream);
}

static void start_closing(struct guest_connection *connection, bool aborts)
{
    connection->has_finished = true;
    connection_hang_up(connection, aborts);
    exchange_free(take_pointer(&connection->exchange));
}

bool connection_finish(struct guest_connection *connection)
{
    start_closing(connection, false);
    end_guest(connection);
    return connection_enter(connection, linger, LINGER_MS);
}

bool connection_break(struct guest_connection *connection)
{
    start_closing(connection, true);
    return connection_enter(connection, drain, HALF_OPEN_MS);
}

static void pass(struct side *from, struct side *to)
{
    /* A buffer is moved, not copied, if it holds enough to be worth the memory that it pins. */
    if (!from->tls && !to->tls && to->output && !side_is_full(to) &&
        evbuffer_get_length(from->received) > 16384)
        to->is_broken |= evbuffer_add_buffer(to->output, from->received) < 0;
    for (struct span bytes; !side_is_full(to) && (bytes = side_peek(from)).len;) {
        side_write(to, bytes);
        side_take(from, bytes.len);
    }
}

void connection_pass_down(struct guest_connection *connection)
{
    pass(&connection->upstream->side, &connection->guest);
}

bool connection_is_stale(struct guest_connection *connection)
{
    bool is_stale = connection->is_overdue;
    if (connection->guest.has_ended)
        set_timer(connection, HALF_OPEN_MS);
    return is_stale;
}

static bool splice_sides(struct guest_connection *connection)
{
    struct side *guest = &connection->guest, *server = &connection->upstream->side;
    pass(guest, server);
    if (!connection->exchange)
        connection_pass_down(connection);
    else if (!exchange_pass_frames(connection))
        return connection_cut(connection);
    if (connection_is_stale(connection))
        return connection_cut(connection);
    if (side_is_over(server) && (server->is_broken || !server->output) &&
        !connection->has_ended_guest)
        return connection_break(connection);
    if (side_is_over(server))
        end_guest(connection);
    if (side_is_over(guest) && !connection->has_ended_upstream) {
        connection->has_ended_upstream = true;
        upstream_end(connection->upstream);
    }
    bool is_over = connection->has_ended_guest &&
                   (!server->output || (connection->has_ended_upstream && side_is_drained(server)));
    return is_over && connection_finish(connection);
}

bool connection_splice(struct guest_connection *connection)
{
    return connection_enter(connection, splice_sides, 0);
}

static void connection_free(struct guest_connection *connection)
{
    stream_close(connection->stream);
    connection_hang_up(connection, true);
    exchange_free(connection->exchange);
    side_free(&connection->guest);
    event_clear(&connection->waker);
    event_clear(&connection->timer);
    LIST_REMOVE(connection, link);
    connection_count--;
    admitted_count -= connection->is_admitted;
    free(connection);
    limits_report();
}

static void on_wake(int fd, short events, void *data)
{
    struct guest_connection *connection = data;
    struct decision_subject attempt = connection_attempt(connection);
    if (connection->is_over_limit ||
        (connection->upstream && connection->upstream->is_over_limit)) {
        limits_refuse_bytes(&attempt);
        connection_cut(connection);
    }
    while (connection->stage && !connection->guest.is_broken && connection->stage(connection))
        ;
    if (!connection->stage || connection->guest.is_broken) {
        connection_free(connection);
        return;
    }
    if (connection->stream)
        stream_pause(connection->stream, side_is_flooded(&connection->guest));
    if (connection->upstream)
        upstream_apply_backpressure(connection->upstream);
}

static void on_overdue(int fd, short events, void *data)
{
    struct guest_connection *connection = data;
    connection->is_overdue = true;
    wake(connection);
}

static bool await_header(struct guest_connection *connection)
{
    return (connection->is_overdue || connection->guest.has_ended) && connection_cut(connection);
}

/* At once, so that the bytes after it are kept only if the connection is admitted. */
static void read_header(struct guest_connection *connection, struct span *bytes)
{
    struct evbuffer *received = connection->guest.received;
    size_t len = MIN(bytes->len, EGRESS_HEADER_BYTES - evbuffer_get_length(received));
    connection->guest.is_broken |= evbuffer_add(received, bytes->data, len) < 0;
    *bytes = span_skip(*bytes, len);
    char header[EGRESS_HEADER_BYTES];
    if (evbuffer_get_length(received) < sizeof(header))
        return;
    evbuffer_remove(received, header, sizeof(header));
    struct reader in = { { header, sizeof(header) } };
    struct address address;
    uint32_t port;
    if (!read_bytes(&in, &address, sizeof(address)) || !read_u32(&in, &port) || !port ||
        port > UINT16_MAX)
        connection_cut(connection);
    else
        opening_start(connection, &address, (uint16_t)port);
}

/* Cuts the oldest connection that the guest has closed, and that a silent server keeps open. */
static void make_room(void)
{
    struct guest_connection *each, *oldest = NULL;
    LIST_FOREACH(each, &connections, link)
        if (each->is_admitted && each->has_ended_upstream)
            oldest = each;
    if (!oldest)
        return;
    oldest->is_admitted = false;
    oldest->has_finished = true;
    admitted_count--;
    connection_cut(oldest);
    wake(oldest);
}

bool connection_admit(struct guest_connection *connection)
{
    if (admitted_count >= gateway.policy->limits.connections)
        make_room();
    connection->is_admitted = admitted_count < gateway.policy->limits.connections;
    admitted_count += connection->is_admitted;
    return connection->is_admitted;
}

static void on_data(void *owner, struct span bytes)
{
    struct guest_connection *connection = owner;
    struct side *guest = &connection->guest;
    wake(connection);
    if (connection->stage == await_header)
        read_header(connection, &bytes);
    if (connection->has_finished)
        return;
    if (connection->is_admitted)
        connection->is_over_limit |= !limits_spend(bytes.len, true);
    else
        bytes.len = MIN(bytes.len, MAX_HELLO_BYTES - evbuffer_get_length(guest->received));
    guest->is_broken |= evbuffer_add(guest->received, bytes.data, bytes.len) < 0;
    if (side_is_flooded(guest))
        stream_pause(connection->stream, true);
}

static void on_end(void *owner)
{
    struct guest_connection *connection = owner;
    connection->guest.has_ended = true;
    wake(connection);
}

/* Once both halves have ended this is no reset, and the guest's last bytes still go out. */
static void on_close(void *owner)
{
    struct guest_connection *connection = owner;
    connection->guest.is_broken |= !connection->guest.has_ended || !connection->has_ended_guest;
    connection->stream = NULL;
    connection->guest.output = NULL;
    wake(connection);
}

void connection_accept(struct stream *stream)
{
    static const struct stream_handler handler = { on_data, on_end, wake, on_close };
    struct guest_connection *connection =
        connection_count < MAX_CONNECTIONS ? calloc(1, sizeof(*connection)) : NULL;
    if (!connection) {
        stream_close(stream);
        return;
    }
    LIST_INSERT_HEAD(&connections, connection, link);
    connection_count++;
    connection->stream = stream;
    connection->guest = (struct side){ evbuffer_new(), stream_output(stream) };
    connection->waker = event_new(gateway.loop, -1, 0, on_wake, connection);
    connection->timer = evtimer_new(gateway.loop, on_overdue, connection);
    if (!connection->guest.received || !connection->waker || !connection->timer) {
        connection_free(connection);
        return;
    }
    stream_own(stream, &handler, connection);
    connection_enter(connection, await_header, HEADER_MS);
}

static bool is_still_allowed(struct guest_connection *connection)
{
    struct verdict verdict = decide(gateway.policy, &connection->to, NULL);
    bool is_unread = verdict.has_rules && !connection->has_rules && !connection->exchange;
    connection->has_rules = verdict.has_rules;
    return verdict.allows && !is_unread &&
           (!connection->upstream ||
            decide(gateway.policy, &connection->upstream->to, NULL).allows) &&
           (!connection->exchange || exchange_review(connection));
}

void connections_review(void)
{
    struct guest_connection *connection;
    LIST_FOREACH(connection, &connections, link) {
        bool is_live = connection->stage && connection->is_admitted && !connection->has_finished;
        if (is_live && !is_still_allowed(connection)) {
            struct decision_subject attempt = connection_attempt(connection);
            log_outcome(&attempt, "deny", NULL, "a new policy closed it");
            connection_cut(connection);
        }
        wake(connection);
    }
}

void connections_wake(void)
{
    struct guest_connection *connection;
    LIST_FOREACH(connection, &connections, link)
        wake(connection);
}
