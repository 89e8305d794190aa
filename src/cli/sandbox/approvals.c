/* `cordon approvals`. */
#include "cli/sandbox/approvals.h"

#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/sandbox/options.h"
#include "script/value_check.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    /* Lines are broken here, so that none wraps to the margin, where it could pass for ours. */
    LINE_CHARACTERS = 72,
    MAX_VALUE_DEPTH = 1000
};

/* "|" starts a line of the text's own, and ":" goes on with one. */
static void add_quoted(struct buf *out, struct span text)
{
    bool is_new = true;
    for (size_t column = 0; text.len;) {
        struct span rest = text;
        uint32_t point;
        bool is_valid = utf8_next(&rest, &point) && !is_surrogate(point);
        size_t len = is_valid ? text.len - rest.len : 1;
        if (!column)
            buf_add_str(out, is_new ? "  | " : "  : ");
        size_t start = out->len;
        if (!is_valid)
            buf_printf(out, "\\x%02x", (uint8_t)text.data[0]);
        else if (point != '\n')
            text_add_visible(out, (struct span){ text.data, len }, false);
        text = span_skip(text, len);
        column += out->len - start;
        is_new = is_valid && point == '\n';
        if (is_new || column >= LINE_CHARACTERS || !text.len) {
            buf_add_char(out, '\n');
            column = 0;
        }
    }
}

static void add_title(struct buf *out, const struct approval *approval)
{
    auto_buf struct buf text = { 0 };
    uint64_t now_ms = wall_ms();
    buf_printf(&text, "%.*s, from %s%.*s%.*s%s%.*s: %.*s", SPAN_ARGS(approval->id),
               approval->run.len       ? ""
               : approval->sandbox.len ? "sandbox "
                                       : "cordon exec",
               SPAN_ARGS(approval->sandbox), SPAN_ARGS(approval->run),
               approval->tenant.len ? " of " : "", SPAN_ARGS(approval->tenant),
               SPAN_ARGS(approval->state));
    if (span_is(approval->state, "pending") && approval->expires_ms > now_ms)
        buf_printf(&text, " for another %" PRIu64 " s", (approval->expires_ms - now_ms) / 1000);
    if (approval->decided_by.len)
        buf_printf(&text, " by %.*s%s%.*s", SPAN_ARGS(approval->decided_by),
                   approval->note.len ? ": " : "", SPAN_ARGS(approval->note));
    text_add_visible(out, buf_span(&text), false);
    buf_add_char(out, '\n');
    out->failed |= text.failed;
}

static void add_request(struct buf *out, const struct approval *approval)
{
    auto_buf struct buf text = { 0 };
    buf_add_span(&text, approval->action);
    buf_add_char(&text, ' ');
    buf_add_span(&text, approval->url);
    buf_add_char(&text, '\n');
    buf_add_span(&text, approval->headers);
    add_quoted(out, buf_span(&text));
    if (approval->body.len)
        buf_printf(out, "  with a body of %zu bytes:\n", approval->body.len);
    else
        buf_add_str(out, "  with no body\n");
    add_quoted(out, approval->body);
    out->failed |= text.failed;
}

static void add_call(struct buf *out, const struct approval *approval)
{
    auto_buf struct buf text = { 0 };
    buf_printf(&text, "%.*s %.*s", SPAN_ARGS(approval->action), SPAN_ARGS(approval->arguments));
    add_quoted(out, buf_span(&text));
    if (span_is(approval->reason, "unknown-outcome"))
        buf_add_str(out, "  was cut off, and may have had its effect: approving makes it again\n");
    if (approval->payload.len)
        buf_add_str(out, "  where the tool asks:\n");
    add_quoted(out, approval->payload);
    out->failed |= text.failed;
}

void approval_describe(const struct approval *approval, struct buf *out)
{
    add_title(out, approval);
    (approval->run.len ? add_call : add_request)(out, approval);
}

struct printer {
    bool is_json, has_failed;
    size_t count;
};

/* One at a time, since each can have a megabyte. */
static bool print_one(const struct approval *approval, void *data)
{
    struct printer *printer = data;
    auto_buf struct buf json = { 0 };
    auto_buf struct buf text = { 0 };
    buf_add_str(&text, !printer->count++ ? "" : printer->is_json ? "," : "\n");
    if (printer->is_json)
        approval_add_json(&json, approval, false);
    else
        approval_describe(approval, &text);
    json_add_visible(&text, buf_span(&json));
    printer->has_failed = json.failed || text.failed;
    return !printer->has_failed && fputs(text.data, stdout) >= 0;
}

static int list(const struct places *places, struct options *options, struct error *err)
{
    struct printer printer = { options->json };
    fputs(options->json ? "{\"approvals\":[" : "", stdout);
    int rc =
        approvals_list(places->store,
                       &(struct approval_query){ options->tenant, .only_pending = !options->all,
                                                 .page.is_ascending = true },
                       print_one, &printer, err);
    if (rc < 0 || printer.has_failed)
        return rc ?: fail(err, -ENOMEM, "out of memory");
    fputs(options->json ? "]}\n" : "", stdout);
    return printer.count || options->json ? 0 : complain("nothing is waiting for approval", 0);
}

static int decide(const struct places *places, const struct options *options, bool approves,
                  struct error *err)
{
    struct decision decision = {
        options->operands.words[0], NULL, approves, user_name(), options->note,
        span_of(options->value)
    };
    if (options->value && value_check(decision.value, MAX_VALUE_DEPTH, err) < 0)
        return fail(err, -EINVAL, "--value is not valid JSON: %s", err->message);
    return approvals_decide(places->store, &decision, err);
}

static int approve(const struct places *places, struct options *options, struct error *err)
{
    return decide(places, options, true, err);
}

static int deny(const struct places *places, struct options *options, struct error *err)
{
    return decide(places, options, false, err);
}

static const struct flag value_flags[] = {
    { "--value", "JSON", "Answer a tool's question, or say what a lost call returned",
      OPTION(value) },
    { 0 },
};

static const struct flag list_flags[] = {
    { "--all", NULL, "Also those that have been decided, or have ended", OPTION(all) },
    { "--tenant", "NAME", "Only this tenant's", OPTION(tenant) },
    { 0 },
};

static const struct flag note_flags[] = {
    { "--note", "TEXT", "Record why. The program is told a denial's note", OPTION(note) },
    { 0 },
};

int command_approvals(char **words)
{
    static const struct action all[] = {
        { "ls",
          "Show each request or call that is waiting, whole",
          { "approvals ls", "[OPTION]...", { list_flags, json_flags } },
          list },
        { "approve",
          "Let one go ahead, exactly as it was shown",
          { "approvals approve", "ID [OPTION]...", { note_flags, value_flags }, 1, 1 },
          approve },
        { "deny",
          "Refuse one",
          { "approvals deny", "ID [OPTION]...", { note_flags }, 1, 1 },
          deny },
    };
    return actions_dispatch("approvals", (const struct action *[]){ all, all + 1, all + 2, NULL },
                            words);
}
