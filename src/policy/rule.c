/* Reading one rule: what it matches, and what it does. */
#include "base/text.h"
#include "http/head.h"
#include "policy/parser.h"

enum {
    HTTPS_PORT = 443
};

static bool parse_matcher(const struct parser *p, const struct node *node, enum subject subject,
                          struct matcher *out)
{
    static const char *const keys[] = {
        [MATCH_EXACT] = "exact", [MATCH_PREFIX] = "startsWith", [MATCH_PATTERN] = "regex"
    };
    if (!node_has_only(p, node, "exact startsWith regex"))
        return false;
    if (node->json && json_object_size(node->json) != 1)
        return node_refuse(p, node, "must have one of exact, startsWith and regex");
    for (enum match_kind kind = MATCH_EXACT; kind < ARRAY_LEN(keys); kind++) {
        struct node text = node_member(node, keys[kind]);
        struct error problem;
        if (!node_is(p, &text, JSON_STRING))
            return false;
        if (text.json && matcher_compile(out, kind, subject, span_of(json_string_value(text.json)),
                                         &problem) < 0)
            return node_refuse(p, &text, "%s", problem.message);
    }
    return true;
}

static bool parse_pairs(const struct parser *p, const struct node *list, enum subject keys,
                        struct buf *out)
{
    for (size_t i = 0; i < json_array_size(list->json); i++) {
        struct node item = node_item(list, i), key = node_member(&item, "key"),
                    value = node_member(&item, "value");
        struct pair_matcher *pair = parser_append(p, out, sizeof(*pair));
        if (!pair || !node_has_only(p, &item, "key value") ||
            !parse_matcher(p, &key, keys, &pair->key) ||
            !parse_matcher(p, &value, SUBJECT_TEXT, &pair->value))
            return false;
        pair->is_header = keys == SUBJECT_HEADER_NAME;
    }
    return node_is(p, list, JSON_ARRAY);
}

static bool parse_methods(const struct parser *p, const struct node *list)
{
    for (size_t i = 0; i < json_array_size(list->json); i++) {
        struct node item = node_item(list, i);
        struct span method = span_of(json_string_value(item.json));
        if (!http_is_method(method) && !span_is_caseless(method, WEBSOCKET_METHOD))
            return node_refuse(p, &item, "is not an HTTP method");
    }
    /* Some would read it as all methods, and some as none. */
    if (json_is_array(list->json) && !json_array_size(list->json))
        return node_refuse(p, list, "is empty: leave it out to match every method");
    return node_is(p, list, JSON_ARRAY);
}

static bool parse_match(const struct parser *p, const struct node *match, struct rule *rule)
{
    struct node methods = node_member(match, "method"), path = node_member(match, "path"),
                query = node_member(match, "queryString"), headers = node_member(match, "headers");
    rule->methods = methods.json;
    return node_has_only(p, match, "method path queryString headers") &&
           parse_methods(p, &methods) && parse_matcher(p, &path, SUBJECT_PATH, &rule->path) &&
           parse_pairs(p, &query, SUBJECT_TEXT, &rule->query) &&
           parse_pairs(p, &headers, SUBJECT_HEADER_NAME, &rule->headers);
}

static bool add_response_header(const struct parser *p, const struct node *node, const char *name,
                                struct rule *rule)
{
    struct span value = span_of(json_string_value(node->json));
    if (!node_is(p, node, JSON_STRING))
        return false;
    if (!http_is_value(value))
        return node_refuse(p, node, "has a line break or another control character");
    http_add_field(&rule->response.headers, span_of(name), value);
    return !rule->response.headers.failed || node_refuse(p, node, "does not fit in memory");
}

static bool parse_response(const struct parser *p, const struct node *node, struct rule *rule)
{
    struct node status = node_member(node, "statusCode"), headers = node_member(node, "headers"),
                body = node_member(node, "body"), type = node_member(node, "contentType");
    uint64_t code = 0;
    if (!node_has_only(p, node, "statusCode headers body contentType") ||
        !node_number(p, &status, 200, 599, &code) || !node_is(p, &headers, JSON_OBJECT) ||
        !node_is(p, &body, JSON_STRING) ||
        (type.json && !add_response_header(p, &type, "content-type", rule)))
        return false;
    if (node->json && !code)
        return node_refuse(p, &status, "is missing");
    rule->response.status = (unsigned)code;
    rule->response.body = span_of(json_string_value(body.json));
    if (rule->response.body.len && (code == 204 || code == 205 || code == 304))
        return node_refuse(p, &body, "does not go with status %u", rule->response.status);
    const char *name;
    json_t *value;
    json_object_foreach(headers.json, name, value) {
        struct node header = { value, &headers, name };
        if (!header_name_check(p, &header) || !add_response_header(p, &header, name, rule))
            return false;
    }
    return true;
}

static bool is_plain_path(struct span path)
{
    for (size_t i = 0; i < path.len; i++)
        if (path.data[i] <= ' ' || path.data[i] > '~' || strchr("?#\\", path.data[i]))
            return false;
    return true;
}

static bool parse_forward(const struct parser *p, const struct node *node, struct rule *rule)
{
    static const char scheme[] = "https://";
    struct span url = span_of(json_string_value(node->json)), host, port;
    if (!node->json)
        return true;
    if (!span_starts(url, scheme))
        return node_refuse(p, node, "must start with %s", scheme);
    url = span_skip(url, strlen(scheme));
    struct span authority = { url.data, strcspn(url.data, "/") };
    struct span *path = &rule->forward.path;
    for (*path = span_skip(url, authority.len); path->len && path->data[path->len - 1] == '/';)
        path->len--;
    rule->forward.port = HTTPS_PORT;
    if (!authority_split(authority, &host, &port) ||
        !host_parse_written(host, &rule->forward.host) ||
        (port.len && !port_parse(port, &rule->forward.port)) || !is_plain_path(*path))
        return node_refuse(p, node, "must be a host and a path, with no user, query or fragment");
    return true;
}

bool rule_parse(const struct parser *p, const struct node *node, const char *host,
                struct rule *rule)
{
    struct node match = node_member(node, "match"), transform = node_member(node, "transform"),
                deny = node_member(node, "deny"), approval = node_member(node, "approval"),
                response = node_member(node, "response"), forward = node_member(node, "forwardURL");
    rule->key = node_key(p, node);
    rule->json = node->json;
    rule->is_tenants = p->policy->ceiling;
    if (!node_has_only(p, node, "match transform deny approval response forwardURL") ||
        !parse_match(p, &match, rule) || !node_flag(p, &deny, &rule->denies) ||
        !node_flag(p, &approval, &rule->needs_approval) || !parse_response(p, &response, rule) ||
        !parse_forward(p, &forward, rule) || !transform_parse(p, &transform, host, rule))
        return false;
    bool sends = transform.json || forward.json || rule->needs_approval;
    if (rule->denies + !!response.json + sends > 1)
        return node_refuse(p, node,
                           "can deny, give a response, or send the request on (with transform, "
                           "approval or forwardURL), but only one of these");
    return true;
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
    matcher_free(&rule->path);
    pairs_free(&rule->query);
    pairs_free(&rule->headers);
    buf_free(&rule->injections);
    buf_free(&rule->response.headers);
}
