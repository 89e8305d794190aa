/*
 * A terminal over a WebSocket. Text frames are JSON: start and resize from the client, and exit
 * from here. Binary ones are its bytes. A browser can set no header on one, so a token stands in
 * for the key: it opens terminals in one session, for a few minutes, and while that key holds.
 */
#include "api/dispatch.h"
#include "api/vercel/commands.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "service/tenants/keys.h"

#include <limits.h>
#include <openssl/sha.h>
#include <poll.h>
#include <wslay/wslay.h>

enum {
    TOKEN_MS = 5 * 60 * 1000,
    MAX_MESSAGE_BYTES = 256 * 1024,
    CHECK_KEY_EVERY_MS = 2000,
    FEED_RETRY_MS = 10,
    MAX_JSON_DEPTH = 4
};

int post_terminal(struct request *r)
{
    int rc = request_read_json(r, SMALL_BODY_BYTES);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = session_connect(r, &sandbox);
    if (rc < 0)
        return rc;

    auto_buf struct buf token = { 0 };
    rc = keys_issue_token(r->service, &r->caller, sandbox.session.id, TOKEN_MS, &token, &r->err);
    if (rc < 0)
        return rc;

    auto_buf struct buf url = { 0 };
    struct span host = span_of("");
    http_find(r->head, "host", &host);
    buf_printf(&url, "%s://%.*s" SESSIONS_PATH "/%s/terminal", request_is_secure(r) ? "wss" : "ws",
               SPAN_ARGS(host), sandbox.session.id);

    auto_buf struct buf json = { .failed = url.failed };
    buf_add_char(&json, '{');
    json_add_span_member(&json, "url", buf_span(&url));
    json_add_span_member(&json, "token", buf_span(&token));
    buf_add_char(&json, '}');
    return reply_json(r, 200, &json);
}

struct terminal {
    struct request *r;
    struct sandbox sandbox;
    wslay_event_context_ptr socket;
    struct exec exec; /* Its id is zero until its command has started. */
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
    struct size {
        uint64_t rows, columns;
    } size = { 24, 80 };
    static const struct member members[] = {
        { "rows", NUMBER_AT(struct size, rows, 1, UINT16_MAX) },
        { "cols", NUMBER_AT(struct size, columns, 1, UINT16_MAX) },
        { 0 },
    };
    int rc = members_read_known(message, members, &size, err);
    *out = (struct terminal_size){ (uint32_t)size.rows, (uint32_t)size.columns };
    return rc;
}

static int start(struct terminal *terminal, const struct field *message, struct terminal_size size)
{
    static const struct member members[] = {
        { "command", TEXT_AT(struct command_request, program, MAX_MESSAGE_BYTES),
          .is_required = true },
        { "args", STRINGS_AT(struct command_request, arguments, MAX_MESSAGE_BYTES) },
        { "cwd", TEXT_AT(struct command_request, folder, PATH_MAX) },
        { "env", STRINGS_AT(struct command_request, environment, MAX_MESSAGE_BYTES) },
        { 0 },
    };
    auto_with(command_free) struct command_request command = { .spec.flags = START_FED };
    command.spec.start.terminal = size;
    int rc = members_read_known(message, members, &command, &terminal->r->err);
    if (rc < 0)
        return rc;
    return command_start(terminal->r, &terminal->sandbox, &command, &terminal->exec);
}

static int take_text(struct terminal *terminal, struct span text)
{
    struct error *err = &terminal->r->err;
    auto_free char *copy = span_copy(text);
    struct field message = { { copy, text.len } };
    if (!copy || value_check(message.json, MAX_JSON_DEPTH, err) < 0)
        return fail(err, ERR_INVALID, "a text frame must be JSON");

    struct terminal_size size;
    int rc = read_size(&message, &size, err);
    if (rc < 0)
        return rc;

    uint32_t id = terminal->exec.id;
    if (!span_is(field_of(&message, "type").json, id ? "\"resize\"" : "\"start\""))
        return fail(err, ERR_INVALID,
                    "the first text frame is of type start, and the rest of type resize");
    if (!id)
        return start(terminal, &message, size);

    return commands_resize(&terminal->r->caller, &terminal->sandbox.machine, id, size, err);
}

static void on_message(wslay_event_context_ptr socket,
                       const struct wslay_event_on_msg_recv_arg *message, void *data)
{
    struct terminal *terminal = data;
    struct span bytes = { (const char *)message->msg ?: "", message->msg_length };
    if (message->opcode == WSLAY_BINARY_FRAME)
        buf_add_span(&terminal->typed, bytes);
    else if (message->opcode == WSLAY_TEXT_FRAME && terminal->rc == 0)
        terminal->rc = take_text(terminal, bytes);
}

static int take_input(struct terminal *terminal)
{
    struct request *r = terminal->r;
    char bytes[32 * 1024];
    ssize_t count = transport_read(&r->connection->transport, bytes, sizeof(bytes));
    if (count <= 0 && count != -EAGAIN)
        return fail(&r->err, ERR_CALLER_GONE, "the client has gone");
    buf_add(&r->connection->input, bytes, (size_t)MAX(count, 0));
    if (wslay_event_recv(terminal->socket) < 0 || r->connection->input.failed ||
        terminal->typed.failed)
        return fail_memory(&r->err);
    if (terminal->typed.len && !terminal->exec.id && terminal->rc == 0)
        return fail(&r->err, ERR_INVALID, "the first frame must be the start");
    return terminal->rc;
}

static void feed(struct terminal *terminal)
{
    struct feed typed = { terminal->exec.id, FEED_AT_END, false, buf_span(&terminal->typed) };
    if (!typed.bytes.len)
        return;

    /* If it has ended, its exit is on the way. */
    struct request *r = terminal->r;
    uint64_t fed_bytes;
    int rc = commands_feed(&r->caller, &terminal->sandbox.machine, &typed, &fed_bytes, &r->err);
    if (rc != ERR_TRY_AGAIN)
        buf_truncate(&terminal->typed, 0);
}

/* Returns 1 when its command has ended. */
static int take_output(struct terminal *terminal)
{
    struct exec *exec = &terminal->exec;
    struct exec_event event;
    int rc = commands_next(&terminal->sandbox.machine, exec, &event, &terminal->r->err);
    if (rc < 0)
        return rc;
    if (event.type == EXEC_STDOUT || event.type == EXEC_STDERR)
        send_message(terminal, WSLAY_BINARY_FRAME, event.bytes);
    if (event.type != EXEC_END)
        return 0;

    auto_buf struct buf json = { 0 };
    buf_printf(&json, "{\"type\":\"exit\",\"code\":%u}",
               command_exit_code(exec->ending, exec->value));
    send_message(terminal, WSLAY_TEXT_FRAME, buf_span(&json));
    return 1;
}

/* Waits for either side, and takes what has come. Returns 1 when its command has ended. */
static int take_turn(struct terminal *terminal, uint64_t start_by_us)
{
    struct request *r = terminal->r;
    bool has_typed = terminal->typed.len;
    struct pollfd fds[] = { { r->connection->transport.fd, has_typed ? POLLRDHUP : POLLIN, 0 },
                            { terminal->exec.connection.fd, POLLIN, 0 },
                            { service_shutdown_fd(r->service), POLLIN, 0 } };
    poll(fds, ARRAY_LEN(fds), has_typed ? FEED_RETRY_MS : CHECK_KEY_EVERY_MS);
    if (fds[2].revents)
        return fail(&r->err, ERR_SHUTTING_DOWN, "the server is stopping");
    if (!terminal->exec.id && monotonic_us() > start_by_us)
        return refuse(r, 408, "timeout", "no start came");

    int rc = request_check_key(r);
    if (rc == 0 && fds[0].revents)
        rc = take_input(terminal);
    if (rc == 0 && fds[1].revents)
        rc = take_output(terminal);
    if (rc == 0)
        feed(terminal);
    return rc;
}

static int relay(struct terminal *terminal)
{
    uint64_t start_by_us = monotonic_us() + terminal->r->server->patience_ms * 1000;
    int rc = take_input(terminal);
    while (rc == 0) {
        wslay_event_send(terminal->socket);
        rc = reply_flush(terminal->r);
        if (rc < 0 || !wslay_event_want_read(terminal->socket))
            return rc;
        rc = take_turn(terminal, start_by_us);
    }
    return MIN(rc, 0);
}

static int accept_socket(struct request *r)
{
    static const char suffix[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    auto_buf struct buf proof = { 0 };
    struct span key, version;
    uint8_t digest[SHA_DIGEST_LENGTH];
    if (!r->view.opens_websocket || !http_find(r->head, "sec-websocket-key", &key) ||
        !http_find(r->head, "sec-websocket-version", &version) || !span_is(version, "13"))
        return fail(&r->err, ERR_INVALID, "this route takes a WebSocket, of version 13");
    buf_printf(&proof, "%.*s%s", SPAN_ARGS(key), suffix);
    if (proof.failed || !SHA1((const uint8_t *)proof.data, proof.len, digest))
        return fail_memory(&r->err);
    struct buf *out = &r->connection->output;
    http_add_status_line(out, r->status = 101);
    buf_add_str(out, "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ");
    base64_encode(out, (struct span){ (const char *)digest, sizeof(digest) }, BASE64_PADDED);
    buf_add_str(out, "\r\n\r\n");
    r->connection->closes = true;
    return 0;
}

static void close_socket(struct terminal *terminal, int rc)
{
    /* A close would overtake what is still queued. */
    wslay_event_send(terminal->socket);

    auto_buf struct buf reason = { 0 };
    const struct status *status = rc < 0 ? request_status(terminal->r, rc) : NULL;
    if (status)
        text_add_clean(&reason, span_of(status->message ?: terminal->r->err.message));
    struct span words = utf8_cut(buf_span(&reason), 123);
    wslay_event_queue_close(terminal->socket,
                            rc < 0 ? WSLAY_CODE_INTERNAL_SERVER_ERROR : WSLAY_CODE_NORMAL_CLOSURE,
                            (const uint8_t *)words.data, words.len);
    wslay_event_send(terminal->socket);
}

static void terminal_free(struct terminal *terminal)
{
    if (terminal->socket)
        wslay_event_context_free(terminal->socket);
    exec_close(&terminal->exec);
    sandbox_release(&terminal->sandbox);
    buf_free(&terminal->typed);
}

static int serve(struct request *r)
{
    static const struct wslay_event_callbacks callbacks = { on_receive, on_send,
                                                            .on_msg_recv_callback = on_message };
    auto_with(terminal_free) struct terminal terminal = { r, NO_SANDBOX, .exec = NO_EXEC };
    int rc = session_connect(r, &terminal.sandbox);
    if (rc < 0)
        return rc;
    if (wslay_event_context_server_init(&terminal.socket, &callbacks, &terminal) < 0)
        return fail_memory(&r->err);
    wslay_event_config_set_max_recv_msg_length(terminal.socket, MAX_MESSAGE_BYTES);

    rc = accept_socket(r);
    if (rc < 0)
        return rc;

    rc = relay(&terminal);
    close_socket(&terminal, rc);
    return rc;
}

int open_terminal(struct request *r)
{
    int rc = keys_authenticate_token(r->service, query_text(r, "token"), r->parameters[0],
                                     &r->caller, &r->err);
    if (rc < 0)
        return rc;
    return dispatch_for_caller(r, serve);
}
