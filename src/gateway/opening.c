/*
 * The first stages of a connection. They decide on its destination, find out whether it carries
 * HTTP, TLS or something else, and so choose what has to be checked.
 */
#include "gateway/certificates.h"
#include "gateway/client_hello.h"
#include "gateway/dns.h"
#include "gateway/exchange.h"
#include "gateway/sniff.h"
#include "protocol/egress.h"

#include <inttypes.h>

enum {
    FIRST_BYTES_MS = 60000,
    /* How long a client that may be waiting for its server is left to wait. */
    PATIENCE_MS = 300,
    WEB_REFUSAL_MS = 10000,
    DNS_IDLE_MS = 10000,
    ALERT_ACCESS_DENIED = 49,
    ALERT_INTERNAL_ERROR = 80
};

static struct span first_bytes(struct guest_connection *connection, size_t max_bytes)
{
    struct evbuffer *received = connection->guest.received;
    size_t len = MIN(evbuffer_get_length(received), max_bytes);
    const char *data = len ? (const char *)evbuffer_pullup(received, (ssize_t)len) : NULL;
    return data ? (struct span){ data, len } : span_of("");
}

static bool answer_dns(struct guest_connection *connection)
{
    struct side *guest = &connection->guest;
    struct reader in = { first_bytes(connection, sizeof(uint16_t) + MAX_DNS_BYTES) };
    struct span query;
    uint16_t len = 0;
    if (!read_bytes(&in, &len, sizeof(len)) || !read_span(&in, be16toh(len), &query)) {
        bool is_over = guest->has_ended || connection->is_overdue || be16toh(len) > MAX_DNS_BYTES;
        return is_over && connection_finish(connection);
    }
    auto_buf struct buf answer = { 0 };
    if (evbuffer_get_length(guest->output) > MAX_HELLO_BYTES || !dns_answer(query, &answer))
        return connection_cut(connection);
    side_take(guest, sizeof(len) + query.len);
    len = htobe16((uint16_t)answer.len);
    side_write(guest, (struct span){ (const char *)&len, sizeof(len) });
    side_write_buf(guest, &answer);
    return connection_enter(connection, answer_dns, DNS_IDLE_MS);
}

static bool is_web(const struct guest_connection *connection)
{
    return connection->to.port == 80 || connection->to.port == 443;
}

/* Otherwise a server that reads HTTP more leniently than sniff() could be given any Host. */
static bool takes_any_protocol(const struct guest_connection *connection)
{
    return !connection->has_rules && (!is_web(connection) || connection->to.host.is_address);
}

static bool send_alert(struct guest_connection *connection)
{
    char reason = connection->refusal.status < 502 ? ALERT_ACCESS_DENIED : ALERT_INTERNAL_ERROR;
    const char alert[] = { 21, 3, 3, 0, 2, 2, reason };
    side_write(&connection->guest, (struct span){ alert, sizeof(alert) });
    return connection_finish(connection);
}

static bool refuse_tls(struct guest_connection *connection, const char *reason)
{
    struct decision_subject attempt = connection_attempt(connection);
    connection->refusal = log_refusal(&attempt, 403, NULL, "%s", reason);
    return send_alert(connection);
}

static bool await_server(struct guest_connection *connection)
{
    struct upstream *upstream = connection->upstream;
    if (upstream_advance(upstream))
        return connection_splice(connection);
    if (!upstream->refusal.status)
        return false;
    connection->refusal = upstream->refusal;
    return sniff(first_bytes(connection, 2)) == PROTOCOL_TLS ? send_alert(connection)
                                                             : connection_cut(connection);
}

static bool pass_through(struct guest_connection *connection)
{
    side_take(&connection->guest, connection->passed_bytes);
    if (connection->upstream || connection_dial(connection, &connection->to, false))
        connection_enter(connection, await_server, 0);
    return true;
}

static bool do_handshake(struct guest_connection *connection)
{
    struct error err = { "TLS took too long" };
    int rc = side_handshake(&connection->guest, &err);
    if (rc > 0)
        return exchange_start(connection);
    if (rc == 0 && !connection->is_overdue)
        return false;
    struct decision_subject attempt = connection_attempt(connection);
    log_refusal(&attempt, 502, NULL, "the guest did not accept the gateway: %s", err.message);
    return connection_break(connection);
}

static bool read_hello(struct guest_connection *connection)
{
    struct destination *to = &connection->to;
    struct span bytes = first_bytes(connection, MAX_HELLO_BYTES);
    int rc = bytes.len > connection->examined_bytes ? client_hello_read(bytes, &to->claimed) : 0;
    connection->examined_bytes = bytes.len;
    if (rc == 0)
        return (connection->is_overdue || connection->guest.has_ended) &&
               connection_cut(connection);
    if (rc < 0)
        return refuse_tls(connection, "its TLS hello is malformed");
    if (!to->claimed.text[0] && !to->host.is_address)
        return refuse_tls(connection, "its TLS hello names no host");
    struct verdict verdict = decide(gateway.policy, to, NULL);
    if (!verdict.allows) {
        struct decision_subject attempt = connection_attempt(connection);
        connection->refusal = log_verdict(&attempt, &verdict);
        return send_alert(connection);
    }
    if (!verdict.has_rules)
        return pass_through(connection);
    if (!side_start_tls(&connection->guest, certificates_impersonate(&to->host)))
        return connection_cut(connection);
    return connection_enter(connection, do_handshake, FIRST_BYTES_MS);
}

/* HTTP and TLS have a way to say why. A client that waits for its server gets a reset. */
static bool refuse(struct guest_connection *connection)
{
    enum protocol protocol = sniff(first_bytes(connection, MAX_SNIFF_BYTES));
    if (protocol == PROTOCOL_TLS)
        return send_alert(connection);
    if (protocol == PROTOCOL_HTTP)
        return exchange_refuse(connection, &connection->refusal);
    return (protocol != PROTOCOL_UNDECIDED || connection->is_overdue ||
            connection->guest.has_ended) &&
           connection_cut(connection);
}

static bool start_refusing(struct guest_connection *connection)
{
    return connection_enter(connection, refuse, is_web(connection) ? WEB_REFUSAL_MS : PATIENCE_MS);
}

/*
 * Bytes that could start a request, and then a pause, may be another protocol's whole message. They
 * go on, but are still watched: no server acts on half a line, and one that ends as HTTP is cut.
 */
static bool wait_undecided(struct guest_connection *connection, struct span first)
{
    struct upstream *upstream = connection->upstream;
    bool has_ended = connection->guest.has_ended;
    if (!takes_any_protocol(connection) || !upstream)
        return (connection->is_overdue || has_ended) && connection_cut(connection);
    if (has_ended || (upstream->is_open && side_is_over(&upstream->side) && !first.len))
        return pass_through(connection);
    if (first.len > connection->examined_bytes && !connection->passed_bytes) {
        connection->examined_bytes = first.len;
        connection_enter(connection, connection->stage, PATIENCE_MS);
    }
    if (!upstream->is_open || (!connection->is_overdue && !connection->passed_bytes))
        return false;
    side_write(&upstream->side, span_skip(first, connection->passed_bytes));
    connection->passed_bytes = first.len;
    /* With the server's half over, the guest's goes too: it could not be watched any longer. */
    return side_is_over(&upstream->side) && connection_finish(connection);
}

static bool read_first_bytes(struct guest_connection *connection)
{
    struct upstream *upstream = connection->upstream;
    if (upstream && upstream_advance(upstream))
        connection_pass_down(connection);
    if (upstream && upstream->refusal.status) {
        connection->refusal = upstream->refusal;
        return start_refusing(connection);
    }
    struct span first = first_bytes(connection, MAX_SNIFF_BYTES);
    enum protocol protocol = sniff(first);
    bool is_read = protocol == PROTOCOL_TLS || protocol == PROTOCOL_HTTP;
    if (protocol == PROTOCOL_UNDECIDED)
        return wait_undecided(connection, first);
    if (protocol == PROTOCOL_HTTP && !connection->passed_bytes)
        return exchange_start(connection);
    if (protocol == PROTOCOL_TLS && !connection->passed_bytes) {
        connection->examined_bytes = 0;
        return connection_enter(connection, read_hello, FIRST_BYTES_MS);
    }
    if (!is_read &&
        (takes_any_protocol(connection) || (protocol == PROTOCOL_SSH && !connection->has_rules)))
        return pass_through(connection);
    struct decision_subject attempt = connection_attempt(connection);
    log_refusal(&attempt, 403, NULL,
                is_read ? "its first bytes came too slowly" : "it is neither HTTP nor TLS");
    return connection_cut(connection);
}

static struct refusal admit(struct guest_connection *connection)
{
    struct decision_subject attempt = connection_attempt(connection);
    struct refusal refusal = limits_admit(&attempt);
    if (refusal.status)
        return refusal;
    struct verdict verdict = decide(gateway.policy, &connection->to, NULL);
    connection->has_rules = verdict.has_rules;
    /* One that is allowed is logged with its address, once that is known. */
    if (!verdict.allows)
        return log_verdict(&attempt, &verdict);
    if (!connection_admit(connection))
        return log_refusal(&attempt, 429, "limits.connections",
                           "the sandbox has its %" PRIu64 " connections open",
                           gateway.policy->limits.connections);
    return refusal;
}

void opening_start(struct guest_connection *connection, const struct address *address,
                   uint16_t port)
{
    if (port == DNS_PORT && address_is_v4(address) && address_to_v4(address) == RESOLVER_ADDRESS) {
        connection_enter(connection, answer_dns, DNS_IDLE_MS);
        return;
    }
    struct destination *to = &connection->to;
    const char *name = dns_name_of(address);
    to->port = port;
    if (!name || !host_parse(span_of(name), &to->host))
        *to = (struct destination){ host_of_address(address), port, true, *address,
                                    address_is_own(address) };
    if ((connection->refusal = admit(connection)).status) {
        start_refusing(connection);
        return;
    }
    /* On the web's ports the client speaks first, so nothing is dialled until it has been heard. */
    bool dials_first = !is_web(connection) && !connection->has_rules;
    if (!dials_first || connection_dial(connection, to, false))
        connection_enter(connection, read_first_bytes, dials_first ? 0 : FIRST_BYTES_MS);
}
