/*
 * A request goes out only as it was parsed, after the decider has seen it, and a secret is added
 * last, when the server has been verified. Requests are never sent ahead of a response, so the
 * guest and the server cannot disagree about which belongs to which.
 */
#include "gateway/exchange.h"

#include "base/text.h"
#include "gateway/secrets.h"

#include <inttypes.h>

enum {
    REQUEST_MS = 120000,
    /* Longer than the supervisor gives a secret's command, and than all the steps of connecting. */
    PREPARE_MS = 180000,
    /* A bad chunk among these is found before the server has seen any of the request. */
    READ_AHEAD_BYTES = 64 * 1024
};

static stage_fn read_request;

static void on_request_body(void *owner, struct span bytes)
{
    struct exchange *exchange = owner;
    buf_add_span(&exchange->body, bytes);
}

static void exchange_clear(struct exchange *exchange)
{
    hold_withdraw(&exchange->hold);
    http_request_free(&exchange->view);
    http_reader_free(&exchange->request);
    buf_free(&exchange->head);
    buf_free(&exchange->body);
    response_free(&exchange->response);
    websocket_free(&exchange->websocket);
    *exchange = (struct exchange){ .count = exchange->count };
}

void exchange_free(struct exchange *exchange)
{
    if (exchange)
        exchange_clear(exchange);
    free(exchange);
}

bool exchange_start(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    if (exchange) {
        exchange_clear(exchange);
        exchange->count++;
    } else if (!(exchange = connection->exchange = calloc(1, sizeof(*exchange)))) {
        return connection_cut(connection);
    }
    http_reader_start(&exchange->request, HTTP_A_REQUEST, on_request_body, exchange);
    return connection_enter(connection, read_request, REQUEST_MS);
}

static bool respond(struct guest_connection *connection, unsigned status, struct span headers,
                    struct span body, bool closes)
{
    const struct http_reader *request =
        connection->exchange ? &connection->exchange->request : NULL;
    closes |=
        !request || !request->is_complete || !request->head.keeps_alive || request->head.is_old;
    auto_buf struct buf text = { 0 };
    http_add_status_line(&text, status);
    buf_add_span(&text, headers);
    if (status != 204 && status != 304)
        buf_printf(&text, "Content-Length: %zu\r\n", body.len);
    buf_add_str(&text, closes ? "Connection: close\r\n\r\n" : "\r\n");
    if (!request || !span_is(request->head.method, "HEAD"))
        buf_add_span(&text, body);
    side_write_buf(&connection->guest, &text);
    return closes ? connection_finish(connection) : exchange_start(connection);
}

bool exchange_refuse(struct guest_connection *connection, const struct refusal *refusal)
{
    struct refusal copy = *refusal;
    connection_hang_up(connection, true);
    return respond(connection, copy.status, span_of("Content-Type: text/plain; charset=utf-8\r\n"),
                   span_of(copy.text), true);
}

static bool refuse(struct guest_connection *connection, unsigned status, const char *what,
                   const char *why)
{
    const struct exchange *exchange = connection->exchange;
    struct decision_subject attempt = exchange_attempt(connection);
    struct refusal refusal =
        log_refusal(&attempt, status, exchange->rule ? exchange->rule->key : NULL, "%s%s%s", what,
                    why ? ": " : "", why ?: "");
    return exchange->response.has_sent_head ? connection_break(connection)
                                            : exchange_refuse(connection, &refusal);
}

static bool refuse_malformed(struct guest_connection *connection, int code, const struct error *err)
{
    return refuse(connection, code == -EMSGSIZE ? 431 : 400, "the request is refused",
                  err->message);
}

/* Until the body so far exceeds `max_bytes`, or there is no more to read. */
static int read_body(struct guest_connection *connection, size_t max_bytes, struct error *err)
{
    struct exchange *exchange = connection->exchange;
    int rc = 1;
    while (rc > 0 && !exchange->request.is_complete && exchange->body.len <= max_bytes)
        rc = side_read_http(&connection->guest, &exchange->request, err);
    return exchange->body.failed ? fail_memory(err) : MIN(rc, 0);
}

static bool is_chunked(const struct exchange *exchange)
{
    return exchange->request.head.framing == HTTP_CHUNKED && !exchange->hold.is_approved;
}

static void send_body(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    side_write_body(&connection->upstream->side, buf_span(&exchange->body), is_chunked(exchange),
                    exchange->request.is_complete);
    buf_truncate(&exchange->body, 0);
}

static bool finish_exchange(struct guest_connection *connection)
{
    const struct exchange *exchange = connection->exchange;
    const struct http_head *head = &exchange->response.reader.head;
    if (head->status == 101)
        return connection_splice(connection);
    if (!head->keeps_alive || !exchange->request.is_complete || connection->has_ended_upstream ||
        !side_is_drained(&connection->upstream->side))
        connection_hang_up(connection, !exchange->request.is_complete);
    return exchange->response.closes || !exchange->request.is_complete
               ? connection_finish(connection)
               : exchange_start(connection);
}

static bool relay(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    struct side *server = &connection->upstream->side;
    struct error err;
    while (!exchange->request.is_complete && server->output && !side_is_full(server)) {
        int rc = read_body(connection, READ_AHEAD_BYTES, &err);
        if (rc < 0)
            return refuse_malformed(connection, rc, &err);
        if (!exchange->body.len && !exchange->request.is_complete)
            break;
        send_body(connection);
    }
    int rc = response_pass(connection, &err);
    /* A server may close an idle connection just as it is used. Clients know to try again. */
    if (rc == -EPIPE && exchange->is_upstream_reused && !exchange->response.reader.head.text.len)
        return connection_finish(connection);
    if (rc < 0)
        return refuse(connection, 502, "the response is refused", err.message);
    if (rc > 0)
        return finish_exchange(connection);
    /* The server must hear that a request was given up, or its work and its bill go on. */
    if (exchange->request.is_complete && !connection->has_ended_upstream &&
        side_is_over(&connection->guest)) {
        connection->has_ended_upstream = true;
        upstream_end(connection->upstream);
    }
    return connection_is_stale(connection) && connection_cut(connection);
}

static bool send_request(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    const struct http_head *request = &exchange->request.head;
    struct buf *head = &exchange->head;
    if (is_chunked(exchange))
        buf_add_str(head, "Transfer-Encoding: chunked\r\n");
    else if (request->framing != HTTP_NO_BODY)
        buf_printf(head, "Content-Length: %" PRIu64 "\r\n",
                   request->has_length ? request->length : exchange->body.len);
    if (rewrite_injects(connection))
        secrets_inject(exchange->rule, head);
    buf_add_str(head, "\r\n");
    if (head->failed)
        return connection_cut(connection);
    side_write_buf(&connection->upstream->side, head);
    buf_free(head);
    send_body(connection);
    response_start(connection);
    return connection_enter(connection, relay, 0);
}

/* An idle server that has said anything, or has closed, is of no more use. */
static void drop_idle_upstream(struct guest_connection *connection)
{
    struct upstream *upstream = connection->upstream;
    if (upstream && upstream->is_open &&
        (side_peek(&upstream->side).len || side_is_over(&upstream->side)))
        connection_hang_up(connection, false);
}

static bool prepare(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    struct error err;
    int rc = read_body(connection, READ_AHEAD_BYTES, &err);
    if (rc < 0)
        return refuse_malformed(connection, rc, &err);
    if (connection->is_overdue)
        return refuse(connection, 504, "it took too long to send", NULL);
    struct destination to = rewrite_destination(connection);
    if (!connection->upstream &&
        !connection_dial(connection, &to, to.is_forward || connection->guest.tls))
        return true;
    if (!upstream_advance(connection->upstream))
        return connection->upstream->refusal.status &&
               exchange_refuse(connection, &connection->upstream->refusal);
    const struct source *failed;
    rc = rewrite_injects(connection) ? secrets_prepare(exchange->rule, &failed) : 1;
    if (rc < 0)
        return refuse(connection, 502, "this value could not be renewed", failed->key);
    return rc && send_request(connection);
}

static bool start_sending(struct guest_connection *connection)
{
    struct destination to = rewrite_destination(connection);
    const struct upstream *upstream = connection->upstream;
    if (upstream &&
        (upstream->to.is_forward != to.is_forward || upstream->to.is_tenants != to.is_tenants ||
         upstream->to.port != to.port || strcmp(upstream->to.host.text, to.host.text) != 0))
        connection_hang_up(connection, false);
    drop_idle_upstream(connection);
    connection->exchange->is_upstream_reused = connection->upstream && connection->exchange->count;
    return connection_enter(connection, prepare, PREPARE_MS);
}

static bool await_approval(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    struct decision_subject attempt = exchange_attempt(connection);
    /* The guest has gone, so it would not get the response, and it may be about to try again. */
    if (side_is_over(&connection->guest) || connection->guest.has_ended)
        return refuse(connection, 403, "its program stopped waiting for approval", NULL);
    if (!exchange->hold.is_answered)
        return connection->is_overdue && refuse(connection, 403, "no answer came", NULL);
    if (!exchange->hold.is_approved)
        return refuse(connection, 403, exchange->hold.reason, NULL);
    log_outcome(&attempt, "allow", exchange->rule->key, exchange->hold.reason);
    return start_sending(connection);
}

static bool read_whole_body(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    struct error err;
    int rc = read_body(connection, MAX_HELD_BODY_BYTES, &err);
    if (rc < 0)
        return refuse_malformed(connection, rc, &err);
    if (MAX(exchange->body.len, exchange->request.head.length) > MAX_HELD_BODY_BYTES)
        return refuse(connection, 413, "a request that needs approval has at most 1 MiB", NULL);
    if (!exchange->request.is_complete)
        return connection->is_overdue && refuse(connection, 408, "its body took too long", NULL);
    if (!hold_start(connection))
        return refuse(connection, 429, "too many requests are waiting for approval", NULL);
    /* It dials again after the approval, which must not be spent on a stale connection. */
    connection_hang_up(connection, false);
    /* The supervisor keeps the real deadline. */
    return connection_enter(connection, await_approval,
                            (unsigned)gateway.policy->limits.approval_seconds * 1000 + REQUEST_MS);
}

static bool read_claim(struct guest_connection *connection)
{
    struct span value, host, port;
    uint16_t number = connection->to.port;
    http_find(&connection->exchange->request.head, "host", &value);
    return authority_split(value, &host, &port) && host_parse(host, &connection->to.claimed) &&
           (!port.len || port_parse(port, &number)) &&
           (number == connection->to.port || !connection->has_rules);
}

/* What the log says about a request that is allowed, or NULL. */
static const char *remark_on(const struct rule *rule, const struct guest_connection *connection)
{
    if (rule && rule->response.status)
        return "the rule answers it";
    if (rule && rule->injections.len && !connection->guest.tls)
        return "no header is set, because it is plain HTTP";
    return rule && rule->injections.len ? LOG_REASON_INJECTED : NULL;
}

static bool follow_verdict(struct guest_connection *connection, const struct verdict *verdict)
{
    struct exchange *exchange = connection->exchange;
    const struct rule *rule = exchange->rule = verdict->rule;
    struct decision_subject attempt = exchange_attempt(connection);
    bool is_held = exchange->needs_approval = verdict->needs_approval;
    if (!verdict->allows) {
        struct refusal refusal = log_verdict(&attempt, verdict);
        return exchange_refuse(connection, &refusal);
    }
    log_outcome(&attempt, is_held ? "hold" : "allow", verdict->key, remark_on(rule, connection));
    if (rule && rule->response.status)
        return respond(connection, rule->response.status, buf_span(&rule->response.headers),
                       rule->response.body, false);

    exchange->is_decided = true;
    rewrite_request(connection, verdict->reads_path);
    struct span expectation;
    if (http_find(&exchange->request.head, "expect", &expectation) &&
        span_is_caseless(expectation, "100-continue") && !exchange->request.head.is_old &&
        !exchange->request.is_complete)
        side_write(&connection->guest, span_of("HTTP/1.1 100 Continue\r\n\r\n"));
    return is_held ? connection_enter(connection, read_whole_body, REQUEST_MS)
                   : start_sending(connection);
}

static bool decide_request(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    struct error err;
    int rc = http_request_read(&exchange->view, &exchange->request.head, &err);
    struct decision_subject attempt = exchange_attempt(connection);
    struct refusal refusal = exchange->count ? limits_admit(&attempt) : (struct refusal){ 0 };
    if (refusal.status)
        return exchange_refuse(connection, &refusal);
    if (rc < 0)
        return refuse_malformed(connection, rc, &err);
    if (!read_claim(connection))
        return refuse(connection, 400, "the request is refused",
                      "its Host is malformed, or has another port");
    struct verdict verdict = decide(gateway.policy, &connection->to, &exchange->view);
    return follow_verdict(connection, &verdict);
}

static bool read_request(struct guest_connection *connection)
{
    struct http_reader *request = &connection->exchange->request;
    struct error err;
    drop_idle_upstream(connection);
    /* A guest that reads no responses gets no more. */
    if (side_is_full(&connection->guest))
        return false;
    int rc = side_read_http(&connection->guest, request, &err);
    if (rc > 0)
        return !request->has_head || decide_request(connection);
    if (rc == 0 && !connection->is_overdue)
        return false;
    if (!request->head.text.len && rc != -EBADMSG)
        return connection_finish(connection);
    return rc < 0 ? refuse_malformed(connection, rc, &err)
                  : refuse(connection, 408, "the request took too long", NULL);
}

bool exchange_review(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    if (!exchange->is_decided)
        return true;
    struct verdict verdict = decide(gateway.policy, &connection->to, &exchange->view);
    const struct rule *old = exchange->rule;
    exchange->rule = verdict.rule;
    return verdict.allows && verdict.needs_approval == exchange->needs_approval &&
           (old && verdict.rule ? rule_equals(old, verdict.rule) : old == verdict.rule);
}
