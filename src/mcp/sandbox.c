/* exec, read_file and write_file. Paths are the guest's to read, and bytes only pass through. */
#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "mcp/tools.h"
#include "sandbox/session.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>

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

struct process {
    struct job job;
    char sandbox[SANDBOX_NAME_SIZE];
    struct machine machine;
    struct exchange exchange;
    uint32_t id;
    struct clip output, errors;
    uint8_t ending, value;
};

#define NO_PROCESS ((struct process){ .machine = NO_MACHINE, .exchange = NO_EXCHANGE })

static void process_free(struct process *it)
{
    exchange_close(&it->exchange);
    machine_forget(&it->machine);
    clip_free(&it->output);
    clip_free(&it->errors);
}

#define auto_process auto_with(process_free)

static int open_machine(struct mcp_call *call, const struct field *arguments, const char *action,
                        struct process *it, struct tool_result *out)
{
    int rc = field_copy(MEMBER(arguments, "sandbox"), it->sandbox, sizeof(it->sandbox), &call->err)
                 ?: call->client.host->open_machine(call, it->sandbox, action, &it->machine);
    if (rc > 0)
        out->notice = "This sandbox is new, and has no files from any earlier one.";
    return MIN(rc, 0);
}

static void note_cut(struct process *it, struct reader in)
{
    uint64_t all_bytes = 0, stderr_bytes = 0;
    read_u64(&in, &all_bytes);
    read_u64(&in, &stderr_bytes);
    if (all_bytes > stderr_bytes)
        clip_skip(&it->output, all_bytes - stderr_bytes);
    if (stderr_bytes)
        clip_skip(&it->errors, stderr_bytes);
}

/* Takes the next answer, if that comes soon. Returns 1 once the process has ended. */
static int take_answer(struct mcp_call *call, struct process *it)
{
    const struct message *answer = &it->exchange.answer;
    int rc = mcp_wait(call, it->exchange.fd);
    if (rc <= 0 || (rc = exchange_next(&it->exchange, NEVER, &call->err)) < 0)
        return rc;
    struct reader in = { answer->body };
    if (answer->type == ANSWER_STARTED)
        read_u32(&in, &it->id);
    if (answer->type == ANSWER_STDOUT || answer->type == ANSWER_STDERR)
        clip_add(answer->type == ANSWER_STDOUT ? &it->output : &it->errors, answer->body);
    if (answer->type == ANSWER_CUT)
        note_cut(it, in);
    return answer->type == ANSWER_EXIT && read_u8(&in, &it->ending) && read_u8(&in, &it->value);
}

static void add_stream(struct buf *text, const char *name, const struct clip *clip)
{
    if (!clip->total_bytes)
        return;
    buf_printf(text, "%s%s:\n", text->len && text->data[text->len - 1] != '\n' ? "\n" : "", name);
    clip_show(clip, text);
}

static int step(struct mcp_call *call, struct job *job, bool is_first, struct tool_result *out)
{
    struct process *it = (struct process *)job;
    uint64_t until_us = monotonic_us() + MCP_LOOK_EVERY_MS * UINT64_C(1000);
    int rc;
    while ((rc = take_answer(call, it)) == 0 && monotonic_us() < until_us)
        ;
    /* The supervisor's words, when the sandbox has ended under the command. */
    bool is_cut_off = rc == -EREMOTE && (it->output.total_bytes || it->errors.total_bytes);
    if (rc <= 0 && !is_cut_off)
        return rc;

    auto_buf struct buf text = { 0 };
    int code = is_cut_off ? it->exchange.failure : ending_exit_code(it->ending, it->value);
    buf_printf(&text, "exit code %d", code);
    if (is_cut_off)
        buf_printf(&text, " (%s)", call->err.message);
    else if (it->ending == ENDING_TIMED_OUT)
        buf_add_str(&text, " (killed: it outlived its timeout)");
    else if (it->ending == ENDING_OUT_OF_MEMORY)
        buf_add_str(&text, " (killed: out of memory)");
    buf_add_char(&text, '\n');
    if (!clip_show_image(&it->output, out))
        add_stream(&text, "stdout", &it->output);
    add_stream(&text, "stderr", &it->errors);
    result_add_buf(out, &text);
    out->is_error = code != 0;
    return 1;
}

static int follow(struct mcp_call *call, struct process *it, bool is_poll, struct tool_result *out)
{
    it->job = (struct job){ .machine = it->machine.id, .step = step };
    snprintf(it->job.handle, sizeof(it->job.handle), HANDLE_PREFIX "%s_%" PRIu32 "_%s",
             it->machine.id, it->id, it->sandbox);
    return job_follow(call, &it->job, is_poll, out);
}

static int start_shell(struct mcp_call *call, struct process *it, const char *script,
                       const struct buf *operand, uint8_t flags, uint64_t timeout_ms)
{
    auto_buf struct buf words = { .failed = operand->failed };
    buf_printf(&words, "/bin/sh%c-c%c%s%csh%c", '\0', '\0', script, '\0', '\0');
    strings_add(&words, buf_span(operand).data);
    return words.failed ? fail(&call->err, -ENOMEM, "out of memory")
                        : session_open(&it->exchange, &it->machine,
                                       &(struct start){ .arguments = buf_span(&words) }, flags,
                                       timeout_ms, &call->err);
}

static int read_text(struct mcp_call *call, const struct field *field, size_t max_bytes,
                     struct buf *out)
{
    return field_require(field, &call->err) ?: field_text(field, max_bytes, out, &call->err);
}

int tool_exec(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    auto_process struct process it = NO_PROCESS;
    auto_buf struct buf command = { 0 };
    uint64_t seconds = DEFAULT_TIMEOUT_SECONDS;
    int rc = read_text(call, MEMBER(arguments, "command"), MAX_COMMAND_BYTES, &command)
                 ?: field_number(MEMBER(arguments, "timeout_seconds"), 1, MAX_TIMEOUT_SECONDS, &seconds, &call->err)
                 ?: open_machine(call, arguments, "command.start", &it, out) ?: mcp_tick(call)
                 ?: start_shell(call, &it, SHELL_SCRIPT, &command, START_SURVIVES, seconds * 1000);
    if (rc < 0)
        return rc;
    message_send(it.exchange.fd, ASK_END, span_of(""));
    /* Whatever the client does meanwhile, since only its id can end it. */
    while (rc == 0 && it.exchange.answer.type != ANSWER_STARTED)
        rc = exchange_next(&it.exchange, NEVER, &call->err);
    if (rc == 0 && read_u32(&(struct reader){ it.exchange.answer.body }, &it.id) &&
        (rc = follow(call, &it, false, out)) < 0)
        machine_signal(&it.machine, it.id, SIGKILL, &(struct error){ 0 });
    return rc;
}

int exec_resume(struct mcp_call *call, const char *handle, bool is_poll, struct tool_result *out)
{
    auto_process struct process it = NO_PROCESS;
    auto_buf struct buf body = { 0 };
    struct span rest = span_of(handle), prefix, machine, digits;
    uint64_t id;
    if (!call->client.has_sandboxes || !span_starts(rest, HANDLE_PREFIX) ||
        !span_cut(&rest, '_', &prefix) || !span_cut(&rest, '_', &machine) ||
        !span_cut(&rest, '_', &digits) || !span_to_number(digits, UINT32_MAX, &id) ||
        rest.len >= sizeof(it.sandbox))
        return fail(&call->err, -EINVAL, "that is no handle from run_script or exec");
    memcpy(it.sandbox, rest.data, rest.len);
    int rc = call->client.host->open_machine(call, it.sandbox, NULL, &it.machine);
    if (rc == -ESRCH || (rc == 0 && !span_is(machine, it.machine.id)))
        return fail(&call->err, -ESRCH, "the sandbox of that command has ended");
    buf_add_u32(&body, it.id = (uint32_t)id);
    buf_add_u8(&body, true);
    return rc ?: exchange_open(&it.exchange, &it.machine, ASK_ATTACH, &body, &call->err) ?: follow(call, &it, is_poll, out);
}

static int finish_task(struct mcp_call *call, struct process *it)
{
    int rc = 0;
    message_send(it->exchange.fd, ASK_END, span_of(""));
    while (rc == 0)
        rc = take_answer(call, it);
    if (rc < 0 || !ending_exit_code(it->ending, it->value))
        return MIN(rc, 0);
    struct span words = text_trim(utf8_cut(buf_span(&it->errors.head), MAX_REASON_BYTES));
    return fail(&call->err, -EIO, "%.*s",
                SPAN_ARGS(it->ending == ENDING_TIMED_OUT ? span_of("it took too long") : words));
}

int tool_read_file(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    auto_process struct process it = NO_PROCESS;
    auto_buf struct buf path = { 0 };
    auto_buf struct buf text = { 0 };
    int rc = read_text(call, MEMBER(arguments, "path"), PATH_MAX, &path);
    struct start start = { TASK_READ_FILE, .arguments = { buf_span(&path).data, path.len + 1 } };
    rc = rc ?: open_machine(call, arguments, "files.read", &it, out)
            ?: session_open(&it.exchange, &it.machine, &start, 0, MCP_PATIENCE_MS, &call->err) ?: finish_task(call, &it);
    if (rc < 0 || clip_show_image(&it.output, out))
        return rc;
    clip_show(&it.output, &text);
    if (!text_is_plain(buf_span(&text)))
        return fail(&call->err, -EINVAL,
                    "it has %" PRIu64 " bytes that are not text in UTF-8: "
                    "read it with exec, through base64 or iconv",
                    it.output.total_bytes);
    result_add_buf(out, &text);
    return 0;
}

static int read_content(struct mcp_call *call, const struct field *arguments, struct buf *out)
{
    auto_buf struct buf text = { 0 };
    struct field encoding = field_of(arguments, "encoding");
    bool is_base64 = span_is(encoding.json, "\"base64\"");
    if (field_is_set(&encoding) && !is_base64 && !span_is(encoding.json, "\"utf-8\""))
        return field_refuse(&encoding, &call->err, "must be \"utf-8\" or \"base64\"");
    int rc = read_text(call, MEMBER(arguments, "content"), MAX_MCP_BYTES, is_base64 ? &text : out);
    return rc == 0 && is_base64 && !base64_decode(out, buf_span(&text), BASE64_PADDED)
               ? fail(&call->err, -EINVAL, "content is not base64, padded and on one line")
               : rc;
}

int tool_write_file(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    auto_process struct process it = NO_PROCESS;
    auto_buf struct buf path = { 0 };
    auto_buf struct buf content = { 0 };
    int rc = read_text(call, MEMBER(arguments, "path"), PATH_MAX, &path) ?: read_content(call, arguments, &content)
                 ?: open_machine(call, arguments, "files.write", &it, out)
                 ?: start_shell(call, &it, WRITE_SCRIPT, &path, 0, MCP_PATIENCE_MS);
    /* If a piece cannot be sent, the answer says why. */
    for (struct span rest = buf_span(&content), piece; rc == 0 && rest.len;
         rest = span_skip(rest, piece.len)) {
        piece = (struct span){ rest.data, MIN(rest.len, (size_t)MAX_INPUT_BYTES) };
        if (message_send(it.exchange.fd, ASK_INPUT, piece) < 0)
            break;
    }
    if (rc < 0 || (rc = finish_task(call, &it)) < 0)
        return rc;
    error_format(&call->err, 0, "wrote %zu bytes", content.len);
    result_add_text(out, span_of(call->err.message));
    return 0;
}
