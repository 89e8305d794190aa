#include "policy/document.h"

#include "base/file.h"
#include "base/jsonc.h"

#include <errno.h>
#include <libgen.h>

static int check(struct span text, struct error *err)
{
    auto_policy struct policy *policy = NULL;
    return policy_parse(text, &policy, err);
}

/* Checks a policy, and gives its JSON as a tree to edit. */
static int load(const struct document *document, json_t **out, struct error *err)
{
    struct span text = document_text(document);
    int rc = check(text, err);
    if (rc < 0)
        return rc;
    *out = json_loadb(text.data, text.len, JSON_DECODE_ANY, NULL);
    return *out ? 0 : fail_memory(err);
}

int document_read(const char *path, struct document *out, struct error *err)
{
    auto_buf struct buf saved = { 0 };
    int rc = file_read_text(path, MAX_POLICY_BYTES, &saved, err);
    if (rc < 0)
        return rc;

    auto_document struct document document = { 0 };
    jsonc_to_json(buf_span(&saved), &document.text);
    if (document.text.failed)
        return fail_memory(err);

    rc = check(buf_span(&document.text), err);
    if (rc < 0)
        return fail(err, rc, "%.150s: %s", strcmp(path, "-") ? path : "standard input",
                    err->message);
    auto_free char *copy = strdup(path);
    auto_free char *folder = copy ? realpath(dirname(copy), NULL) : NULL;
    buf_add_str(&document.folder, folder ?: "");
    if (!folder || document.folder.failed)
        return fail_errno(err, -errno, "cannot find the folder of %s", path);
    *out = document;
    document = (struct document){ 0 };
    return 0;
}

static int add_text(const char *bytes, size_t len, void *out)
{
    buf_add(out, bytes, len);
    return ((struct buf *)out)->failed ? -1 : 0;
}

/* It takes `empty`, which becomes the member if there is none. */
static json_t *member_or(json_t *object, const char *key, json_t *empty)
{
    if (json_object_get(object, key))
        json_decref(empty);
    else
        json_object_set_new(object, key, empty);
    return json_object_get(object, key);
}

static bool add_host(json_t *root, const char *host)
{
    struct subnet subnet;
    if (strchr(host, '/') && subnet_parse(span_of(host), &subnet)) {
        json_t *list = member_or(member_or(root, "subnets", json_object()), "allow", json_array());
        return json_array_append_new(list, json_string(host)) == 0;
    }
    json_t *allow = member_or(root, "allow", json_array());
    return json_is_array(allow) ? json_array_append_new(allow, json_string(host)) == 0
                                : member_or(allow, host, json_array()) != NULL;
}

int document_allow(struct document *document, const char *host, struct error *err)
{
    json_auto_t *root = NULL;
    int rc = load(document, &root, err);
    if (rc < 0)
        return rc;
    if (json_is_string(root)) {
        bool allows_all = strcmp(json_string_value(root), "allow-all") == 0;
        json_decref(root);
        root = allows_all ? json_pack("{s[s]}", "allow", "*") : json_object();
    }

    auto_buf struct buf text = { 0 };
    if (!add_host(root, host) || json_dump_callback(root, add_text, &text, JSON_COMPACT) < 0 ||
        check(buf_span(&text), err) < 0)
        return text.len > MAX_POLICY_BYTES
                   ? ERR_INVALID
                   : fail(err, ERR_INVALID,
                          "--allow: \"%.100s\" is not like example.com, *.example.com, "
                          "example.com:5432 or 10.20.0.0/16",
                          host);
    buf_free(&document->text);
    document->text = text;
    text = (struct buf){ 0 };
    return 0;
}

int document_mirror(const struct document *ceiling, struct document *out, struct error *err)
{
    json_auto_t *policy = NULL;
    int rc = load(ceiling, &policy, err);
    if (rc < 0)
        return rc;
    json_t *allow = json_object_get(policy, "allow"), *rules;
    const char *host;
    json_object_foreach(allow, host, rules)
        json_array_clear(rules);
    json_t *ranges = json_object_get(json_object_get(policy, "subnets"), "allow");
    json_auto_t *root = json_is_object(policy)
                            ? json_pack("{sO*s{sO*}}", "allow", allow, "subnets", "allow", ranges)
                            : json_incref(policy);
    return json_dump_callback(root, add_text, &out->text, JSON_ENCODE_ANY | JSON_COMPACT) < 0
               ? fail_memory(err)
               : 0;
}

static bool redact_rule(const json_t *rule)
{
    size_t index;
    const char *name;
    json_t *step, *value;
    json_array_foreach(json_object_get(rule, "transform"), index, step) {
        json_t *headers = json_object_get(step, "headers");
        json_object_foreach(headers, name, value) {
            bool is_literal = json_is_string(value) || json_object_get(value, "value");
            if (is_literal && !json_is_false(json_object_get(value, "secret")) &&
                json_object_set_new(headers, name, json_pack("{sb}", "redacted", true)) < 0)
                return false;
        }
    }
    return true;
}

int document_show(const struct document *document, struct buf *out, struct error *err)
{
    json_auto_t *policy = NULL;
    int rc = load(document, &policy, err);
    if (rc < 0)
        return rc;
    bool is_redacted = true;
    const char *host;
    json_t *rules;
    json_object_foreach(json_object_get(policy, "allow"), host, rules)
        for (size_t i = 0; i < json_array_size(rules); i++)
            is_redacted &= redact_rule(json_array_get(rules, i));
    size_t flags = JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_INDENT(2);
    if (!is_redacted || json_dump_callback(policy, add_text, out, flags) < 0)
        return fail_memory(err);
    return 0;
}

void document_free(struct document *document)
{
    buf_free(&document->text);
    buf_free(&document->folder);
}
