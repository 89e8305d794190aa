/* Reading one rule: what it matches, and what it does. */
#include "base/text.h"
#include "http/head.h"
#include "policy/parser.h"

#include <jansson.h>

enum {
    HTTPS_PORT = 443
};

struct matcher_fields {
    struct field by_kind[MATCH_PATTERN + 1];
};

static const struct member matcher_members[] = {
    { "exact", FIELD_AT(struct matcher_fields, by_kind[MATCH_EXACT]) },
    { "startsWith", FIELD_AT(struct matcher_fields, by_kind[MATCH_PREFIX]) },
    { "regex", FIELD_AT(struct matcher_fields, by_kind[MATCH_PATTERN]) },
    { 0 },
};

/* A struct matcher, for that subject. */
#define MATCHER_AT(type, field, subject) read_matcher, offsetof(type, field), subject

static int read_matcher(const struct field *field, const struct member *member, void *matcher,
                        struct error *err)
{
    struct matcher_fields given = { 0 };
    int rc = members_read(field, matcher_members, &given, err);
    if (rc < 0)
        return rc;

    size_t kind;
    if (!fields_find_only(given.by_kind, ARRAY_LEN(given.by_kind), &kind))
        return field_refuse(field, err, "must have one of exact, startsWith and regex");

    auto_buf struct buf text = { 0 };
    rc = field_text(&given.by_kind[kind], SIZE_MAX, &text, err);
    if (rc < 0)
        return rc;

    enum subject subject = (enum subject)member->min;
    if (matcher_compile(matcher, (enum match_kind)kind, subject, buf_span(&text), err) < 0)
        return field_refuse(&given.by_kind[kind], err, "%s", err->message);
    return 0;
}

static const struct member parameter_members[] = {
    { "key", MATCHER_AT(struct pair_matcher, key, SUBJECT_TEXT) },
    { "value", MATCHER_AT(struct pair_matcher, value, SUBJECT_TEXT) },
    { 0 },
};

static const struct member header_members[] = {
    { "key", MATCHER_AT(struct pair_matcher, key, SUBJECT_HEADER_NAME) },
    { "value", MATCHER_AT(struct pair_matcher, value, SUBJECT_TEXT) },
    { 0 },
};

/* The member's `detail` is the table for each pair. */
static int read_pairs(const struct field *list, const struct member *member, void *pairs,
                      struct error *err)
{
    for (struct field rest = *list, item; field_next_item(&rest, &item);) {
        struct pair_matcher *pair = parser_append(pairs, sizeof(*pair));
        if (!pair)
            return fail_memory(err);
        pair->is_header = member->detail == header_members;
        int rc = members_read(&item, member->detail, pair, err);
        if (rc < 0)
            return rc;
    }
    return field_check_array(list, err);
}

static int read_methods(const struct field *list, const struct member *member, void *place,
                        struct error *err)
{
    struct buf *methods = place;
    for (struct field rest = *list, item; field_next_item(&rest, &item);) {
        auto_buf struct buf text = { 0 };
        int rc = field_text(&item, SIZE_MAX, &text, err);
        struct span method = buf_span(&text);
        if (rc < 0 || (!http_is_method(method) && !span_is_caseless(method, WEBSOCKET_METHOD)))
            return field_refuse(&item, err, "is not an HTTP method");
        strings_add(methods, method.data);
    }
    if (methods->failed)
        return fail_memory(err);
    /* Some would read it as all methods, and some as none. */
    if (field_is_array(list) && !methods->len)
        return field_refuse(list, err, "is empty: leave it out to match every method");
    return field_check_array(list, err);
}

static const struct member match_members[] = {
    { "method", read_methods, offsetof(struct rule, methods) },
    { "path", MATCHER_AT(struct rule, path, SUBJECT_PATH) },
    { "queryString", read_pairs, offsetof(struct rule, query), .detail = parameter_members },
    { "headers", read_pairs, offsetof(struct rule, headers), .detail = header_members },
    { 0 },
};

static int add_response_header(const struct parser *p, const struct field *field, const char *name,
                               struct rule *rule)
{
    auto_buf struct buf value = { 0 };
    int rc = field_text(field, SIZE_MAX, &value, p->err);
    if (rc < 0)
        return rc;
    if (!http_is_value(buf_span(&value)))
        return field_refuse(field, p->err, "has a line break or another control character");
    http_add_field(&rule->response.headers, span_of(name), buf_span(&value));
    return rule->response.headers.failed ? fail_memory(p->err) : 0;
}

struct response_fields {
    uint64_t status;
    struct field headers, body, type;
};

static const struct member response_members[] = {
    { "statusCode", NUMBER_AT(struct response_fields, status, 200, 599), .is_required = true },
    { "headers", FIELD_AT(struct response_fields, headers) },
    { "body", FIELD_AT(struct response_fields, body) },
    { "contentType", FIELD_AT(struct response_fields, type) },
    { 0 },
};

static int parse_response(const struct parser *p, const struct field *field, struct rule *rule)
{
    struct response_fields given = { 0 };
    int rc = members_read(field, response_members, &given, p->err);
    if (rc < 0)
        return rc;

    const char *body;
    rc = parser_text(p, &given.body, &body);
    if (rc < 0)
        return rc;
    rule->response.status = (unsigned)given.status;
    rule->response.body = span_of(body);
    if (body[0] && (given.status == 204 || given.status == 205 || given.status == 304))
        return field_refuse(&given.body, p->err, "does not go with status %u",
                            rule->response.status);

    if (field_is_set(&given.type)) {
        rc = add_response_header(p, &given.type, "content-type", rule);
        if (rc < 0)
            return rc;
    }
    const char *name;
    for (struct field rest = given.headers, header; parser_next_member(p, &rest, &name, &header);) {
        rc = header_name_check(p, &header, name);
        if (rc == 0)
            rc = add_response_header(p, &header, name, rule);
        if (rc < 0)
            return rc;
    }
    return field_check_object(&given.headers, NULL, p->err);
}

static bool is_plain_path(struct span path)
{
    for (size_t i = 0; i < path.len; i++)
        if (path.data[i] <= ' ' || path.data[i] > '~' || strchr("?#\\", path.data[i]))
            return false;
    return true;
}

static int parse_forward(const struct parser *p, const struct field *field, struct rule *rule)
{
    static const char scheme[] = "https://";
    const char *text;
    int rc = parser_text(p, field, &text);
    if (rc < 0)
        return rc;

    struct span url = span_of(text), host, port;
    if (!span_starts(url, scheme))
        return field_refuse(field, p->err, "must start with %s", scheme);
    url = span_skip(url, strlen(scheme));
    struct span authority = { url.data, strcspn(url.data, "/") };
    struct span *path = &rule->forward.path;
    for (*path = span_skip(url, authority.len); path->len && path->data[path->len - 1] == '/';)
        path->len--;
    rule->forward.port = HTTPS_PORT;
    if (!authority_split(authority, &host, &port) ||
        !host_parse_written(host, &rule->forward.host) ||
        (port.len && !port_parse(port, &rule->forward.port)) || !is_plain_path(*path))
        return field_refuse(field, p->err,
                            "must be a host and a path, with no user, query or fragment");
    return 0;
}

struct rule_fields {
    struct field match, transform, response, forward;
    bool denies, needs_approval;
};

static const struct member rule_members[] = {
    { "match", FIELD_AT(struct rule_fields, match) },
    { "transform", FIELD_AT(struct rule_fields, transform) },
    { "deny", FLAG_AT(struct rule_fields, denies) },
    { "approval", FLAG_AT(struct rule_fields, needs_approval) },
    { "response", FIELD_AT(struct rule_fields, response) },
    { "forwardURL", FIELD_AT(struct rule_fields, forward) },
    { 0 },
};

int rule_parse(const struct parser *p, const struct field *field, const char *host,
               struct rule *rule)
{
    struct rule_fields given = { 0 };
    int rc = members_read(field, rule_members, &given, p->err);
    if (rc < 0)
        return rc;

    rule->key = parser_path(p, field);
    rule->json = field->json;
    rule->is_tenants = p->policy->ceiling;
    rule->denies = given.denies;
    rule->needs_approval = given.needs_approval;

    bool responds = field_is_set(&given.response), forwards = field_is_set(&given.forward);
    rc = members_read(&given.match, match_members, rule, p->err);
    if (rc == 0 && responds)
        rc = parse_response(p, &given.response, rule);
    if (rc == 0 && forwards)
        rc = parse_forward(p, &given.forward, rule);
    if (rc == 0)
        rc = transform_parse(p, &given.transform, host, rule);
    if (rc < 0)
        return rc;

    bool sends = field_is_set(&given.transform) || forwards || rule->needs_approval;
    if (rule->denies + responds + sends > 1)
        return field_refuse(field, p->err,
                            "can deny, give a response, or send the request on (with transform, "
                            "approval or forwardURL), but only one of these");
    return 0;
}

bool rule_equals(const struct rule *a, const struct rule *b)
{
    if (span_equal(a->json, b->json))
        return true;
    json_auto_t *left = json_loadb(a->json.data, a->json.len, 0, NULL);
    json_auto_t *right = json_loadb(b->json.data, b->json.len, 0, NULL);
    return json_equal(left, right);
}

static void pairs_free(struct buf *pairs)
{
    buf_each(pairs, struct pair_matcher, pair) {
        matcher_free(&pair->key);
        matcher_free(&pair->value);
    }
    buf_free(pairs);
}

void rule_free(struct rule *rule)
{
    buf_free(&rule->methods);
    matcher_free(&rule->path);
    pairs_free(&rule->query);
    pairs_free(&rule->headers);
    buf_free(&rule->injections);
    http_name_set_free(&rule->injected_names);
    buf_free(&rule->response.headers);
}
