/* The routes of commands. A supervisor keeps them, so they outlive a client and the server. */
#include "server/sandboxes/commands.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/vmm/host.h"

#include <signal.h>

#define ID_PREFIX "cmd_"

enum {
    MAX_BODY_BYTES = 1024 * 1024,
    MAX_AUDITED_BYTES = 200,
    /* Before fetch() would give up on a head. */
    HEAD_BY_MS = 60000,
    FEED_RETRY_MS = 10
};

int order_read(struct request *r, const struct sandbox *it, const struct field *object,
               struct order *out)
{
    struct error *err = &r->err;
    struct field rest = field_of(object, "args"), item;
    int rc = field_require(MEMBER(object, "command"), err) ?: field_text(MEMBER(object, "command"), MAX_BODY_BYTES, &out->arguments, err)
                 ?: field_check_array(&rest, err) ?: field_text(MEMBER(object, "cwd"), PATH_MAX, &out->folder, err);
    buf_add_char(&out->arguments, '\0');
    while (rc == 0 && field_next_item(&rest, &item)) {
        rc = field_require(&item, err) ?: field_text(&item, MAX_BODY_BYTES, &out->arguments, err);
        buf_add_char(&out->arguments, '\0');
    }
    return or_bad_request(r, rc) ?: environment_load(r->places, it->box.id, &out->environment, err);
}

int order_start(struct request *r, const struct sandbox *it, struct order *order, uint8_t flags,
                uint64_t timeout_ms, struct exchange *exchange, uint32_t *id)
{
    auto_free char *program =
        span_copy(utf8_cut(span_of(order->arguments.data), MAX_AUDITED_BYTES));
    if (order->arguments.failed || order->environment.text.failed)
        return fail(&r->err, -ENOMEM, "out of memory");
    order->start.folder = buf_span(&order->folder);
    order->start.arguments = buf_span(&order->arguments);
    order->start.environment = buf_span(&order->environment.text);
    int rc = request_audit(r, order->start.terminal.rows ? "terminal.start" : "command.start",
                           it->box.name, program)
                 ?: session_open(exchange, &it->machine, &order->start, flags, timeout_ms, &r->err);
    if (rc == 0 && !(flags & (START_FED | START_DETACHED)))
        message_send(exchange->fd, ASK_END, span_of(""));
    while (rc == 0 && exchange->answer.type != ANSWER_STARTED)
        rc = exchange_next(exchange, NEVER, &r->err);
    if (rc == 0)
        read_u32(&(struct reader){ exchange->answer.body }, id);
    if (rc == -EREMOTE && exchange->failure == FAILURE_NOT_FOUND)
        return refuse_on(r, rc, EREMOTE, 400, "executable_not_found");
    return or_stopped(r, it, rc);
}

void order_free(struct order *order)
{
    buf_free(&order->arguments);
    buf_free(&order->folder);
    document_free(&order->environment);
}

unsigned exit_code_of(uint8_t ending, uint8_t value)
{
    return ending == ENDING_TIMED_OUT ? 128 + SIGKILL : (unsigned)ending_exit_code(ending, value);
}

static void add_command(struct buf *out, const struct sandbox *it, const struct details *command)
{
    struct span words = command->arguments, word, folder = command->folder;
    span_cut(&words, '\0', &word);
    buf_printf(out, "{\"id\":\"" ID_PREFIX "%u\",\"name\":", command->id);
    json_add_string(out, word);
    json_add_raw_member(out, "args", span_of("["));
    while (words.len) {
        span_cut(&words, '\0', &word);
        json_add_separator(out);
        json_add_string(out, word);
    }
    buf_add_char(out, ']');
    json_add_span_member(out, "cwd", folder.len ? folder : span_of(GUEST_WORKSPACE));
    json_add_text_member(out, "sessionId", it->session.id);
    json_add_count_member(out, "startedAt", command->started_ms);
    if (command->ended_ms) {
        json_add_count_member(out, "exitCode", exit_code_of(command->ending, command->value));
        json_add_count_member(out, "durationMs",
                              MAX(command->ended_ms, command->started_ms) - command->started_ms);
    } else {
        json_add_raw_member(out, "exitCode", span_of("null"));
    }
    buf_add_char(out, '}');
}

/* `fed_bytes` may be NULL. */
static struct buf wrap_command(const struct sandbox *it, const struct details *command,
                               const uint64_t *fed_bytes)
{
    struct buf json = { 0 };
    buf_add_str(&json, "{\"command\":");
    add_command(&json, it, command);
    if (fed_bytes)
        json_add_count_member(&json, "bytesWritten", *fed_bytes);
    buf_add_char(&json, '}');
    return json;
}

static int follow(struct request *r, const struct sandbox *it, struct exchange *exchange,
                  struct details *command, bool sends_output)
{
    auto_buf struct buf first = wrap_command(it, command, NULL);
    reply_begin(r, NDJSON_TYPE);
    int rc = reply_line(r, &first) ?: output_follow(r, exchange, sends_output, false);
    if (rc < 0)
        return rc;
    struct reader in = { exchange->answer.body };
    read_u8(&in, &command->ending);
    read_u8(&in, &command->value);
    command->ended_ms = wall_ms();
    auto_buf struct buf last = wrap_command(it, command, NULL);
    return reply_line(r, &last) ?: reply_end(r);
}

int commands_post(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_with(order_free) struct order order = { 0 };
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    bool is_root = false, waits = false, sends_output = false, is_fed = false;
    uint64_t timeout_ms = 0;
    struct error *err = &r->err;
    int rc = request_read_object(r, MAX_BODY_BYTES, "command args cwd env sudo wait logs attachStdin timeout") ?: find_running(r, false, &it)
                 ?: order_read(r, &it, &(struct field){ buf_span(&r->json) }, &order)
                 ?: or_bad_request(r, environment_read(BODY(r, "env"), &order.environment.text, err) ?: field_flag(BODY(r, "sudo"), &is_root, err)
                                          ?: field_flag(BODY(r, "wait"), &waits, err) ?: field_flag(BODY(r, "logs"), &sends_output, err)
                                          ?: field_flag(BODY(r, "attachStdin"), &is_fed, err)
                                          ?: field_number(BODY(r, "timeout"), 1, CENTURY_MS, &timeout_ms, err));
    order.start.user = span_of(is_root ? "root" : "");
    struct details command = { .started_ms = wall_ms(),
                               .folder = buf_span(&order.folder),
                               .arguments = buf_span(&order.arguments) };
    uint8_t flags = (waits ? START_SURVIVES : START_DETACHED) | (is_fed ? START_FED : 0);
    if (rc < 0 || (rc = order_start(r, &it, &order, flags, timeout_ms, &exchange, &command.id)) < 0)
        return rc;
    if (waits)
        return follow(r, &it, &exchange, &command, sends_output);
    auto_buf struct buf json = wrap_command(&it, &command, NULL);
    return reply_json(r, 200, &json);
}

static int find_command(struct request *r, struct sandbox *it, uint32_t *id)
{
    struct span text = span_of(r->parameters[1]);
    uint64_t number = 0;
    int rc = find_running(r, false, it);
    if (rc == 0 &&
        !(span_starts(text, ID_PREFIX) &&
          span_to_number(span_skip(text, strlen(ID_PREFIX)), UINT32_MAX, &number) && number))
        return refuse(r, 404, "not_found", "there is no command \"%s\"", text.data);
    *id = (uint32_t)number;
    return rc;
}

/* ASK_DESCRIBE or ASK_ATTACH. */
static int ask_about(struct request *r, const struct sandbox *it, enum ask type, uint32_t id,
                     bool waits, struct exchange *exchange)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, id);
    buf_add_u8(&body, waits);
    return or_stopped(r, it, exchange_open(exchange, &it->machine, type, &body, &r->err));
}

static int reply_command(struct request *r, const struct sandbox *it, uint32_t id, bool waits,
                         const uint64_t *fed_bytes)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    struct details command;
    int rc = ask_about(r, it, ASK_DESCRIBE, id, waits, &exchange);
    request_rest(r);
    while (rc == 0 && (rc = await_answer(r, &exchange, HEAD_BY_MS, waits)) == 0) {
        if (!r->status)
            reply_begin(r, JSON_TYPE);
        rc = reply_piece(r, span_of(" "));
    }
    if (rc < 0 || !details_decode(&(struct reader){ exchange.answer.body }, &command))
        return rc < 0 ? or_stopped(r, it, rc)
                      : refuse(r, 404, "not_found", "the command did not start");
    auto_buf struct buf json = wrap_command(it, &command, fed_bytes);
    return r->status ? reply_line(r, &json) ?: reply_end(r) : reply_json(r, 200, &json);
}

int commands_get(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    bool waits = false;
    uint32_t id;
    int rc = query_flag(r, "wait", &waits) ?: find_command(r, &it, &id);
    return rc ?: reply_command(r, &it, id, waits, NULL);
}

int commands_get_list(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf json = { 0 };
    struct details command;
    int rc = find_running(r, false, &it) ?: ask_about(r, &it, ASK_DESCRIBE, 0, false, &exchange);
    buf_add_str(&json, "{\"commands\":[");
    while (rc == 0 &&
           (rc = or_stopped(r, &it, exchange_next(&exchange, host_deadline_us(1), &r->err))) == 0 &&
           details_decode(&(struct reader){ exchange.answer.body }, &command)) {
        json_add_separator(&json);
        add_command(&json, &it, &command);
    }
    buf_add_str(&json, "]}");
    return rc ?: reply_json(r, 200, &json);
}

int commands_get_logs(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_exchange struct exchange check = NO_EXCHANGE;
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    uint32_t id;
    /* A command that is silent gives no first answer to show that it exists. */
    int rc = find_command(r, &it, &id) ?: ask_about(r, &it, ASK_DESCRIBE, id, false, &check)
                 ?: or_stopped(r, &it, exchange_next(&check, host_deadline_us(1), &r->err)) ?: ask_about(r, &it, ASK_ATTACH, id, true, &exchange);
    if (rc < 0)
        return rc;
    reply_begin(r, NDJSON_TYPE);
    return reply_flush(r) ?: output_follow(r, &exchange, true, true) ?: reply_end(r);
}

int commands_kill(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    uint64_t number = SIGTERM;
    uint32_t id;
    int rc = request_read_object(r, SMALL_BODY_BYTES, "signal") ?: find_command(r, &it, &id)
                 ?: or_bad_request(r, field_number(BODY(r, "signal"), 1, NSIG - 1, &number, &r->err))
                 ?: or_stopped(r, &it, machine_signal(&it.machine, id, (int)number, &r->err));
    return rc ?: reply_command(r, &it, id, false, NULL);
}

static int read_feed(struct request *r, struct buf *bytes, struct feed *feed)
{
    auto_buf struct buf text = { 0 };
    bool closes = false;
    int rc = field_text(BODY(r, "data"), MAX_BODY_BYTES, &text, &r->err) ?: field_number(BODY(r, "offset"), 0, UINT64_C(1) << 53, &feed->offset, &r->err)
                 ?: field_flag(BODY(r, "close"), &closes, &r->err);
    if (rc == 0 && !base64_decode(bytes, buf_span(&text), BASE64_PADDED))
        rc = field_refuse(BODY(r, "data"), &r->err, "must be base64");
    feed->closes = closes;
    feed->bytes = buf_span(bytes);
    return or_bad_request(r, rc);
}

int commands_write(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_buf struct buf bytes = { 0 };
    struct feed feed = { .offset = FEED_AT_END };
    uint64_t fed_bytes = 0, deadline_us = monotonic_us() + HEAD_BY_MS * UINT64_C(1000);
    int rc = request_read_object(r, MAX_BODY_BYTES, "data offset close") ?: find_command(r, &it, &feed.id) ?: read_feed(r, &bytes, &feed);
    request_rest(r);
    while (rc == 0 && (rc = machine_feed(&it.machine, &feed, &fed_bytes, &r->err)) == -EAGAIN &&
           monotonic_us() < deadline_us)
        rc = request_wait(r, -1, FEED_RETRY_MS, true);
    return or_stopped(r, &it, refuse_on(r, rc, EAGAIN, 504, "timeout"))
               ?: reply_command(r, &it, feed.id, false, &fed_bytes);
}
