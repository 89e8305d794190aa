#include "tools/variables.h"

#include "base/text.h"
#include "tools/credentials.h"
#include "tools/url_credentials.h"

#include <ctype.h>
#include <errno.h>

#define INPUT_PREFIX "CORDON_INPUT_"

enum {
    MAX_EXPANDED_BYTES = 128 * 1024
};

static const char *find_in_environment(const struct variables *variables, const char *name)
{
    return getenv(name) ?: json_string_value(json_object_get(variables->env_file, name));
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

static const json_t *find_input(const json_t *inputs, const char *id)
{
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        if (span_is(span_of(json_string_value(json_object_get(input, "id"))), id))
            return input;
    }
    return NULL;
}

static int add_found(const struct variables *variables, const char *name, const char *value,
                     bool is_secret, struct buf *out, struct error *err)
{
    if (!value)
        return fail(err, -ENOENT, "needs the variable %.100s, which is not set", name);
    is_secret |= is_credential(span_of(name), span_of(value));
    if (is_secret && !credentials_add(variables->secrets, name, span_of(value)))
        return fail(err, -EILSEQ, "has a variable that is not UTF-8");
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
    const json_t *input = find_input(variables->inputs, id);
    const char *value = find_in_environment(variables, buf_span(&name).data);
    if (!value)
        value = json_string_value(json_object_get(input, "default"));
    bool is_password = json_is_true(json_object_get(input, "password"));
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

static int expand_string(const struct variables *variables, json_t *value, struct error *err)
{
    auto_buf struct buf text = { 0 };
    const char *rest = json_string_value(value);
    if (!rest)
        return 0;
    for (const char *start, *end; (start = strstr(rest, "${")) && (end = strchr(start, '}'));
         rest = end + 1) {
        buf_add(&text, rest, (size_t)(start - rest));
        start += strlen("${");
        auto_free char *reference = strndup(start, (size_t)(end - start));
        if (!reference)
            return fail(err, -ENOMEM, "does not fit in memory");
        int rc = add_variable(variables, reference, &text, err);
        if (rc < 0)
            return rc;
        if (text.len > MAX_EXPANDED_BYTES)
            return fail(err, -E2BIG, "is too long with its variables");
    }
    buf_add_str(&text, rest);
    if (text.failed || json_string_set(value, buf_span(&text).data) < 0)
        return fail(err, -EILSEQ, "has a variable that is not UTF-8");
    return 0;
}

int variables_expand(const struct variables *variables, json_t *value, struct error *err)
{
    int rc = expand_string(variables, value, err);
    for (size_t i = 0; rc == 0 && i < json_array_size(value); i++)
        rc = expand_string(variables, json_array_get(value, i), err);
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        if (rc == 0)
            rc = expand_string(variables, member, err);
    }
    return rc;
}
