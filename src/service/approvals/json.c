/*
 * An approval in the service's own JSON, which is the payload of its webhook. An API or a command
 * may show the same object.
 */
#include "base/json.h"
#include "base/base64.h"
#include "base/text.h"
#include "service/approvals/approvals.h"

#include <stdio.h>

/* Bytes that are not text go under another key, so that what is shown is exact. */
static void add_bytes(struct buf *out, const char *key, struct span bytes)
{
    char other_key[32];
    if (!bytes.len || text_is_plain(bytes)) {
        json_add_span_member(out, key, bytes);
        return;
    }
    snprintf(other_key, sizeof(other_key), "%sBase64", key);
    json_add_key(out, other_key);
    buf_add_char(out, '"');
    base64_encode(out, bytes, BASE64_PADDED);
    buf_add_char(out, '"');
}

/* Lines of "NAME: VALUE", and of "(NAME is set by the policy)". */
static void add_headers(struct buf *out, struct span lines)
{
    auto_buf struct buf injected = { 0 };
    if (!lines.len || !text_is_plain(lines)) {
        add_bytes(out, "headers", lines);
        return;
    }
    json_add_raw_member(out, "headers", span_of("["));
    buf_add_char(&injected, '[');
    for (struct span line, name; span_cut(&lines, '\n', &line);) {
        bool is_injected = span_starts(line, "(");
        struct buf *list = is_injected ? &injected : out;
        span_cut(&line, is_injected ? ' ' : ':', &name);
        json_add_separator(list);
        buf_add_str(list, is_injected ? "" : "[");
        json_add_string(list, span_skip(name, is_injected));
        if (is_injected)
            continue;
        buf_add_char(out, ',');
        json_add_string(out, text_trim(line));
        buf_add_char(out, ']');
    }
    buf_add_char(out, ']');
    buf_add_char(&injected, ']');
    json_add_raw_member(out, "injectedHeaders", buf_span(&injected));
    out->failed |= injected.failed;
}

static void add_call(struct buf *out, const struct approval *approval)
{
    json_add_span_member(out, "runId", approval->run);
    json_add_span_member(out, "reason", approval->reason);
    json_add_span_member(out, "hostFunctionName", approval->action);
    json_add_count_member(out, "call", approval->call);
    if (approval->line)
        json_add_count_member(out, "line", approval->line);
    json_add_raw_member(out, "arguments", approval->arguments);
    json_add_raw_member(out, "payload", approval->payload);
    json_add_raw_member(out, "value", approval->value);
}

void approval_add_json(struct buf *out, const struct approval *approval)
{
    buf_add_char(out, '{');
    json_add_span_member(out, "id", approval->id);
    json_add_span_member(out, "kind", approval->kind);
    json_add_span_member(out, "state", approval->state);
    json_add_span_member(out, "tenant", approval->tenant);
    if (approval->run.len) {
        add_call(out, approval);
    } else {
        add_bytes(out, "sandbox", approval->sandbox);
        add_bytes(out, "method", approval->action);
        add_bytes(out, "url", approval->url);
        add_headers(out, approval->headers);
        add_bytes(out, "body", approval->body);
    }
    json_add_count_member(out, "createdAtMs", approval->created_ms);
    json_add_count_member(out, "expiresAtMs", approval->expires_ms);
    if (approval->decided_ms)
        json_add_count_member(out, "decidedAtMs", approval->decided_ms);
    json_add_span_member(out, "decidedBy", approval->decided_by);
    json_add_span_member(out, "note", approval->note);
    buf_add_char(out, '}');
}
