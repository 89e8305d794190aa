#include "tools/json_syntax.h"

#include "base/fields.h"
#include "base/json.h"
#include "base/text.h"
#include "tools/endpoint.h"

#include <jansson.h>

struct syntax_scan {
    struct reader in;
    unsigned rules;
    struct buf scratch;
    struct error *err;
};

static int check_value(struct syntax_scan *scan, unsigned depth);

static int check_string(struct syntax_scan *scan, bool may_have_nul, struct span *text)
{
    if (!json_read_string(&scan->in, &scan->scratch, text))
        return fail(scan->err, ERR_INVALID,
                    "a string is open, or has a bad escape, control character or byte");
    if (utf8_valid_len(*text) != text->len)
        return fail(scan->err, ERR_INVALID, "a string has a lone surrogate");
    if (!may_have_nul && memchr(text->data, '\0', text->len))
        return fail(scan->err, ERR_INVALID, "a setting cannot hold \\u0000");
    return 0;
}

/* `seen` is the set of its object's keys so far. */
static int check_key(struct syntax_scan *scan, json_t *seen)
{
    if (json_peek(&scan->in) != '"')
        return fail(scan->err, ERR_INVALID, "expected a key in double quotes");
    struct span key;
    int rc = check_string(scan, false, &key);
    if (rc < 0)
        return rc;

    if (scan->rules & SYNTAX_NO_REPEATS && json_object_getn(seen, key.data, key.len))
        return fail(scan->err, ERR_INVALID, "duplicate object key \"%.*s\"",
                    SPAN_ARGS(utf8_cut(key, 100)));
    if (json_object_setn_new_nocheck(seen, key.data, key.len, json_true()) < 0)
        return fail_memory(scan->err);
    return json_accept(&scan->in, ':') ? 0 : fail(scan->err, ERR_INVALID, "expected ':'");
}

static int check_container(struct syntax_scan *scan, char closing, unsigned depth)
{
    if (depth > MAX_SETTINGS_DEPTH)
        return fail(scan->err, ERR_INVALID, "it is nested more than %d deep", MAX_SETTINGS_DEPTH);
    if (json_accept(&scan->in, closing))
        return 0;

    json_auto_t *seen = json_object();
    do {
        int rc = closing == '}' ? check_key(scan, seen) : 0;
        if (rc == 0)
            rc = check_value(scan, depth);
        if (rc < 0)
            return rc;
    } while (json_accept(&scan->in, ','));
    if (!json_accept(&scan->in, closing))
        return fail(scan->err, ERR_INVALID, "expected ',' or '%c'", closing);
    return 0;
}

static int check_value(struct syntax_scan *scan, unsigned depth)
{
    struct reader *in = &scan->in;
    struct span text;
    if (json_accept(in, '{'))
        return check_container(scan, '}', depth + 1);
    if (json_accept(in, '['))
        return check_container(scan, ']', depth + 1);
    if (json_peek(in) == '"')
        return check_string(scan, !(scan->rules & SYNTAX_NO_NUL), &text);
    if (json_read_number(in, &text) || json_accept_word(in, "true") ||
        json_accept_word(in, "false") || json_accept_word(in, "null"))
        return 0;
    return fail(scan->err, ERR_INVALID, "expected a JSON value");
}

int json_check_syntax(struct span text, unsigned rules, size_t *offset, struct error *err)
{
    struct syntax_scan scan = { { text }, rules, .err = err };
    int rc = check_value(&scan, 0);
    if (rc == 0 && (json_peek(&scan.in) || scan.in.rest.len))
        rc = fail(err, ERR_INVALID, "more text after the value");
    if (scan.scratch.failed)
        rc = fail_memory(err);
    buf_free(&scan.scratch);
    *offset = text.len - scan.in.rest.len;
    return rc;
}

bool json_find_error_message(struct span text, unsigned rules, struct buf *message)
{
    if (json_check_syntax(text, rules, &(size_t){ 0 }, &(struct error){ 0 }) < 0)
        return false;
    struct field error = field_of(&(struct field){ text }, "error");
    return field_bytes(MEMBER(&error, "message"), message) && !message->failed;
}
