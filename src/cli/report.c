#include "cli/report.h"

#include "base/fields.h"
#include "base/json.h"
#include "base/text.h"
#include "base/value_tags.h"
#include "tools/arguments.h"

#include <stdio.h>

enum {
    MAX_SHOWN_TOKEN_BYTES = 100
};

static void say_call(const char *before, const struct cordon_call_info *call, const char *after)
{
    auto_buf struct buf arguments = { 0 };
    auto_buf struct buf shown = { 0 };
    json_add_visible(&arguments, call->arguments ? arguments_show(call, &shown) : span_of("[…]"));
    /* Never a call with part of its arguments: someone may be about to approve it. */
    if (arguments.failed)
        exit(complain("out of memory", EXIT_FAILED));
    say("%s%s(%.*s)%s\n", before, call->name, (int)arguments.len - 2, arguments.data + 1, after);
}

static const char *describe_decided(const struct cordon_call_info *call)
{
    switch (call->status) {
    case CORDON_CALL_FULFILLED:
        return ": it was made, and succeeded";
    case CORDON_CALL_REJECTED:
        return ": it was made, and failed";
    case CORDON_CALL_DENIED:
        return ": it was denied";
    case CORDON_CALL_CANCELLED:
        return ": the run ended before it finished";
    default:
        return ": it has not finished";
    }
}

void report_notices(const struct cordon_result *result)
{
    if (result->logs_truncated)
        say("cordon: console output was cut at its limit (maxConsoleOutputBytes)\n");
    for (size_t i = 0; i < result->already_resolved_count; i++) {
        const struct cordon_call_info *call = cordon_call_info(result->already_resolved[i]);
        say_call("cordon: already decided: ", call, describe_decided(call));
    }
    if (result->repeated && result->status != CORDON_INTERRUPTED)
        say("cordon: this run had already ended, so nothing was run again\n");

    for (size_t i = 0; i < result->call_count; i++) {
        const struct cordon_call_info *call = cordon_call_info(result->calls[i]);
        if (call->status == CORDON_CALL_CANCELLED)
            say_call("cordon: the run ended first, and cancelled ", call,
                     call->started ? ", which may have had its effect" : ", which was never made");
        else if (call->error_cause && !call->replayed && !call->specifier &&
                 !span_is(span_of(result->error_cause), call->error_cause))
            say("cordon: %s failed: %s\n", call->name, call->error_cause);
    }
}

/* It can quote a tool's output, which must not pass for lines of ours. */
static void say_cause(const char *payload)
{
    struct field whole = { span_of(payload) };
    auto_buf struct buf cause = { 0 };
    auto_buf struct buf line = { 0 };
    field_text(MEMBER(&whole, "cause"), SIZE_MAX, &cause, &(struct error){ 0 });
    text_add_visible(&line, buf_span(&cause), false);
    if (line.len)
        say("    Cause: %s\n", line.data);
}

static bool has_unknown_outcome(const struct cordon_result *result)
{
    for (size_t i = 0; i < result->interruption_count; i++) {
        const struct cordon_call_info *call = cordon_call_info(result->interruptions[i]);
        if (call->interruption_kind == CORDON_INTERRUPTION_UNKNOWN_OUTCOME)
            return true;
    }
    return false;
}

void report_interruption(cordon_call *waiting)
{
    const struct cordon_call_info *call = cordon_call_info(waiting);
    say_call("  ", call, "");
    say("    id %s: ", call->interruption_id);
    if (call->interruption_kind == CORDON_INTERRUPTION_APPROVAL) {
        say("needs approval\n");
    } else if (call->interruption_kind == CORDON_INTERRUPTION_UNKNOWN_OUTCOME) {
        say("was started, but its outcome is unknown.\n");
        say_cause(call->payload);
        say("    Check whether it had its effect (idempotency key %s).\n"
            "    Approving makes the call AGAIN. Resolving it gives the script its result "
            "instead.\n"
            "    Denying makes it fail, and further calls of it then need approval.\n",
            call->idempotency_key);
    } else {
        auto_buf struct buf payload = { 0 };
        json_add_visible(&payload, span_of(call->payload));
        say("the tool asks %s\n", buf_span(&payload).data);
    }
}

static void say_option(const char *name, const char *value)
{
    if (!value)
        return;
    bool quoted = !value[0] || value[strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789_-./"
                                                   "ABCDEFGHIJKLMNOPQRSTUVWXYZ")];
    auto_buf struct buf word = { 0 };
    for (; *value; value++)
        buf_add_span(&word, *value == '\'' ? span_of("'\\''") : (struct span){ value, 1 });
    say(quoted ? " %s '%s'" : " %s %s", name, buf_span(&word).data);
}

void report_how_to_resume(const char *token, const char *decision, const struct settings *settings)
{
    say("To continue:\n  cordon resume %s",
        strlen(token) > MAX_SHOWN_TOKEN_BYTES ? "TOKEN" : token);
    say_option("--tools", settings->tools);
    say_option("--modules", settings->modules);
    say_option("--audience", settings->audience);
    say_option("--context", settings->context);
    say("%s%s\n", settings->reusable_tokens ? " --reusable-tokens" : "", decision);
}

void report_outcome(const struct cordon_result *result, const struct settings *settings)
{
    if (result->status == CORDON_COMPLETED) {
        auto_buf struct buf value = { 0 };
        json_add_visible(&value, span_of(result->value));
        if (value.failed)
            exit(complain("out of memory", EXIT_FAILED));
        if (!span_is(buf_span(&value), VALUE_UNDEFINED))
            puts(value.data);
    } else if (result->status == CORDON_INTERRUPTED) {
        say("cordon: paused on %zu call%s\n", result->interruption_count,
            result->interruption_count == 1 ? "" : "s");
        for (size_t i = 0; i < result->interruption_count; i++)
            report_interruption(result->interruptions[i]);
        /* No line that is ready to paste may repeat an effect. */
        bool is_in_doubt = has_unknown_outcome(result);
        report_how_to_resume(result->continuation, is_in_doubt ? "" : " --approve all", settings);
        say("%s decide on each with --approve ID, --deny ID or --resolve ID=JSON.\n",
            is_in_doubt ? "and" : "or");
        puts(result->continuation);
    } else {
        say("cordon: %s: %s\n", result->error_code, result->error_stack ?: result->error_message);
        if (result->error_cause && strcmp(result->error_cause, result->error_message) != 0)
            say("Caused by: %s\n", result->error_cause);
        if (result->continuation && strcmp(result->error_code, "RUN_PROTOCOL_ERROR") != 0)
            report_how_to_resume(result->continuation, "", settings);
    }
}
