#include "tools/variables.h"

#include "base/members.h"
#include "base/text.h"
#include "tools/credentials.h"

#include <ctype.h>
#include <errno.h>

#define INPUT_PREFIX "CORDON_INPUT_"

enum {
    MAX_EXPANDED_BYTES = 128 * 1024
};

static const char *find_in_environment(const struct variables *variables, const char *name)
{
    return getenv(name) ?: json_string_value(json_object_get(variables->environment, name));
}

static const char *find_predefined(const struct variables *variables, struct span name)
{
    if (text_among(name, "workspaceFolder workspaceRoot cwd"))
        return variables->workspace;
    if (span_is(name, "workspaceFolderBasename"))
        return basename(variables->workspace);
    if (text_among(name, "pathSeparator /"))
        return "/";
    return span_is(name, "userHome") ? getenv("HOME") : NULL;
}

struct editor_input {
    struct field id, fallback, password;
};

static struct editor_input find_input(const struct field *inputs, const char *id)
{
    static const struct member members[] = {
        { "id", FIELD_AT(struct editor_input, id), .takes_null = true },
        { "default", FIELD_AT(struct editor_input, fallback), .takes_null = true },
        { "password", FIELD_AT(struct editor_input, password), .takes_null = true },
        { 0 },
    };
    for (struct field rest = *inputs, item; field_next_item(&rest, &item);) {
        auto_buf struct buf text = { 0 };
        struct editor_input input = { 0 };
        members_read_known(&item, members, &input, &(struct error){ 0 });
        field_bytes(&input.id, &text);
        if (span_is(buf_span(&text), id))
            return input;
    }
    return (struct editor_input){ 0 };
}

static int add_found(const struct variables *variables, const char *name, const char *value,
                     bool is_secret, struct buf *out, struct error *err)
{
    if (!value)
        return fail(err, ERR_NOT_FOUND, "needs the variable %.100s, which is not set", name);
    is_secret |= is_credential(span_of(name), span_of(value));
    if (is_secret && !credentials_add(variables->secrets, name, span_of(value)))
        return fail(err, ERR_INVALID, "has a variable that is not UTF-8");
    if (!url_credentials_add(variables->secrets, name, value))
        return fail(err, -ENOMEM, "does not fit in memory");
    buf_add_str(out, value);
    return 0;
}

/* Nobody can be asked, so the answer comes from a variable, or is the input's default. */
static int add_input(const struct variables *variables, const char *id, struct buf *out,
                     struct error *err)
{
    auto_buf struct buf name = { 0 };
    buf_add_str(&name, INPUT_PREFIX);
    for (const char *c = id; *c; c++)
        buf_add_char(&name, isalnum((uint8_t)*c) ? (char)toupper(*c) : '_');
    auto_buf struct buf fallback = { 0 };
    struct editor_input input = find_input(variables->inputs, id);
    const char *value = find_in_environment(variables, buf_span(&name).data);
    if (!value && field_bytes(&input.fallback, &fallback))
        value = buf_span(&fallback).data;
    out->failed |= fallback.failed;
    bool is_password = span_is(input.password.json, "true");
    return add_found(variables, buf_span(&name).data, value, is_password, out, err);
}

/* `reference` is what stood between the braces. */
static int add_variable(const struct variables *variables, char *reference, struct buf *out,
                        struct error *err)
{
    if (span_starts(span_of(reference), "input:"))
        return add_input(variables, reference + strlen("input:"), out, err);
    const char *predefined = find_predefined(variables, span_of(reference));
    if (predefined) {
        buf_add_str(out, predefined);
        return 0;
    }
    char *name = span_starts(span_of(reference), "env:") ? reference + strlen("env:") : reference;
    char *fallback = strstr(name, ":-");
    if (fallback)
        *fallback = '\0';
    const char *value = find_in_environment(variables, name);
    if (fallback && !span_of(value).len) {
        buf_add_str(out, fallback + strlen(":-"));
        return 0;
    }
    return add_found(variables, name, value, false, out, err);
}

int variables_expand(const struct variables *variables, char **text, bool is_path,
                     struct error *err)
{
    auto_buf struct buf filled = { 0 };
    const char *rest = *text;
    if (is_path && span_starts(span_of(rest), "~/")) {
        int rc = add_variable(variables, (char[]){ "userHome" }, &filled, err);
        if (rc < 0)
            return rc;
        rest++;
    }
    for (const char *start, *end; (start = strstr(rest, "${")) && (end = strchr(start, '}'));
         rest = end + 1) {
        buf_add(&filled, rest, (size_t)(start - rest));
        start += strlen("${");
        auto_free char *reference = strndup(start, (size_t)(end - start));
        if (!reference)
            return fail(err, -ENOMEM, "does not fit in memory");
        int rc = add_variable(variables, reference, &filled, err);
        if (rc < 0)
            return rc;
        if (filled.len > MAX_EXPANDED_BYTES)
            return fail(err, ERR_TOO_LARGE, "is too long with its variables");
    }
    buf_add_str(&filled, rest);
    if (!text_is_plain(buf_span(&filled)))
        return fail(err, ERR_INVALID, "has a variable that is not UTF-8");

    free(*text);
    *text = span_copy(buf_span(&filled));
    return *text && !filled.failed ? 0 : fail(err, -ENOMEM, "does not fit in memory");
}
