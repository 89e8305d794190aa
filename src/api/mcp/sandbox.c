/* exec, read_file and write_file. Paths are the guest's to read, and bytes only pass through. */
#include "api/mcp/tools.h"
#include "base/base64.h"
#include "base/text.h"
#include "base/time.h"
#include "service/sandboxes/commands.h"

#include <inttypes.h>
#include <limits.h>
#include <signal.h>

#define HANDLE_PREFIX "cmd_"
/* An imported image may have no bash. */
#define SHELL_SCRIPT "[ -x /bin/bash ] && exec /bin/bash -c \"$1\"; exec /bin/sh -c \"$1\""
/*
 * A file is replaced only once its successor is whole. Where a successor could not take its place
 * unchanged, as for a device or another user's file, it is written in place.
 */
#define WRITE_SCRIPT                                                                               \
    "case $1 in ?*/*) [ -d \"${1%/*}\" ] || mkdir -p -- \"${1%/*}\";; esac\n"                      \
    "mode= file=$1; case $file in /*) ;; *) file=./$file;; esac\n"                                 \
    "[ ! -L \"$file\" ] || file=$(readlink -f \"$file\") || exec cat >\"$1\"\n"                    \
    "[ -w \"${file%/*}/\" ] || exec cat >\"$1\"\n"                                                 \
    "spare=${file%/*}/.cordon-$$\n"                                                                \
    "if [ -e \"$file\" ]; then\n"                                                                  \
    "  [ -f \"$file\" ] && [ -O \"$file\" ] && [ -w \"$file\" ] || exec cat >\"$1\"\n"             \
    "  mode=$(stat -c %a \"$file\") || exit; umask 77\n"                                           \
    "fi\n"                                                                                         \
    "cat >\"$spare\" && { [ -z \"$mode\" ] || chmod \"$mode\" \"$spare\"; } &&\n"                  \
    "  mv -f \"$spare\" \"$file\" || { rm -f \"$spare\"; exit 1; }"

enum {
    /* The kernel's limit for one argument. */
    MAX_COMMAND_BYTES = 128 * 1024 - 1,
    DEFAULT_TIMEOUT_SECONDS = 300,
    MAX_TIMEOUT_SECONDS = 3600
};

/* All that these tools take. The catalog has refused what a tool does not. */
struct arguments {
    char sandbox[CHOSEN_NAME_SIZE];
    struct buf command, path, content;
    uint64_t timeout_seconds;
    int is_base64;
};

#define SANDBOX_MEMBER "sandbox", CHARS_AT(struct arguments, sandbox)
#define PATH_MEMBER "path", TEXT_AT(struct arguments, path, PATH_MAX), .is_required = true

struct process {
    struct operation operation;
    struct mcp_call *call;
    struct arguments given;
    struct machine machine;
    struct exec exec;
    struct buf words;
    struct clip output, errors;
};

#define NO_PROCESS(its_call)                                                                       \
    ((struct process){ .call = (its_call), .machine = NO_MACHINE, .exec = NO_EXEC })

static void process_free(struct process *process)
{
    buf_free(&process->given.command);
    buf_free(&process->given.path);
    buf_free(&process->given.content);
    exec_close(&process->exec);
    machine_end(&process->machine);
    buf_free(&process->words);
    clip_free(&process->output);
    clip_free(&process->errors);
}

#define auto_process auto_with(process_free)

static int open_machine(struct process *process, bool starts, struct tool_result *out)
{
    struct mcp_call *call = process->call;
    int rc = call->client.transport->open_machine(call, process->given.sandbox, starts,
                                                  &process->machine);
    if (rc < 0)
        return rc;
    if (rc > 0)
        out->notice = "This sandbox is new, and has no files from any earlier one.";
    return mcp_tick(call);
}

static void note_gap(struct process *process, const struct exec_event *event)
{
    if (event->missing_bytes > event->missing_stderr_bytes)
        clip_skip(&process->output, event->missing_bytes - event->missing_stderr_bytes);
    if (event->missing_stderr_bytes)
        clip_skip(&process->errors, event->missing_stderr_bytes);
}

/* Takes the next event, if that comes soon. Returns 1 once the command has ended. */
static int take_event(struct mcp_call *call, struct process *process)
{
    int rc = mcp_wait(call, process->exec.connection.fd);
    if (rc <= 0)
        return rc;

    struct exec_event event;
    rc = exec_next(&process->exec, &event, &call->err);
    if (rc < 0)
        return rc;

    if (event.type == EXEC_STDOUT)
        clip_add(&process->output, event.bytes);
    else if (event.type == EXEC_STDERR)
        clip_add(&process->errors, event.bytes);
    else if (event.type == EXEC_GAP)
        note_gap(process, &event);
    return event.type == EXEC_END;
}

static void add_stream(struct buf *text, const char *name, const struct clip *clip)
{
    if (!clip->total_bytes)
        return;
    buf_printf(text, "%s%s:\n", text->len && text->data[text->len - 1] != '\n' ? "\n" : "", name);
    clip_show(clip, text);
}

/* `reason` is NULL unless the sandbox has ended under the command. */
static void show(const struct process *process, const char *reason, struct tool_result *out)
{
    const struct exec *exec = &process->exec;
    int code = reason ? exec->connection.failure : ending_exit_code(exec->ending, exec->value);
    auto_buf struct buf text = { 0 };
    buf_printf(&text, "exit code %d", code);
    if (reason)
        buf_printf(&text, " (%s)", reason);
    else if (exec->ending == ENDING_TIMED_OUT)
        buf_add_str(&text, " (killed: it outlived its timeout)");
    else if (exec->ending == ENDING_OUT_OF_MEMORY)
        buf_add_str(&text, " (killed: out of memory)");
    buf_add_char(&text, '\n');

    if (!clip_show_image(&process->output, out))
        add_stream(&text, "stdout", &process->output);
    add_stream(&text, "stderr", &process->errors);
    result_add_buf(out, &text);
    out->is_error = code != 0;
}

static int step(struct mcp_call *call, struct operation *operation, bool is_first,
                struct tool_result *out)
{
    struct process *process = (struct process *)operation;
    uint64_t until_us = monotonic_us() + MCP_LOOK_EVERY_MS * UINT64_C(1000);
    int rc;
    do
        rc = take_event(call, process);
    while (rc == 0 && monotonic_us() < until_us);

    bool has_output = process->output.total_bytes || process->errors.total_bytes;
    bool is_cut_off = rc == ERR_GUEST_FAILED && has_output;
    if (rc <= 0 && !is_cut_off)
        return rc;
    show(process, is_cut_off ? call->err.message : NULL, out);
    return 1;
}

static int follow(struct process *process, bool is_poll, struct tool_result *out)
{
    struct operation *operation = &process->operation;
    *operation = (struct operation){ .machine = process->machine.id, .step = step };
    snprintf(operation->handle, sizeof(operation->handle), HANDLE_PREFIX "%s_%" PRIu32 "_%s",
             process->machine.id, process->exec.id, process->given.sandbox);
    return operation_follow(process->call, operation, is_poll, out);
}

static int prepare_shell(struct process *process, const char *script, const struct buf *operand,
                         struct start *out)
{
    const char *const words[] = { "/bin/sh", "-c", script, "sh", buf_span(operand).data };
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        strings_add(&process->words, words[i]);
    out->arguments = buf_span(&process->words);
    return process->words.failed ? fail_memory(&process->call->err) : 0;
}

int tool_exec(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    static const struct member members[] = {
        { "command", TEXT_AT(struct arguments, command, MAX_COMMAND_BYTES), .is_required = true },
        { "timeout_seconds", NUMBER_AT(struct arguments, timeout_seconds, 1, MAX_TIMEOUT_SECONDS) },
        { SANDBOX_MEMBER },
        { 0 },
    };
    auto_process struct process process = NO_PROCESS(call);
    process.given.timeout_seconds = DEFAULT_TIMEOUT_SECONDS;
    int rc = members_read(arguments, members, &process.given, &call->err);
    if (rc < 0)
        return rc;

    struct exec_spec spec = { .timeout_ms = process.given.timeout_seconds * 1000,
                              .flags = START_SURVIVES };
    rc = prepare_shell(&process, SHELL_SCRIPT, &process.given.command, &spec.start);
    if (rc < 0)
        return rc;

    rc = open_machine(&process, true, out);
    if (rc < 0)
        return rc;

    /* It waits whatever the client does meanwhile, since only its id can end the command. */
    rc = commands_start(call->client.service, call->client.caller, &process.machine, spec,
                        &process.exec, &call->err);
    if (rc < 0)
        return rc;

    struct error ignored;
    rc = follow(&process, false, out);
    if (rc < 0)
        commands_signal(call->client.caller, &process.machine, process.exec.id, SIGKILL, &ignored);
    return rc;
}

int exec_resume(struct mcp_call *call, const char *handle, bool is_poll, struct tool_result *out)
{
    auto_process struct process process = NO_PROCESS(call);
    struct span rest = span_of(handle), prefix, machine, digits;
    uint64_t id;
    if (!call->client.has_sandboxes || !span_starts(rest, HANDLE_PREFIX) ||
        !span_cut(&rest, '_', &prefix) || !span_cut(&rest, '_', &machine) ||
        !span_cut(&rest, '_', &digits) || !span_to_number(digits, UINT32_MAX, &id) ||
        rest.len >= sizeof(process.given.sandbox))
        return fail(&call->err, ERR_INVALID, "that is no handle from run_script or exec");

    COPY_SPAN(process.given.sandbox, rest);
    int rc = open_machine(&process, false, out);
    if (rc == ERR_NOT_RUNNING || (rc == 0 && !span_is(machine, process.machine.id)))
        return fail(&call->err, ERR_NOT_RUNNING, "the sandbox of that command has ended");
    if (rc < 0)
        return rc;

    rc = commands_attach(call->client.caller, &process.machine, (uint32_t)id, true, &process.exec,
                         &call->err);
    if (rc < 0)
        return rc;
    return follow(&process, is_poll, out);
}

static int keep_output(void *data, struct span bytes, struct error *err)
{
    struct process *process = data;
    clip_add(&process->output, bytes);
    return 0;
}

static int await_guest(void *data, int fd)
{
    return mcp_await(((struct process *)data)->call, fd);
}

static int transfer(struct process *process, struct file_request *request)
{
    struct mcp_call *call = process->call;
    request->transfer = (struct transfer){ .input.bytes = buf_span(&process->given.content),
                                           .write = keep_output,
                                           .wait = await_guest,
                                           .data = process,
                                           .timeout_ms = MCP_PATIENCE_MS };
    return commands_transfer(call->client.service, call->client.caller, &process->machine, request,
                             &call->err);
}

int tool_read_file(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    static const struct member members[] = { { PATH_MEMBER }, { SANDBOX_MEMBER }, { 0 } };
    auto_process struct process process = NO_PROCESS(call);
    int rc = members_read(arguments, members, &process.given, &call->err);
    if (rc < 0)
        return rc;

    rc = open_machine(&process, true, out);
    if (rc < 0)
        return rc;

    rc = transfer(&process, &(struct file_request){ FILE_READ, buf_span(&process.given.path) });
    if (rc < 0 || clip_show_image(&process.output, out))
        return rc;

    auto_buf struct buf text = { 0 };
    clip_show(&process.output, &text);
    if (!text_is_plain(buf_span(&text)))
        return fail(&call->err, ERR_INVALID,
                    "it has %" PRIu64 " bytes that are not text in UTF-8: "
                    "read it with exec, through base64 or iconv",
                    process.output.total_bytes);
    result_add_buf(out, &text);
    return 0;
}

static int read_write_arguments(const struct field *arguments, struct arguments *out,
                                struct error *err)
{
    static const struct member members[] = {
        { PATH_MEMBER },
        { "content", TEXT_AT(struct arguments, content, MAX_MCP_BYTES), .is_required = true },
        { "encoding", CHOICE_AT(struct arguments, is_base64, 0, "utf-8 base64") },
        { SANDBOX_MEMBER },
        { 0 },
    };
    int rc = members_read(arguments, members, out, err);
    if (rc < 0 || !out->is_base64)
        return rc;

    auto_buf struct buf text = out->content;
    out->content = (struct buf){ 0 };
    if (!base64_decode(&out->content, buf_span(&text), BASE64_PADDED))
        return fail(err, ERR_INVALID, "content is not base64, padded and on one line");
    return 0;
}

int tool_write_file(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    auto_process struct process process = NO_PROCESS(call);
    int rc = read_write_arguments(arguments, &process.given, &call->err);
    if (rc < 0)
        return rc;

    struct start start = { 0 };
    rc = prepare_shell(&process, WRITE_SCRIPT, &process.given.path, &start);
    if (rc < 0)
        return rc;

    rc = open_machine(&process, true, out);
    if (rc < 0)
        return rc;

    struct file_request request = { FILE_WRITE_BY_COMMAND, buf_span(&process.given.path),
                                    .command = &start };
    rc = transfer(&process, &request);
    if (rc < 0)
        return rc;

    auto_buf struct buf text = { 0 };
    buf_printf(&text, "wrote %zu bytes", process.given.content.len);
    result_add_buf(out, &text);
    return 0;
}
