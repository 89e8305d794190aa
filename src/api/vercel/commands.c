/* The routes of commands. A supervisor keeps them, so they outlive a client and the server. */
#include "api/vercel/commands.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "protocol/saved_commands.h"
#include "service/sandboxes/session_commands.h"

#include <limits.h>
#include <signal.h>

#define ID_PREFIX "cmd_"

enum {
    FEED_RETRY_MS = 10,
    MAX_SUDO_COMMAND_BYTES = 4096
};

int command_start(struct request *r, const struct sandbox *sandbox, struct command_request *command,
                  struct exec *out)
{
    /* Vercel's runtimes have this built-in as a program too, and the `sandbox` command needs it. */
    static const char shell[] = "sh\0-c\0command \"$@\"";
    if (span_is(buf_span(&command->program), "command"))
        buf_add(&command->words, shell, sizeof(shell));
    strings_add(&command->words, buf_span(&command->program).data);
    buf_add_span(&command->words, buf_span(&command->arguments));
    if (command->words.failed || command->environment.failed)
        return fail_memory(&r->err);

    struct start *start = &command->spec.start;
    start->arguments = buf_span(&command->words);
    start->folder =
        command->folder.len ? buf_span(&command->folder) : span_of(sandbox->session.folder);
    start->environment = buf_span(&command->environment);
    return commands_start(r->service, &r->caller, &sandbox->machine, command->spec, out, &r->err);
}

void command_free(struct command_request *command)
{
    buf_free(&command->program);
    buf_free(&command->arguments);
    buf_free(&command->folder);
    buf_free(&command->environment);
    buf_free(&command->words);
}

unsigned command_exit_code(uint8_t ending, uint8_t value)
{
    return ending == ENDING_TIMED_OUT ? 128 + SIGKILL : (unsigned)ending_exit_code(ending, value);
}

static void add_command(struct buf *out, const char *session, const struct details *command)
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
    json_add_text_member(out, "sessionId", session);
    json_add_text_member(out, "sandboxId", session);
    json_add_count_member(out, "startedAt", command->started_ms);
    if (command->ended_ms) {
        json_add_count_member(out, "exitCode", command_exit_code(command->ending, command->value));
        json_add_flag_member(out, "outOfMemory", command->ending == ENDING_OUT_OF_MEMORY);
        json_add_count_member(out, "durationMs",
                              MAX(command->ended_ms, command->started_ms) - command->started_ms);
    } else {
        json_add_raw_member(out, "exitCode", span_of("null"));
    }
    buf_add_char(out, '}');
}

void command_add_json(struct buf *out, const char *session, const struct details *command)
{
    buf_add_str(out, "{\"command\":");
    add_command(out, session, command);
    buf_add_char(out, '}');
}

struct command_body {
    struct command_request command;
    bool is_root, waits, sends_output, is_fed;
};

static void command_body_free(struct command_body *body)
{
    command_free(&body->command);
}

static const struct member command_members[] = {
    { "command", TEXT_AT(struct command_body, command.program, MAX_COMMAND_BYTES),
      .is_required = true },
    { "args", STRINGS_AT(struct command_body, command.arguments, MAX_COMMAND_BYTES) },
    { "cwd", TEXT_AT(struct command_body, command.folder, PATH_MAX) },
    { "env", VARIABLES_AT(struct command_body, command.environment, MAX_COMMAND_BYTES) },
    { "sudo", FLAG_AT(struct command_body, is_root) },
    { "wait", FLAG_AT(struct command_body, waits) },
    { "logs", FLAG_AT(struct command_body, sends_output) },
    { "attachStdin", FLAG_AT(struct command_body, is_fed) },
    { "timeout", NUMBER_AT(struct command_body, command.spec.timeout_ms, 1, CENTURY_MS) },
    { 0 },
};

/* The agent adds who has called sudo. These come first, so that its own can replace them. */
static void add_sudo_variables(struct command_request *command)
{
    struct buf variables = { 0 };
    buf_printf(&variables, SUDO_COMMAND "%s", buf_span(&command->program).data);
    struct span arguments = buf_span(&command->arguments);
    for (const char *word; (word = strings_next(&arguments));)
        buf_printf(&variables, " %s", word);
    buf_truncate(&variables, utf8_cut(buf_span(&variables), MAX_SUDO_COMMAND_BYTES).len);
    buf_add_char(&variables, '\0');

    buf_add_span(&variables, buf_span(&command->environment));
    buf_free(&command->environment);
    command->environment = variables;
}

static int start(struct request *r, const struct sandbox *sandbox, struct command_body *body,
                 struct exec *exec, struct details *out)
{
    struct exec_spec *spec = &body->command.spec;
    spec->start.user = span_of(body->is_root ? "root" : "");
    if (body->is_root)
        add_sudo_variables(&body->command);
    spec->flags = body->waits ? START_SURVIVES : START_DETACHED;
    spec->flags |= body->is_fed ? START_FED : 0;
    spec->flags |= START_SAVED;

    uint64_t started_ms = wall_ms();
    int rc = command_start(r, sandbox, &body->command, exec);
    if (rc < 0)
        return rc;
    *out = (struct details){ exec->id, .started_ms = started_ms, .folder = spec->start.folder,
                             .arguments = spec->start.arguments };
    return 0;
}

static int start_detached(struct request *r, const struct sandbox *sandbox,
                          struct command_body *body)
{
    auto_exec struct exec exec = NO_EXEC;
    struct details details;
    int rc = start(r, sandbox, body, &exec, &details);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    command_add_json(&json, sandbox->session.id, &details);
    return reply_json(r, 200, &json);
}

static int start_and_follow(struct request *r, const struct sandbox *sandbox,
                            struct command_body *body)
{
    struct command_answer *stream;
    int rc = command_stream_begin(r, COMMAND_RUN, sandbox, &stream);
    if (rc < 0)
        return rc;

    rc = start(r, sandbox, body, &stream->exec, &stream->details);
    if (rc < 0)
        return rc;

    stream->sends_output = body->sends_output;
    buf_add_span(&stream->folder, stream->details.folder);
    buf_add_span(&stream->arguments, stream->details.arguments);
    auto_buf struct buf first = { 0 };
    command_add_json(&first, stream->session, &stream->details);
    reply_begin(r, NDJSON_TYPE);
    return reply_line(r, &first);
}

int post_command(struct request *r)
{
    int rc = request_read_json(r, MAX_COMMAND_BYTES);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = session_connect(r, &sandbox);
    if (rc < 0)
        return rc;

    auto_with(command_body_free) struct command_body body = { 0 };
    rc = members_read(REQUEST_BODY(r), command_members, &body, &r->err);
    if (rc < 0)
        return rc;
    return body.waits ? start_and_follow(r, &sandbox, &body) : start_detached(r, &sandbox, &body);
}

static int open_commands(struct request *r, struct session_commands *out)
{
    return session_commands_open(r->service, &r->caller, r->parameters[0], out, &r->err);
}

static int find_command(struct request *r, struct session_commands *commands, uint32_t *id)
{
    int rc = open_commands(r, commands);
    if (rc < 0)
        return rc;

    struct span text = span_of(r->parameters[1]);
    uint64_t number = 0;
    if (!span_starts(text, ID_PREFIX) ||
        !span_to_number(span_skip(text, strlen(ID_PREFIX)), UINT32_MAX, &number) || !number)
        return fail(&r->err, ERR_NOT_FOUND, "there is no command \"%s\"", text.data);
    *id = (uint32_t)number;
    return 0;
}

/* The same, for a request that needs the session to be running. */
static int find_live_command(struct request *r, struct session_commands *commands, uint32_t *id)
{
    int rc = find_command(r, commands, id);
    if (rc == 0 && commands->saved_fd >= 0)
        return fail(&r->err, ERR_NOT_RUNNING, "the session has stopped");
    return rc;
}

struct description {
    const struct sandbox *sandbox;
    struct buf commands;
};

static void on_command(void *data, const struct details *command)
{
    struct description *description = data;
    if (description->commands.len)
        buf_add_char(&description->commands, ',');
    add_command(&description->commands, description->sandbox->session.id, command);
}

/* Adds that command's object, or with an id of zero each one's. */
static int describe_commands(struct request *r, const struct session_commands *source, uint32_t id,
                             struct buf *out)
{
    struct description description = { &source->sandbox };
    struct exec_query query = { id, .visit = on_command, &description };
    int rc = session_commands_describe(&r->caller, source, &query, &r->err);
    auto_buf struct buf commands = description.commands;
    if (rc < 0)
        return rc;
    if (commands.failed)
        return fail_memory(&r->err);
    if (id && !commands.len)
        return fail(&r->err, ERR_NOT_FOUND, "the command did not start");
    buf_add_span(out, buf_span(&commands));
    return 0;
}

/* `fed_bytes` may be NULL. */
static int reply_command(struct request *r, const struct session_commands *commands, uint32_t id,
                         const uint64_t *fed_bytes)
{
    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"command\":");
    int rc = describe_commands(r, commands, id, &json);
    if (rc < 0)
        return rc;

    if (fed_bytes)
        json_add_count_member(&json, "bytesWritten", *fed_bytes);
    buf_add_char(&json, '}');
    return reply_json(r, 200, &json);
}

static void note_end(void *has_ended, const struct details *command)
{
    *(bool *)has_ended = command->ended_ms;
}

/* One that the stop has cut off has no exit code, now or later. */
static int reply_saved_end(struct request *r, const struct session_commands *commands, uint32_t id)
{
    bool has_ended = false;
    struct exec_query query = { id, .visit = note_end, .data = &has_ended };
    int rc = session_commands_describe(&r->caller, commands, &query, &r->err);
    if (rc < 0)
        return rc;
    if (!has_ended)
        return fail(&r->err, ERR_NOT_RUNNING, "the session has stopped");
    return reply_command(r, commands, id, NULL);
}

static int await_end(struct request *r, const struct session_commands *commands, uint32_t id)
{
    if (commands->saved_fd >= 0)
        return reply_saved_end(r, commands, id);

    const struct sandbox *sandbox = &commands->sandbox;
    struct command_answer *stream;
    int rc = command_stream_begin(r, COMMAND_END, sandbox, &stream);
    if (rc < 0)
        return rc;

    struct exec_query query = { id, .waits = true };
    return commands_ask(&r->caller, &sandbox->machine, &query, &stream->exec, &r->err);
}

int get_command(struct request *r)
{
    bool waits = false;
    int rc = query_flag(r, "wait", &waits);
    if (rc < 0)
        return rc;

    auto_session_commands struct session_commands commands = NO_SESSION_COMMANDS;
    uint32_t id;
    rc = find_command(r, &commands, &id);
    if (rc < 0)
        return rc;
    return waits ? await_end(r, &commands, id) : reply_command(r, &commands, id, NULL);
}

int get_commands(struct request *r)
{
    auto_session_commands struct session_commands commands = NO_SESSION_COMMANDS;
    int rc = open_commands(r, &commands);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"commands\":[");
    rc = describe_commands(r, &commands, 0, &json);
    if (rc < 0)
        return rc;
    buf_add_str(&json, "]}");
    return reply_json(r, 200, &json);
}

int get_command_logs(struct request *r)
{
    auto_session_commands struct session_commands commands = NO_SESSION_COMMANDS;
    uint32_t id;
    int rc = find_command(r, &commands, &id);
    if (rc < 0)
        return rc;

    struct command_answer *stream;
    rc = command_stream_begin(r, COMMAND_LOGS, &commands.sandbox, &stream);
    if (rc < 0)
        return rc;

    rc = session_commands_attach(&r->caller, &commands, id, &stream->exec, &r->err);
    if (rc < 0)
        return rc;

    stream->sends_output = true;
    reply_begin(r, NDJSON_TYPE);
    return 0;
}

int kill_command(struct request *r)
{
    static const struct member members[] = {
        { "signal", member_read_number, .min = 1, .max = NSIG - 1 },
        { 0 },
    };
    uint64_t number = SIGTERM;
    int rc = request_read_members(r, SMALL_BODY_BYTES, members, &number);
    if (rc < 0)
        return rc;

    auto_session_commands struct session_commands commands = NO_SESSION_COMMANDS;
    uint32_t id;
    rc = find_live_command(r, &commands, &id);
    if (rc < 0)
        return rc;

    rc = commands_signal(&r->caller, &commands.sandbox.machine, id, (int)number, &r->err);
    if (rc < 0)
        return rc;
    return reply_command(r, &commands, id, NULL);
}

struct stdin_body {
    struct buf bytes;
    uint64_t offset;
    bool closes;
};

static void stdin_body_free(struct stdin_body *body)
{
    buf_free(&body->bytes);
}

static int read_base64(const struct field *value, const struct member *member, void *place,
                       struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = field_text(value, MAX_COMMAND_BYTES, &text, err);
    if (rc == 0 && !base64_decode(place, buf_span(&text), BASE64_PADDED))
        return field_refuse(value, err, "must be base64");
    return rc;
}

static int feed_when_ready(struct request *r, const struct machine *machine,
                           const struct feed *feed, uint64_t *fed_bytes)
{
    uint64_t deadline_us = monotonic_us() + HEAD_BY_MS * UINT64_C(1000);
    for (;;) {
        int rc = commands_feed(&r->caller, machine, feed, fed_bytes, &r->err);
        if (rc != ERR_TRY_AGAIN || monotonic_us() >= deadline_us)
            return rc;

        rc = request_wait(r, -1, FEED_RETRY_MS, true);
        if (rc < 0)
            return rc;
    }
}

int post_stdin(struct request *r)
{
    static const struct member members[] = {
        { "data", read_base64, offsetof(struct stdin_body, bytes) },
        { "offset", NUMBER_AT(struct stdin_body, offset, 0, UINT64_C(1) << 53) },
        { "close", FLAG_AT(struct stdin_body, closes) },
        { 0 },
    };
    auto_with(stdin_body_free) struct stdin_body body = { .offset = FEED_AT_END };
    int rc = request_read_members(r, MAX_COMMAND_BYTES, members, &body);
    if (rc < 0)
        return rc;

    auto_session_commands struct session_commands commands = NO_SESSION_COMMANDS;
    struct feed feed = { 0, body.offset, body.closes, buf_span(&body.bytes) };
    rc = find_live_command(r, &commands, &feed.id);
    if (rc < 0)
        return rc;

    uint64_t fed_bytes = 0;
    rc = feed_when_ready(r, &commands.sandbox.machine, &feed, &fed_bytes);
    if (rc < 0)
        return rc;
    return reply_command(r, &commands, feed.id, &fed_bytes);
}
