/* An approval, for a person to read. */
#include "base/text.h"
#include "base/time.h"
#include "service/approvals/approvals.h"

#include <inttypes.h>

enum {
    /* Lines are broken here, so that none wraps to the margin, where it could pass for ours. */
    LINE_CHARACTERS = 72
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

/* The words before the name of its run or its sandbox. */
static const char *kind_of_source(const struct approval *approval)
{
    if (approval->run.len)
        return "";
    return approval->sandbox.len ? "sandbox " : "cordon exec";
}

static void add_title(struct buf *out, const struct approval *approval)
{
    auto_buf struct buf text = { 0 };
    uint64_t now_ms = wall_ms();
    buf_printf(&text, "%.*s, from %s%.*s%.*s%s%.*s: %.*s", SPAN_ARGS(approval->id),
               kind_of_source(approval), SPAN_ARGS(approval->sandbox), SPAN_ARGS(approval->run),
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
        buf_add_str(out, "  may already have had its effect: approving makes it again\n");
    if (approval->payload.len)
        buf_add_str(out, "  where the tool asks:\n");
    add_quoted(out, approval->payload);
    out->failed |= text.failed;
}

void approval_describe(const struct approval *approval, struct buf *out)
{
    add_title(out, approval);
    if (approval->run.len)
        add_call(out, approval);
    else
        add_request(out, approval);
}
