/* `cordon approvals`. */
#include "cli/sandbox/approvals.h"

#include "base/base64.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/sandbox/options.h"
#include "cli/sandbox/table.h"

#include <errno.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>

enum {
    /* Lines are broken here, so that none wraps to the margin, where it could pass for ours. */
    LINE_CHARACTERS = 72,
    MAX_NOTE_BYTES = 1000
};

static bool is_text(struct span bytes)
{
    return utf8_valid_len(bytes) == bytes.len && !memchr(bytes.data, '\0', bytes.len);
}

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

void approval_describe(const struct approval *approval, struct buf *out)
{
    auto_buf struct buf text = { 0 };
    uint64_t now_ms = wall_ms();
    buf_printf(&text, "%.*s, from %s%.*s: %.*s", SPAN_ARGS(approval->id),
               approval->sandbox.len ? "sandbox " : "cordon exec", SPAN_ARGS(approval->sandbox),
               SPAN_ARGS(approval->state));
    if (span_is(approval->state, "pending") && approval->expires_ms > now_ms)
        buf_printf(&text, " for another %" PRIu64 " s", (approval->expires_ms - now_ms) / 1000);
    if (approval->decided_by.len)
        buf_printf(&text, " by %.*s%s%.*s", SPAN_ARGS(approval->decided_by),
                   approval->note.len ? ": " : "", SPAN_ARGS(approval->note));
    text_add_visible(out, buf_span(&text), false);
    buf_add_char(out, '\n');

    buf_truncate(&text, 0);
    buf_add_span(&text, approval->method);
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

int approval_decide(const struct places *places, const char *id, bool approves, const char *note,
                    struct error *err)
{
    char number[32];
    const struct passwd *user = getpwuid(getuid());
    snprintf(number, sizeof(number), "user %u", getuid());
    if (span_of(note).len > MAX_NOTE_BYTES || !is_text(span_of(note)))
        return fail(err, -EINVAL, "a note is UTF-8 text of up to %d bytes", MAX_NOTE_BYTES);
    return approvals_decide(places->store, id, approves, user ? user->pw_name : number, note, err);
}

/* Bytes that are not text go under another key, so that what is shown is exact. */
static void add_bytes(struct table *table, const char *key, struct span bytes)
{
    auto_buf struct buf text = { 0 };
    char other_key[32];
    snprintf(other_key, sizeof(other_key), "%sBase64", key);
    if (is_text(bytes))
        buf_add_span(&text, bytes);
    else
        base64_encode(&text, bytes, BASE64_PADDED);
    table->cells.failed |= text.failed;
    table_text(table, NULL, is_text(bytes) ? key : other_key, buf_span(&text).data);
}

static void add_row(const struct approval *approval, void *data)
{
    struct table *table = data;
    table_row(table);
    add_bytes(table, "id", approval->id);
    table_text(table, NULL, "kind", "request");
    add_bytes(table, "state", approval->state);
    add_bytes(table, "sandbox", approval->sandbox);
    add_bytes(table, "method", approval->method);
    add_bytes(table, "url", approval->url);
    add_bytes(table, "headers", approval->headers);
    add_bytes(table, "body", approval->body);
    table_time(table, NULL, "createdAtMs", approval->created_ms);
    table_time(table, NULL, "expiresAtMs", approval->expires_ms);
    if (approval->decided_ms)
        table_time(table, NULL, "decidedAtMs", approval->decided_ms);
    add_bytes(table, "decidedBy", approval->decided_by);
    add_bytes(table, "note", approval->note);
}

static void add_description(const struct approval *approval, void *data)
{
    struct buf *text = data;
    if (text->len)
        buf_add_char(text, '\n');
    approval_describe(approval, text);
}

static int list(const struct places *places, struct options *options, struct error *err)
{
    if (options->json) {
        struct table table = table_new("approvals");
        int rc = approvals_list(places->store, !options->all, add_row, &table, err);
        if (rc < 0)
            buf_free(&table.cells);
        return rc ?: table_print(&table, "");
    }
    auto_buf struct buf text = { 0 };
    int rc = approvals_list(places->store, !options->all, add_description, &text, err);
    if (rc < 0 || text.failed)
        return rc ?: fail(err, -ENOMEM, "out of memory");
    fputs(buf_span(&text).data, stdout);
    return text.len ? 0 : complain("nothing is waiting for approval", 0);
}

static int approve(const struct places *places, struct options *options, struct error *err)
{
    return approval_decide(places, options->operands.words[0], true, options->note, err);
}

static int deny(const struct places *places, struct options *options, struct error *err)
{
    return approval_decide(places, options->operands.words[0], false, options->note, err);
}

static const struct flag list_flags[] = {
    { "--all", NULL, "Also those that have been decided, or have ended", OPTION(all) },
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
          "Show each request that is waiting, whole",
          { "approvals ls", "[OPTION]...", { list_flags, json_flags } },
          list },
        { "approve",
          "Send one, exactly as it was shown",
          { "approvals approve", "ID [OPTION]...", { note_flags }, 1, 1 },
          approve },
        { "deny",
          "Refuse one",
          { "approvals deny", "ID [OPTION]...", { note_flags }, 1, 1 },
          deny },
    };
    return actions_dispatch("approvals", (const struct action *[]){ all, all + 1, all + 2, NULL },
                            words);
}
