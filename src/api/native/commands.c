/* The routes of commands and terminals. */
#include "api/native/sandboxes.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/time.h"
#include "service/sandboxes/following.h"

#include <signal.h>

enum {
    /* Escapes can make text six times as long. */
    MAX_COMMAND_BODY_BYTES = 8 * MAX_ASK_BYTES,
    MAX_FED_BYTES = 128 * 1024,
    MAX_START_TRIES = 5,
    FEED_RETRY_US = 10000,
    DEFAULT_EXEC_TIMEOUT_MS = 5 * 60 * 1000
};

/* A wake is too slow for a step, so the client is told to ask for it. The stream goes on. */
static int tell_of_pause(struct request *r, struct sandbox_follower *follower, struct command_id id)
{
    if (!follower_take_pause(follower) || !caller_may(&r->caller, MAY_WORK))
        return 0;

    struct buf event = event_begin("paused");
    json_add_text_member(&event, "id", command_id_format(id).text);
    return event_send(r, &event);
}

/* ---- Output --------------------------------------------------------------------------------- */

struct output_stream {
    struct command_follower command;
    uint64_t heartbeat_us;
};

static void add_ending(struct buf *out, uint8_t ending, uint8_t value)
{
    json_add_count_member(out, "exitCode", (uint64_t)ending_exit_code(ending, value));
    json_add_flag_member(out, "timedOut", ending == ENDING_TIMED_OUT);
    json_add_flag_member(out, "outOfMemory", ending == ENDING_OUT_OF_MEMORY);
}

static int send_output(struct request *r, const struct exec_event *output)
{
    struct buf event = event_begin(output->type == EXEC_STDOUT ? "stdout" : "stderr");
    json_add_raw_member(&event, "data", span_of("\""));
    base64_encode(&event, output->bytes, BASE64_PADDED);
    buf_add_char(&event, '"');
    return event_send(r, &event);
}

static int send_gap(struct request *r, const struct exec_event *gap)
{
    struct buf event = event_begin("gap");
    json_add_count_member(&event, "stdoutBytes", gap->missing_bytes - gap->missing_stderr_bytes);
    json_add_count_member(&event, "stderrBytes", gap->missing_stderr_bytes);
    return event_send(r, &event);
}

static int send_exit(struct request *r, const struct exec *exec)
{
    struct buf event = event_begin("exit");
    add_ending(&event, exec->ending, exec->value);
    return event_send_last(r, &event);
}

static int step_through_output(struct request *r, void *state)
{
    struct output_stream *stream = state;
    const struct exec *exec = &stream->command.follower.exec;
    struct exec_event event;
    int rc = command_follower_next(&stream->command, &event, &r->err);
    if (rc == 0)
        rc = tell_of_pause(r, &stream->command.follower, stream->command.id);
    if (rc < 0)
        return event_send_failure(r, rc);
    if (rc == 0)
        return events_await(r, exec->connection.fd, PAUSED_POLL_US, &stream->heartbeat_us);
    if (event.type == EXEC_END)
        return send_exit(r, exec);

    if (event.type == EXEC_STDOUT || event.type == EXEC_STDERR)
        rc = send_output(r, &event);
    else if (event.type == EXEC_GAP)
        rc = send_gap(r, &event);
    else if (event.type == EXEC_HELD && r->server->program)
        r->server->program->on_held(event.bytes.data);
    return rc < 0 ? rc : STREAM_HAS_MORE;
}

static void release_output(void *state)
{
    struct output_stream *stream = state;
    command_follower_close(&stream->command);
}

static int begin_output(struct request *r, enum stream_at_stop at_stop,
                        struct command_follower **out)
{
    static const struct stream_type type = { step_through_output, release_output };
    int rc = events_begin_stream(r, &type, sizeof(struct output_stream), at_stop);
    if (rc < 0)
        return rc;

    struct output_stream *stream = r->stream.state;
    stream->command.follower = follower_new(r->service, &r->caller, r->parameters[0]);
    *out = &stream->command;
    return 0;
}

int follow_command(struct request *r)
{
    bool wakes = true;
    int rc = query_flag(r, "wake", &wakes);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    if (wakes && caller_may(&r->caller, MAY_WORK))
        rc = connect_sandbox(r, &sandbox);
    else
        rc = find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    struct command_follower *command;
    rc = begin_output(r, STOP_ENDS_STREAM, &command);
    if (rc < 0)
        return rc;

    rc = query_refuse_others(r, "stdoutOffset stderrOffset wake");
    if (rc == 0)
        rc = query_number(r, "stdoutOffset", 0, MAX_JSON_NUMBER, &command->given_bytes[0]);
    if (rc == 0)
        rc = query_number(r, "stderrOffset", 0, MAX_JSON_NUMBER, &command->given_bytes[1]);
    if (rc < 0)
        return rc;
    return command_id_parse(r->parameters[1], &command->id, &r->err);
}

/* ---- Starting ------------------------------------------------------------------------------- */

struct start_body {
    struct buf words, environment;
    char folder[PATH_MAX], user[NAME_SIZE];
    uint64_t timeout_ms;
    bool has_input;
    struct terminal_size terminal;
};

static void start_body_free(struct start_body *body)
{
    buf_free(&body->words);
    buf_free(&body->environment);
}

static int read_terminal(const struct field *value, const struct member *member, void *place,
                         struct error *err)
{
    static const struct member members[] = {
        { "rows", member_read_number, 0, 1, UINT16_MAX, .is_required = true },
        { "columns", member_read_number, sizeof(uint64_t), 1, UINT16_MAX, .is_required = true },
        { 0 },
    };
    uint64_t numbers[2] = { 0 };
    int rc = members_read(value, members, numbers, err);
    *(struct terminal_size *)place =
        (struct terminal_size){ (uint32_t)numbers[0], (uint32_t)numbers[1] };
    return rc;
}

static const struct member start_members[] = {
    { "command", STRINGS_AT(struct start_body, words, MAX_ASK_BYTES) },
    { "env", VARIABLES_AT(struct start_body, environment, MAX_ASK_BYTES) },
    { "cwd", CHARS_AT(struct start_body, folder) },
    { "user", CHARS_AT(struct start_body, user) },
    { "timeoutMs", NUMBER_AT(struct start_body, timeout_ms, 1, MAX_JSON_NUMBER) },
    { "stdin", FLAG_AT(struct start_body, has_input) },
    { "terminal", read_terminal, offsetof(struct start_body, terminal) },
    { 0 },
};

/* After a pause it may go on, so its caller must not take it for one that has ended. */
static int explain_lost_start(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct error ignored;
    int rc =
        sandboxes_connect_if_awake(r->service, &r->caller, r->parameters[0], &sandbox, &ignored);
    if (rc == ERR_NOT_RUNNING)
        return rc;
    return refuse(r, 409, "start_interrupted",
                  "the sandbox paused or ended as the command was starting: its list of commands "
                  "shows whether it did");
}

/* A start that comes during a pause goes unread, and then wakes the sandbox as a later one would.
 */
static int start_despite_pause(struct request *r, struct sandbox *sandbox, struct exec_spec spec,
                               struct command_follower *out)
{
    for (int count = 1;; count++) {
        int rc = command_follower_start(out, sandbox, spec, &r->err);
        if (rc != ERR_NOT_RUNNING)
            return rc;
        if (!exec_went_unread(&out->follower.exec))
            return explain_lost_start(r);
        if (count == MAX_START_TRIES)
            return rc;

        rc = connect_sandbox(r, sandbox);
        if (rc < 0)
            return rc;
    }
}

static int start(struct request *r, uint8_t flags, struct command_follower *out)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = connect_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    auto_with(start_body_free) struct start_body body = { 0 };
    body.timeout_ms = flags & START_DETACHED ? 0 : DEFAULT_EXEC_TIMEOUT_MS;
    rc = request_read_members(r, MAX_COMMAND_BODY_BYTES, start_members, &body);
    if (rc < 0)
        return rc;
    if (!body.words.len && !body.terminal.rows)
        return fail(&r->err, ERR_INVALID, "the command names no program");

    struct exec_spec spec = { { .terminal = body.terminal,
                                .user = span_of(body.user),
                                .folder = span_of(body.folder),
                                .arguments = buf_span(&body.words),
                                .environment = buf_span(&body.environment) },
                              body.timeout_ms,
                              flags };
    if (body.has_input || body.terminal.rows)
        spec.flags |= START_FED;
    return start_despite_pause(r, &sandbox, spec, out);
}

/* The command gets no further than its client reads, and ends if that leaves. */
int run_command(struct request *r)
{
    /* First, so that a refusal for the quota never follows a start. */
    struct command_follower *command;
    int rc = begin_output(r, STOP_AWAITS_STREAM, &command);
    if (rc < 0)
        return rc;

    rc = start(r, 0, command);
    if (rc < 0)
        return rc;

    struct buf event = event_begin("started");
    json_add_text_member(&event, "id", command_id_format(command->id).text);
    return event_send(r, &event);
}

int spawn_command(struct request *r)
{
    auto_with(command_follower_close) struct command_follower command = { follower_new(
        r->service, &r->caller, r->parameters[0]) };
    int rc = start(r, START_DETACHED, &command);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    buf_printf(&json, "{\"id\":\"%s\"}", command_id_format(command.id).text);
    return reply_json(r, 201, &json);
}

/* ---- Commands that have started ------------------------------------------------------------- */

static void add_command(void *json, const struct details *command)
{
    struct buf *out = json;
    struct command_id id = { command->id, command->started_ms };
    if (out->len)
        json_add_separator(out);
    buf_printf(out, "{\"id\":\"%s\",\"command\":[", command_id_format(id).text);
    for (struct span words = command->arguments, word; words.len;) {
        span_cut(&words, '\0', &word);
        json_add_separator(out);
        json_add_string(out, word);
    }
    buf_add_char(out, ']');
    json_add_count_member(out, "startedAtMs", command->started_ms);
    if (command->ended_ms) {
        json_add_count_member(out, "endedAtMs", command->ended_ms);
        add_ending(out, command->ending, command->value);
    }
    buf_add_char(out, '}');
}

int list_commands(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = connect_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"commands\":[");
    struct exec_query query = { .visit = add_command, .data = &json };
    rc = commands_describe(&r->caller, &sandbox.machine, &query, &r->err);
    if (rc < 0)
        return rc;
    buf_add_str(&json, "]}");
    return reply_json(r, 200, &json);
}

static int connect_command(struct request *r, struct sandbox *sandbox, struct command_id *id)
{
    int rc = connect_sandbox(r, sandbox);
    if (rc < 0)
        return rc;

    rc = command_id_parse(r->parameters[1], id, &r->err);
    if (rc < 0)
        return rc;
    return command_id_check(&r->caller, sandbox, *id, &r->err);
}

int show_command(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct command_id id;
    int rc = connect_command(r, &sandbox, &id);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    struct exec_query query = { id.number, .visit = add_command, .data = &json };
    rc = commands_describe(&r->caller, &sandbox.machine, &query, &r->err);
    if (rc < 0)
        return rc;
    return reply_json(r, 200, &json);
}

int signal_command(struct request *r)
{
    static const struct member members[] = {
        { "signal", member_read_number, .min = 1, .max = NSIG - 1 },
        { 0 },
    };
    uint64_t number = SIGKILL;
    int rc = request_read_members(r, SMALL_BODY_BYTES, members, &number);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct command_id id;
    rc = connect_command(r, &sandbox, &id);
    if (rc < 0)
        return rc;

    rc = commands_signal(&r->caller, &sandbox.machine, id.number, (int)number, &r->err);
    if (rc < 0)
        return rc;
    return reply_empty(r);
}

int resize_command(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct command_id id;
    int rc = connect_command(r, &sandbox, &id);
    if (rc < 0)
        return rc;

    rc = request_read_json(r, SMALL_BODY_BYTES);
    if (rc < 0)
        return rc;

    struct terminal_size size;
    rc = read_terminal(REQUEST_BODY(r), NULL, &size, &r->err);
    if (rc < 0)
        return rc;

    rc = commands_resize(&r->caller, &sandbox.machine, id.number, size, &r->err);
    if (rc < 0)
        return rc;
    return reply_empty(r);
}

/* ---- Input ---------------------------------------------------------------------------------- */

struct input_stream {
    struct command_feeder feeder;
    uint64_t heartbeat_us;
};

static int step_to_feed(struct request *r, void *state)
{
    struct input_stream *stream = state;
    int rc = command_feeder_try(&stream->feeder, &r->err);
    if (rc == 0)
        rc = tell_of_pause(r, &stream->feeder.follower, stream->feeder.id);
    if (rc < 0)
        return event_send_failure(r, rc);

    bool is_paused = stream->feeder.follower.machine.folder_fd < 0;
    if (rc == 0)
        return events_await(r, -1, is_paused ? PAUSED_POLL_US : FEED_RETRY_US,
                            &stream->heartbeat_us);

    struct buf event = event_begin("end");
    return event_send_last(r, &event);
}

static void release_input(void *state)
{
    struct input_stream *stream = state;
    command_feeder_close(&stream->feeder);
}

int feed_command(struct request *r)
{
    static const struct stream_type type = { step_to_feed, release_input };
    bool closes = false, wakes = true;
    int rc = query_refuse_others(r, "close wake");
    if (rc == 0)
        rc = query_flag(r, "close", &closes);
    if (rc == 0)
        rc = query_flag(r, "wake", &wakes);
    if (rc == 0)
        rc = request_read_body(r, MAX_FED_BYTES);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = wakes ? connect_sandbox(r, &sandbox) : find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    rc = events_begin_stream(r, &type, sizeof(struct input_stream), STOP_AWAITS_STREAM);
    if (rc < 0)
        return rc;

    struct input_stream *stream = r->stream.state;
    stream->feeder =
        (struct command_feeder){ follower_new(r->service, &r->caller, r->parameters[0]),
                                 .bytes = r->json, .closes = closes };
    r->json = (struct buf){ 0 };
    return command_id_parse(r->parameters[1], &stream->feeder.id, &r->err);
}
