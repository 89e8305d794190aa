#include "tools/command_ending.h"

#include "base/text.h"
#include "base/value_check.h"
#include "base/value_tags.h"
#include "tools/tools.h"

#include <errno.h>
#include <jansson.h>
#include <sys/wait.h>
#include <sysexits.h>

enum {
    SHOWN_OUTPUT_BYTES = 2048,
    /*
     * From here up, an exit status comes from a wrapper that only watched the real work: 124 from
     * timeout(1), 126 and 127 for a step that could not run, 128 and more for a signal, and 255 for
     * a connection that ssh lost.
     */
    FIRST_WRAPPER_STATUS = 124
};

/* Negative unless it exited by itself. */
static int exit_status(const struct command_ending *ending)
{
    const struct tree_report *report = &ending->report;
    bool has_status = report->has_exited && !report->start_errno && WIFEXITED(report->wait_status);
    return has_status ? WEXITSTATUS(report->wait_status) : -1;
}

static bool overflows(const struct command_ending *ending, cordon_call *call)
{
    return ending->output->len > cordon_call_info(call)->max_output_bytes;
}

static struct span printed(const struct command_ending *ending)
{
    return text_trim_end(text_skip_bom(buf_span(ending->output)));
}

bool command_ending_is_result(const struct command_ending *ending, cordon_call *call)
{
    if (exit_status(ending) != 0 || overflows(ending, call) || ending->output->failed)
        return false;
    struct error ignored;
    struct span json = printed(ending);
    return !json.len || value_check(json, VALUE_MAX_DEPTH, &ignored) == 0;
}

static void add_exit_reason(struct buf *out, const struct tree_report *report,
                            const struct tool *tool)
{
    int code = report->start_errno;
    if (code)
        buf_printf(out, "cannot run %s: %s%s", tool->program, strerrordesc_np(code),
                   code == ENOENT || code == ENOEXEC ? " (check its #! line, and its line endings)"
                                                     : "");
    else if (!report->has_exited)
        buf_add_str(out, "the process that watched the command was killed");
    else if (WIFSIGNALED(report->wait_status))
        buf_printf(out, "the command was killed by signal %d", WTERMSIG(report->wait_status));
    else if (!tool->endpoint)
        buf_printf(out, "the command exited with status %d", WEXITSTATUS(report->wait_status));
}

static void add_words(struct buf *out, struct span words)
{
    buf_add_str(out, out->len && words.len ? ": " : "");
    text_add_clean(out, words);
}

static bool says_it_failed(const struct tool *tool, int status, bool has_message)
{
    if (tool->endpoint)
        return status == HTTP_EXIT_FAILED;
    return status > 0 && (status < FIRST_WRAPPER_STATUS || has_message);
}

static void answer_without_result(const struct command_ending *ending, cordon_call *call)
{
    const struct tool *tool = cordon_call_info(call)->function_data;
    struct span output = printed(ending);
    json_auto_t *json =
        json_loadb(output.data, output.len, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, NULL);
    const char *message =
        json_string_value(json_object_get(json_object_get(json, "error"), "message"));

    auto_buf struct buf cause = { 0 };
    add_exit_reason(&cause, &ending->report, tool);
    add_words(&cause, text_trim_end(ending->errors));
    add_words(&cause, message ? span_of(message) : utf8_cut(output, SHOWN_OUTPUT_BYTES));

    int status = exit_status(ending);
    struct cordon_failure failure = {
        .cause = cause.data,
        .public_message = message,
        .never_started =
            ending->report.start_errno || (tool->endpoint && status == HTTP_EXIT_NEVER_STARTED),
    };
    if (failure.never_started || says_it_failed(tool, status, message))
        cordon_call_fail(call, &failure);
    else
        cordon_call_lost(call, cause.data);
}

/* The library takes a result that is too large, or is not JSON, for an unknown outcome. */
void command_ending_answer(const struct command_ending *ending, cordon_call *call)
{
    struct span output = printed(ending);
    const char *json = output.len ? output.data : NULL;
    if (ending->output->failed)
        cordon_call_lost(call, "there was no memory for the command's output");
    else if (overflows(ending, call))
        cordon_call_return(call, ending->output->data, ending->output->len);
    else if (exit_status(ending) == 0)
        cordon_call_return(call, json, output.len);
    else if (exit_status(ending) == EX_TEMPFAIL)
        cordon_call_interrupt(call, json, output.len);
    else
        answer_without_result(ending, call);
}

void command_ending_lose(const struct command_ending *ending, cordon_call *call, const char *why)
{
    auto_buf struct buf cause = { 0 };
    buf_add_str(&cause, why);
    add_words(&cause, text_trim_end(ending->errors));
    cordon_call_lost(call, cause.failed ? why : cause.data);
}
