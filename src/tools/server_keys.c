/*
 * The keys of a server's entry: Cordon's own, and other clients' words for them. A mistake leaves
 * out that server. Keys that say who may call what are guards, and an odd value of one is read only
 * in a way that cannot offer more than its author meant.
 */
#include "base/text.h"
#include "tools/endpoint.h"
#include "tools/parser.h"

#include <errno.h>

/* They say how a client shows or debugs a server, or what it spares its own user. */
#define CLIENTS_KEYS "$schema dev gallery icon id name source title trust version watchPaths"

static bool is_string(const json_t *value)
{
    return json_is_string(value);
}

static bool is_boolean(const json_t *value)
{
    return json_is_boolean(value);
}

static bool is_false(const json_t *value)
{
    return json_is_false(value);
}

static bool is_object(const json_t *value)
{
    return json_is_object(value);
}

static bool is_list_of_strings(const json_t *list)
{
    bool is_valid = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        is_valid &= json_is_string(json_array_get(list, i));
    return is_valid;
}

static bool is_timeout(const json_t *value)
{
    return json_integer_value(value) >= 1 && json_integer_value(value) <= MAX_TOOL_TIMEOUT_SECONDS;
}

static bool is_environment(const json_t *value)
{
    const char *name;
    json_t *text;
    json_object_foreach((json_t *)value, name, text)
        if (!json_is_string(text) || !name[0] || strchr(name, '='))
            return false;
    return json_is_object(value);
}

static const struct setting {
    const char *key;
    bool (*is_valid)(const json_t *value);
    const char *wanted;
    bool is_guard;
} settings[] = {
    { "command", is_string, "a string" },
    { "args", is_list_of_strings, "a list of strings" },
    { "env", is_environment, "an object of strings" },
    { "envFile", is_string, "a string" },
    { "cwd", is_string, "a string" },
    { "url", is_string, "a string" },
    { "headers", is_object, "an object" },
    { "type", is_string, "a string" },
    { "description", is_string, "a string" },
    { "timeoutSeconds", is_timeout, "a whole number from 1 to 86400" },
    { "sandboxEnabled", is_false, "false, because Cordon runs a server outside any jail" },
    { "disabled", is_boolean, "true or false", true },
    { "enabled", is_boolean, "true or false", true },
    { "autoApprove", is_list_of_strings, "a list of names or patterns", true },
    { "includeTools", is_list_of_strings, "a list of names or patterns", true },
    { "excludeTools", is_list_of_strings, "a list of names or patterns", true },
    { "trustReadOnlyHints", is_boolean, "true or false", true },
    { "tenants", is_list_of_strings, "a list of names", true },
};

static const char *const synonyms[][2] = {
    { "alwaysAllow", "autoApprove" }, { "disabledTools", "excludeTools" },
    { "tools", "includeTools" },      { "httpUrl", "url" },
    { "serverUrl", "url" },           { "timeout", "timeoutSeconds" },
    { "transport", "type" },          { "transportType", "type" },
};

static const struct setting *find_setting(struct span key)
{
    for (size_t i = 0; i < ARRAY_LEN(synonyms); i++)
        if (span_is(key, synonyms[i][0]))
            key = span_of(synonyms[i][1]);
    for (size_t i = 0; i < ARRAY_LEN(settings); i++)
        if (span_is(key, settings[i].key))
            return &settings[i];
    return NULL;
}

/* The setting that an unknown key was meant to be, or NULL. */
static const struct setting *find_meant(const char *key)
{
    if (strcasestr(key, "tenant"))
        return find_setting(span_of("tenants"));
    if (strcasestr(key, "approv") || key_is_misspelling(key, "approval"))
        return find_setting(span_of("autoApprove"));
    for (size_t i = 0; i < ARRAY_LEN(settings); i++)
        if (key_is_misspelling(key, settings[i].key))
            return &settings[i];
    for (size_t i = 0; i < ARRAY_LEN(synonyms); i++)
        if (key_is_misspelling(key, synonyms[i][0]))
            return find_setting(span_of(synonyms[i][0]));
    return NULL;
}

static void translate_quoted_number(json_t *server, const char *key)
{
    uint64_t number;
    if (span_to_number(span_of(json_string_value(json_object_get(server, key))), INT32_MAX,
                       &number))
        json_object_set_new(server, key, json_integer((json_int_t)number));
}

/* Some clients count it in milliseconds. */
static void translate_timeout(json_t *server)
{
    double number = json_number_value(json_object_get(server, "timeout"));
    double seconds = number >= 1000 ? number / 1000 : number;
    if (seconds <= 0 || seconds > MAX_TOOL_TIMEOUT_SECONDS)
        return;
    json_int_t whole = (json_int_t)seconds;
    json_object_set_new(server, "timeout", json_integer(whole + ((double)whole < seconds)));
}

/* A number or a flag becomes the text that the file has for it, and null sets nothing. */
static void translate_environment(json_t *variables, struct field written)
{
    auto_buf struct buf name = { 0 };
    struct field text;
    while (field_next_member(&written, &name, &text)) {
        const char *key = buf_span(&name).data;
        const json_t *value = json_object_get(variables, key);
        if (json_is_null(value))
            json_object_del(variables, key);
        else if (json_is_number(value) || json_is_boolean(value))
            json_object_set_new(variables, key, json_stringn(text.json.data, text.json.len));
    }
}

/* One name in place of a list. Not for excludeTools, where a misread name would exclude nothing. */
static void translate_single_name(json_t *server, const char *key)
{
    json_t *name = json_object_get(server, key);
    const char *text = json_string_value(name);
    if (text && text[0] && !strpbrk(text, ", "))
        json_object_set_new(server, key, json_pack("[O]", name));
}

static void translate_quoted_flag(json_t *server, const char *key)
{
    struct span text = span_of(json_string_value(json_object_get(server, key)));
    if (span_is_caseless(text, "true") || span_is_caseless(text, "false"))
        json_object_set_new(server, key, json_boolean(span_is_caseless(text, "true")));
}

/* Clients differ in what `true` covers, so it spares no tool its approval. */
static void translate_approval_flag(const struct tools_parser *p, json_t *server,
                                    struct tools *tools)
{
    const char *key = p->keys[2];
    const json_t *flag = json_object_get(server, key);
    if (json_is_true(flag)) {
        parser_refuse(
            p,
            "\"%s\" of \"%s\" is not a list, so its tools need approval; [\"*\"] spares them all",
            key, p->keys[1]);
        tools_warn(tools, p->err->message);
    }
    if (json_is_boolean(flag))
        json_object_set_new(server, key, json_array());
}

static void translate_guard(const struct tools_parser *p, json_t *server, struct tools *tools)
{
    const char *key = p->keys[2];
    const struct setting *setting = find_setting(span_of(key));
    struct span meant = span_of(setting ? setting->key : "");
    if (text_among(meant, "autoApprove trustReadOnlyHints"))
        translate_quoted_flag(server, key);
    if (span_is(meant, "autoApprove"))
        translate_approval_flag(p, server, tools);
    if (text_among(meant, "autoApprove includeTools tenants"))
        translate_single_name(server, key);
}

static int check_key(const struct tools_parser *p, const json_t *value, struct tools *tools)
{
    const char *key = p->keys[2];
    const struct setting *setting = find_setting(span_of(key));
    /* A null is as good as no key, except where that would offer the tools to more callers. */
    bool may_be_null = setting && !text_among(span_of(setting->key), "tenants includeTools");
    if (setting && (setting->is_valid(value) || (may_be_null && json_is_null(value))))
        return 0;
    if (text_among(span_of(key), CLIENTS_KEYS))
        return 0;

    if (setting) {
        parser_refuse(p, "\"%s\" of \"%s\" must be %s", key, p->keys[1], setting->wanted);
    } else if ((setting = find_meant(key))) {
        parser_refuse(p, "unknown key \"%.100s\" in \"%s\"; did you mean \"%s\"?", key, p->keys[1],
                      setting->key);
    } else {
        parser_refuse(p, "the unknown key \"%.100s\" in \"%s\" is ignored", key, p->keys[1]);
        tools_warn(tools, p->err->message);
        return 0;
    }
    return -EINVAL;
}

/* Leaves only what is in the table, under Cordon's own names. */
static int keep_settings(struct tools_parser *p, json_t *given, json_t *out)
{
    json_t *value;
    json_object_foreach(given, p->keys[2], value) {
        const struct setting *setting = find_setting(span_of(p->keys[2]));
        if (!setting || json_is_null(value))
            continue;
        const json_t *earlier = json_object_get(out, setting->key);
        if (earlier && setting->is_guard && json_array_size(earlier) && json_array_size(value) &&
            !json_equal(earlier, value))
            return parser_refuse(p, "\"%s\" has \"%s\" twice, under two names", p->keys[1],
                                 setting->key);
        bool wins = json_is_array(value) ? json_array_size(value) > 0
                                         : strcmp(p->keys[2], setting->key) == 0;
        if ((!earlier || wins) && json_object_set(out, setting->key, value) < 0)
            return fail_memory(p->err);
    }
    return 0;
}

bool server_is_disabled(json_t *given)
{
    translate_quoted_flag(given, "disabled");
    translate_quoted_flag(given, "enabled");
    return json_is_true(json_object_get(given, "disabled")) ||
           json_is_false(json_object_get(given, "enabled"));
}

int server_keys_read(struct tools_parser *p, json_t *given, struct tools *tools, json_t *out)
{
    translate_quoted_number(given, "timeout");
    translate_quoted_number(given, "timeoutSeconds");
    translate_timeout(given);
    translate_environment(json_object_get(given, "env"), field_of(&p->entry, "env"));
    json_t *value;
    json_object_foreach(given, p->keys[2], value) {
        translate_guard(p, given, tools);
        int rc = check_key(p, json_object_get(given, p->keys[2]), tools);
        if (rc < 0)
            return rc;
    }
    return keep_settings(p, given, out);
}
