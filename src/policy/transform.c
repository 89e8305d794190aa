/* Reading the headers that a rule sets, and where their values come from. */
#include "base/text.h"
#include "http/head.h"
#include "policy/parser.h"

enum {
    FILE_TTL_SECONDS = 10,
    COMMAND_TTL_SECONDS = 300,
    MAX_TTL_SECONDS = 30 * 86400,
    MIN_SECRET_LITERAL_BYTES = 8
};

bool header_name_check(const struct parser *p, const struct node *node)
{
    struct span name = span_of(node->member);
    if (!http_is_token(name))
        return node_refuse(p, node, "is not the name of a header");
    if (http_is_hop_header(name) || http_name_among(name, "host accept-encoding"))
        return node_refuse(p, node, "is a header that the gateway sets itself");
    return true;
}

/* Masking "1" or a date would spoil many responses, so a literal has to look the part. */
static bool looks_secret(const char *header, const char *value)
{
    static const char *const words[] = { "authoriz", "authent", "key", "token",
                                         "secret",   "cookie",  "pass" };
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        if (strcasestr(header, words[i]))
            return true;
    if (strcasestr(header, "auth") && !strcasestr(header, "author"))
        return true;
    return strlen(value) >= MIN_SECRET_LITERAL_BYTES && !strcasestr(header, "version") &&
           !http_name_among(span_of(header),
                            "accept accept-language content-type origin referer user-agent");
}

static bool parse_command(const struct parser *p, const struct node *node)
{
    for (size_t i = 0; i < json_array_size(node->json); i++) {
        struct node word = node_item(node, i);
        if (!node_is(p, &word, JSON_STRING))
            return false;
    }
    return json_string_length(json_array_get(node->json, 0)) ||
           node_refuse(p, node, "must be an array of a program and its arguments");
}

static bool parse_origin(const struct parser *p, const struct node *node, struct source *source)
{
    static const char *const keys[] = { [SOURCE_LITERAL] = "value",
                                        [SOURCE_ENV] = "env",
                                        [SOURCE_FILE] = "file",
                                        [SOURCE_COMMAND] = "command" };
    size_t count = 0;
    for (enum source_kind kind = 0; kind < ARRAY_LEN(keys); kind++) {
        if (json_object_get(node->json, keys[kind])) {
            source->kind = kind;
            count++;
        }
    }
    if (count != 1)
        return node_refuse(p, node, "must have one of value, env, file and command");
    struct node origin = node_member(node, keys[source->kind]);
    source->text = json_string_value(origin.json) ?: "";
    if (source->kind == SOURCE_COMMAND)
        return parse_command(p, &origin) && (source->command = origin.json);
    return node_is(p, &origin, JSON_STRING) && (source->kind == SOURCE_LITERAL || source->text[0] ||
                                                node_refuse(p, &origin, "is empty"));
}

static bool parse_source(const struct parser *p, const struct node *node, struct source *source)
{
    struct node prefix = node_member(node, "prefix"), ttl = node_member(node, "ttlSeconds"),
                secret = node_member(node, "secret");
    source->text = json_string_value(node->json) ?: "";
    if (json_object_get(node->json, "redacted") || strcmp(source->text, "<redacted>") == 0)
        return node_refuse(p, node, "was left out when the policy was read back: put it in again");
    if (!json_is_string(node->json) && !json_is_object(node->json))
        return node_refuse(p, node, "must be a string, or an object like {\"env\": \"TOKEN\"}");
    if (json_is_object(node->json) &&
        (!node_has_only(p, node, "value env file command prefix ttlSeconds secret") ||
         !parse_origin(p, node, source) || !node_is(p, &prefix, JSON_STRING)))
        return false;

    bool is_literal = source->kind == SOURCE_LITERAL;
    source->is_tenants = p->policy->ceiling;
    if (source->is_tenants && !is_literal)
        return node_refuse(p, node,
                           "must be a literal value: env, file and command are the operator's");
    source->prefix = json_string_value(prefix.json) ?: "";
    if (!http_is_value(span_of(source->prefix)) ||
        (is_literal && !http_is_value(span_of(source->text))))
        return node_refuse(p, node, "has a line break or another control character");
    if (strlen(source->text) + strlen(source->prefix) > MAX_SECRET_BYTES)
        return node_refuse(p, node, "is longer than %d bytes", MAX_SECRET_BYTES);

    uint64_t seconds = source->kind == SOURCE_FILE      ? FILE_TTL_SECONDS
                       : source->kind == SOURCE_COMMAND ? COMMAND_TTL_SECONDS
                                                        : 0;
    if (ttl.json && !seconds)
        return node_refuse(p, &ttl, "is only for a file or a command");
    source->is_secret = !is_literal || looks_secret(node->member, source->text);
    if (!node_number(p, &ttl, 1, MAX_TTL_SECONDS, &seconds))
        return false;
    source->ttl_ms = seconds * 1000;
    return node_flag(p, &secret, &source->is_secret);
}

/* Rules of one host that name the same command share one token. */
static bool add_source(const struct parser *p, const struct node *node, const char *host,
                       size_t *index)
{
    struct buf *sources = &p->policy->sources;
    struct source source = { .key = node_key(p, node), .host = host, .json = node->json };
    if (!parse_source(p, node, &source))
        return false;
    *index = 0;
    buf_each(sources, struct source, other) {
        if (other->host == host && other->is_secret == source.is_secret &&
            json_equal(other->json, source.json))
            return true;
        ++*index;
    }
    if (*index == MAX_SOURCES)
        return node_refuse(p, node, "is past the limit of %d different values", MAX_SOURCES);
    struct source *added = parser_append(p, sources, sizeof(*added));
    if (added)
        *added = source;
    return added;
}

static bool add_injection(const struct parser *p, const struct node *node, const char *host,
                          struct rule *rule)
{
    buf_each(&rule->injections, struct injection, other)
        if (http_name_is(span_of(other->header), node->member))
            return node_refuse(p, node, "is set twice by this rule");
    struct injection *injection = parser_append(p, &rule->injections, sizeof(*injection));
    if (!injection)
        return false;
    injection->header = node->member;
    return header_name_check(p, node) && add_source(p, node, host, &injection->source);
}

bool headers_parse(const struct parser *p, const struct node *node, const char *host,
                   struct rule *rule)
{
    const char *name;
    json_t *value;
    json_object_foreach(node->json, name, value) {
        if (!add_injection(p, &(struct node){ value, node, name }, host, rule))
            return false;
    }
    return node_is(p, node, JSON_OBJECT);
}

bool transform_parse(const struct parser *p, const struct node *node, const char *host,
                     struct rule *rule)
{
    for (size_t i = 0; i < json_array_size(node->json); i++) {
        struct node item = node_item(node, i), headers = node_member(&item, "headers");
        if (!node_has_only(p, &item, "headers") || !headers_parse(p, &headers, host, rule))
            return false;
    }
    return node_is(p, node, JSON_ARRAY);
}
