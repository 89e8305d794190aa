/*
 * A terminal over a WebSocket. Text frames are JSON: start and resize from the client, and exit
 * from here. Binary ones are its bytes. A browser can set no header on one, so a token stands in
 * for the key: it opens terminals in one session, for a few minutes, and while that key holds.
 */
#include "base/base64.h"
#include "base/json.h"
#include "base/seal.h"
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "server/sandboxes/commands.h"

#include <openssl/sha.h>
#include <poll.h>
#include <wslay/wslay.h>

#define TOKEN_LABEL "cdy1_"

enum {
    TOKEN_MS = 5 * 60 * 1000,
    MAX_MESSAGE_BYTES = 256 * 1024,
    CHECK_KEY_EVERY_MS = 2000,
    FEED_RETRY_MS = 10,
    MAX_JSON_DEPTH = 4
};

int terminal_post(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_buf struct buf claims = { 0 };
    auto_buf struct buf sealed = { 0 };
    auto_buf struct buf url = { 0 };
    auto_buf struct buf json = { 0 };
    struct span host = span_of("");
    int rc = request_read_json(r, SMALL_BODY_BYTES) ?: find_running(r, false, &it);
    if (rc < 0)
        return rc;
    buf_add_u64(&claims, wall_ms() + TOKEN_MS);
    buf_add_field(&claims, span_of(it.session.id));
    if (claims.failed || !seal(&sealed, store_handle_key(r->places->store), TOKEN_LABEL,
                               buf_span(&claims), span_of(r->key.id)))
        return fail(&r->err, -EIO, "cannot make a token");
    http_find(r->head, "host", &host);
    buf_printf(&url, "%s://%.*s/v2/sandboxes/sessions/%s/terminal",
               request_is_secure(r) ? "wss" : "ws", SPAN_ARGS(host), it.session.id);
    buf_add_char(&json, '{');
    json_add_span_member(&json, "url", buf_span(&url));
    buf_add_str(&json, ",\"token\":\"" TOKEN_LABEL);
    base64_encode(&json, buf_span(&sealed), BASE64_URL);
    buf_add_str(&json, "\"}");
    return reply_json(r, 200, &json);
}

static int check_key(struct request *r, const char *id)
{
    int rc = request_wake(r) ?: keys_find(r->places->store, NULL, id, &r->key, &r->err);
    return rc == 0 && r->key.revoked_ms ? refuse(r, 401, "unauthorized", "the key has been revoked")
                                        : rc;
}

static int check_token(struct request *r)
{
    auto_buf struct buf sealed = { 0 };
    auto_buf struct buf claims = { 0 };
    struct span token = query_text(r, "token"), session;
    uint64_t expires_ms;
    bool is_ours =
        span_starts(token, TOKEN_LABEL) &&
        base64_decode(&sealed, span_skip(token, strlen(TOKEN_LABEL)), BASE64_URL) &&
        unseal(&claims, store_handle_key(r->places->store), TOKEN_LABEL, buf_span(&sealed));
    struct reader in = { buf_span(&claims) };
    if (!is_ours || !read_u64(&in, &expires_ms) || !read_field(&in, &session) ||
        expires_ms <= wall_ms() || !span_is(session, r->parameters[0]))
        return refuse(r, 401, "unauthorized", "the token is not for this session, or has expired");
    return check_key(r, in.rest.data);
}

struct terminal {
    struct request *r;
    struct sandbox it;
    wslay_event_context_ptr socket;
    struct exchange exchange;
    uint32_t id;      /* Zero until its command has started. */
    struct buf typed; /* What that has yet to take. */
    int rc;
};

static ssize_t on_receive(wslay_event_context_ptr socket, uint8_t *out, size_t room, int flags,
                          void *data)
{
    struct terminal *terminal = data;
    struct buf *input = &terminal->r->connection->input;
    size_t count = MIN(room, input->len);
    if (!count) {
        wslay_event_set_error(socket, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(out, input->data, count);
    buf_drop_front(input, count);
    return (ssize_t)count;
}

static ssize_t on_send(wslay_event_context_ptr socket, const uint8_t *bytes, size_t len, int flags,
                       void *data)
{
    struct terminal *terminal = data;
    buf_add(&terminal->r->connection->output, bytes, len);
    return (ssize_t)len;
}

static void send_message(struct terminal *terminal, uint8_t opcode, struct span bytes)
{
    wslay_event_queue_msg(terminal->socket, &(struct wslay_event_msg){
                                                opcode, (const uint8_t *)bytes.data, bytes.len });
}

static int read_size(const struct field *message, struct terminal_size *out, struct error *err)
{
    uint64_t rows = 24, columns = 80;
    int rc = field_number(MEMBER(message, "rows"), 1, UINT16_MAX, &rows, err)
                 ?: field_number(MEMBER(message, "cols"), 1, UINT16_MAX, &columns, err);
    *out = (struct terminal_size){ (uint32_t)rows, (uint32_t)columns };
    return rc;
}

static int start(struct terminal *terminal, const struct field *message, struct terminal_size size)
{
    struct request *r = terminal->r;
    auto_with(order_free) struct order order = { .start.terminal = size };
    struct field rest = field_of(message, "env"), item;
    int rc = request_wake(r) ?: order_read(r, &terminal->it, message, &order) ?: field_check_array(&rest, &r->err);
    while (rc == 0 && field_next_item(&rest, &item)) {
        rc = field_require(&item, &r->err)
                 ?: field_text(&item, MAX_MESSAGE_BYTES, &order.environment.text, &r->err);
        buf_add_char(&order.environment.text, '\0');
    }
    return rc
               ?: order_start(r, &terminal->it, &order, START_FED, 0, &terminal->exchange,
                              &terminal->id);
}

static int obey(struct terminal *terminal, struct span text)
{
    struct error *err = &terminal->r->err;
    auto_free char *copy = span_copy(text);
    struct field message = { { copy, text.len } };
    struct terminal_size size;
    if (!copy || value_check(message.json, MAX_JSON_DEPTH, err) < 0)
        return fail(err, -EINVAL, "a text frame must be JSON");
    struct span type = field_of(&message, "type").json;
    int rc = read_size(&message, &size, err);
    if (rc == 0 && span_is(type, "\"start\"") && !terminal->id)
        return start(terminal, &message, size);
    if (rc == 0 && span_is(type, "\"resize\"") && terminal->id)
        return or_stopped(terminal->r, &terminal->it,
                          machine_resize(&terminal->it.machine, terminal->id, size, err));
    return rc
               ?: fail(err, -EINVAL,
                       "the first text frame is of type start, and the rest of type resize");
}

static void on_message(wslay_event_context_ptr socket,
                       const struct wslay_event_on_msg_recv_arg *message, void *data)
{
    struct terminal *terminal = data;
    struct span bytes = { (const char *)message->msg ?: "", message->msg_length };
    if (message->opcode == WSLAY_BINARY_FRAME)
        buf_add_span(&terminal->typed, bytes);
    else if (message->opcode == WSLAY_TEXT_FRAME && terminal->rc == 0)
        terminal->rc = or_bad_request(terminal->r, obey(terminal, bytes));
}

static int take_input(struct terminal *terminal)
{
    struct request *r = terminal->r;
    char bytes[32 * 1024];
    ssize_t count = wire_read(&r->connection->wire, bytes, sizeof(bytes));
    if (count <= 0 && count != -EAGAIN)
        return refuse(r, 499, "gone", "the client has gone");
    buf_add(&r->connection->input, bytes, (size_t)MAX(count, 0));
    if (wslay_event_recv(terminal->socket) < 0 || r->connection->input.failed ||
        terminal->typed.failed)
        return fail(&r->err, -ENOMEM, "out of memory");
    if (terminal->typed.len && !terminal->id && terminal->rc == 0)
        return refuse(r, 400, "bad_request", "the first frame must be the start");
    return terminal->rc;
}

static void feed(struct terminal *terminal)
{
    struct feed typed = { terminal->id, FEED_AT_END, false, buf_span(&terminal->typed) };
    /* If it has ended, its exit is on the way. */
    if (typed.bytes.len &&
        machine_feed(&terminal->it.machine, &typed, &(uint64_t){ 0 }, &terminal->r->err) != -EAGAIN)
        buf_truncate(&terminal->typed, 0);
}

static int take_output(struct terminal *terminal)
{
    const struct message *answer = &terminal->exchange.answer;
    auto_buf struct buf json = { 0 };
    int rc = or_stopped(terminal->r, &terminal->it,
                        exchange_next(&terminal->exchange, NEVER, &terminal->r->err));
    if (rc == 0 && (answer->type == ANSWER_STDOUT || answer->type == ANSWER_STDERR))
        send_message(terminal, WSLAY_BINARY_FRAME, answer->body);
    if (rc < 0 || answer->type != ANSWER_EXIT)
        return rc;
    buf_printf(&json, "{\"type\":\"exit\",\"code\":%u}",
               exit_code_of((uint8_t)answer->body.data[0], (uint8_t)answer->body.data[1]));
    send_message(terminal, WSLAY_TEXT_FRAME, buf_span(&json));
    return 1;
}

static int flush(struct terminal *terminal)
{
    wslay_event_send(terminal->socket);
    return reply_flush(terminal->r);
}

/* Returns 1 when its command has ended. */
static int converse(struct terminal *terminal)
{
    struct request *r = terminal->r;
    uint64_t start_by_us = monotonic_us() + server.settings.patience_ms * 1000;
    int rc = take_input(terminal);
    while (rc == 0 && (rc = flush(terminal)) == 0 && wslay_event_want_read(terminal->socket)) {
        struct pollfd fds[] = { { r->connection->wire.fd, terminal->typed.len ? POLLRDHUP : POLLIN,
                                  0 },
                                { terminal->exchange.fd, POLLIN, 0 },
                                { server.stopping_fd, POLLIN, 0 } };
        request_rest(r);
        poll(fds, ARRAY_LEN(fds), terminal->typed.len ? FEED_RETRY_MS : CHECK_KEY_EVERY_MS);
        if (fds[2].revents)
            return refuse(r, 503, "stopping", "the server is stopping");
        if (!terminal->id && monotonic_us() > start_by_us)
            return refuse(r, 408, "timeout", "no start came");
        rc = request_check_key(r);
        rc = rc ?: (fds[0].revents ? take_input(terminal) : 0) ?: (fds[1].revents ? take_output(terminal) : 0);
        if (rc == 0)
            feed(terminal);
    }
    return rc;
}

static int accept_socket(struct request *r)
{
    static const char suffix[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    auto_buf struct buf proof = { 0 };
    struct span key, version;
    uint8_t digest[SHA_DIGEST_LENGTH];
    if (!r->view.opens_websocket || !http_find(r->head, "sec-websocket-key", &key) ||
        !http_find(r->head, "sec-websocket-version", &version) || !span_is(version, "13"))
        return refuse(r, 400, "bad_request", "this route takes a WebSocket, of version 13");
    buf_printf(&proof, "%.*s%s", SPAN_ARGS(key), suffix);
    if (proof.failed || !SHA1((const uint8_t *)proof.data, proof.len, digest))
        return fail(&r->err, -ENOMEM, "out of memory");
    struct buf *out = &r->connection->output;
    http_add_status_line(out, r->status = 101);
    buf_add_str(out, "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ");
    base64_encode(out, (struct span){ (const char *)digest, sizeof(digest) }, BASE64_PADDED);
    buf_add_str(out, "\r\n\r\n");
    r->connection->closes = true;
    return 0;
}

static void terminal_free(struct terminal *terminal)
{
    if (terminal->socket)
        wslay_event_context_free(terminal->socket);
    exchange_close(&terminal->exchange);
    sandbox_release(&terminal->it);
    buf_free(&terminal->typed);
}

static int serve(struct request *r)
{
    static const struct wslay_event_callbacks callbacks = { on_receive, on_send,
                                                            .on_msg_recv_callback = on_message };
    auto_with(terminal_free) struct terminal terminal = { r, NO_SANDBOX, .exchange = NO_EXCHANGE };
    int rc = find_running(r, false, &terminal.it);
    if (rc == 0 && wslay_event_context_server_init(&terminal.socket, &callbacks, &terminal) < 0)
        rc = fail(&r->err, -ENOMEM, "out of memory");
    if (rc < 0 || (rc = accept_socket(r)) < 0)
        return rc;
    wslay_event_config_set_max_recv_msg_length(terminal.socket, MAX_MESSAGE_BYTES);
    rc = converse(&terminal);
    /* A close would overtake what is still queued. */
    wslay_event_send(terminal.socket);
    auto_buf struct buf reason = { 0 };
    text_add_clean(&reason, span_of(rc < 0 && r->refusal_code ? r->err.message : ""));
    struct span words = utf8_cut(buf_span(&reason), 123);
    wslay_event_queue_close(terminal.socket,
                            rc < 0 ? WSLAY_CODE_INTERNAL_SERVER_ERROR : WSLAY_CODE_NORMAL_CLOSURE,
                            (const uint8_t *)words.data, words.len);
    wslay_event_send(terminal.socket);
    return MIN(rc, 0);
}

int terminal_connect(struct request *r)
{
    return request_wake(r) ?: check_token(r) ?: dispatch_for_key(r, serve);
}
