/* Reading the headers that a rule sets, and where their values come from. */
#include "http/head.h"
#include "policy/parser.h"

enum {
    FILE_TTL_SECONDS = 10,
    COMMAND_TTL_SECONDS = 300,
    MAX_TTL_SECONDS = 30 * 86400,
    MIN_SECRET_LITERAL_BYTES = 8
};

int header_name_check(const struct parser *p, const struct field *field, const char *name)
{
    if (!http_is_token(span_of(name)))
        return field_refuse(field, p->err, "is not the name of a header");
    if (http_is_hop_header(span_of(name)) || http_name_among(span_of(name), "host accept-encoding"))
        return field_refuse(field, p->err, "is a header that the gateway sets itself");
    return 0;
}

/* Masking "1" or a date would spoil many responses, so a literal must look like a secret. */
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

struct source_fields {
    struct field by_kind[SOURCE_COMMAND + 1];
    struct field prefix, ttl, secret;
};

static const struct member source_members[] = {
    { "value", FIELD_AT(struct source_fields, by_kind[SOURCE_LITERAL]) },
    { "env", FIELD_AT(struct source_fields, by_kind[SOURCE_ENV]) },
    { "file", FIELD_AT(struct source_fields, by_kind[SOURCE_FILE]) },
    { "command", FIELD_AT(struct source_fields, by_kind[SOURCE_COMMAND]) },
    { "prefix", FIELD_AT(struct source_fields, prefix) },
    { "ttlSeconds", FIELD_AT(struct source_fields, ttl) },
    { "secret", FIELD_AT(struct source_fields, secret) },
    { 0 },
};

static int parse_command(const struct parser *p, const struct field *field, struct source *source)
{
    auto_buf struct buf words = { 0 };
    if (field_is_array(field)) {
        int rc = member_read_strings(field, &(struct member){ .max = SIZE_MAX }, &words, p->err);
        if (rc < 0)
            return rc;
    }
    if (!buf_span(&words).data[0])
        return field_refuse(field, p->err, "must be an array of a program and its arguments");
    source->command = parser_keep(p, &words);
    return 0;
}

/* Reads the kind of source, and its value, variable, file or command. */
static int parse_origin(const struct parser *p, const struct field *field,
                        const struct source_fields *given, struct source *source)
{
    size_t kind;
    if (!fields_find_only(given->by_kind, ARRAY_LEN(given->by_kind), &kind))
        return field_refuse(field, p->err, "must have one of value, env, file and command");

    const struct field *origin = &given->by_kind[kind];
    source->kind = (enum source_kind)kind;
    if (kind == SOURCE_COMMAND)
        return parse_command(p, origin, source);

    int rc = parser_text(p, origin, &source->text);
    if (rc == 0 && kind != SOURCE_LITERAL && !source->text[0])
        return field_refuse(origin, p->err, "is empty");
    return rc;
}

/* Reads either form of a source: a string, or an object, whose members it leaves in `given`. */
static int read_source(const struct parser *p, const struct field *field,
                       struct source_fields *given, struct source *source)
{
    int rc = field_is_string(field) ? parser_text(p, field, &source->text) : 0;
    if (field_is_set(MEMBER(field, "redacted")) || strcmp(source->text, "<redacted>") == 0)
        return field_refuse(field, p->err,
                            "was left out when the policy was read back: put it in again");
    if (field_is_string(field))
        return rc;
    if (!field_is_object(field))
        return field_refuse(field, p->err,
                            "must be a string, or an object like {\"env\": \"TOKEN\"}");

    rc = members_read(field, source_members, given, p->err);
    if (rc < 0)
        return rc;
    source->written.is_object = true;
    source->written.has_prefix = field_is_set(&given->prefix);
    source->written.has_ttl = field_is_set(&given->ttl);
    source->written.has_secret = field_is_set(&given->secret);

    rc = parse_origin(p, field, given, source);
    if (rc < 0)
        return rc;
    return parser_text(p, &given->prefix, &source->prefix);
}

static int parse_source(const struct parser *p, const struct field *field, const char *header,
                        struct source *source)
{
    static const uint64_t default_ttl_seconds[] = {
        [SOURCE_FILE] = FILE_TTL_SECONDS,
        [SOURCE_COMMAND] = COMMAND_TTL_SECONDS,
    };
    struct source_fields given = { 0 };
    int rc = read_source(p, field, &given, source);
    if (rc < 0)
        return rc;

    bool is_literal = source->kind == SOURCE_LITERAL;
    source->is_tenants = p->policy->ceiling;
    if (source->is_tenants && !is_literal)
        return field_refuse(field, p->err,
                            "must be a literal value: env, file and command are the operator's");
    if (!http_is_value(span_of(source->prefix)) ||
        (is_literal && !http_is_value(span_of(source->text))))
        return field_refuse(field, p->err, "has a line break or another control character");
    if (strlen(source->text) + strlen(source->prefix) > MAX_SECRET_BYTES)
        return field_refuse(field, p->err, "is longer than %d bytes", MAX_SECRET_BYTES);

    uint64_t seconds = default_ttl_seconds[source->kind];
    if (field_is_set(&given.ttl) && !seconds)
        return field_refuse(&given.ttl, p->err, "is only for a file or a command");
    rc = field_number(&given.ttl, 1, MAX_TTL_SECONDS, &seconds, p->err);
    if (rc < 0)
        return rc;
    source->ttl_ms = seconds * 1000;

    source->is_secret = !is_literal || looks_secret(header, source->text);
    return field_flag(&given.secret, &source->is_secret, p->err);
}

static bool source_equals(const struct source *a, const struct source *b)
{
    return a->host == b->host && a->kind == b->kind && a->is_secret == b->is_secret &&
           a->ttl_ms == b->ttl_ms && strcmp(a->text, b->text) == 0 &&
           strcmp(a->prefix, b->prefix) == 0 && span_equal(a->command, b->command) &&
           memcmp(&a->written, &b->written, sizeof(a->written)) == 0;
}

/* Rules of one host that name the same command share one token. */
static int add_source(const struct parser *p, const struct field *field, const char *host,
                      struct injection *injection)
{
    struct buf *sources = &p->policy->sources;
    struct source source = { .key = parser_path(p, field), .host = host, .text = "", .prefix = "" };
    int rc = parse_source(p, field, injection->header, &source);
    if (rc < 0)
        return rc;

    buf_each(sources, struct source, other) {
        if (source_equals(other, &source))
            return 0;
        injection->source++;
    }
    if (injection->source == MAX_SOURCES)
        return field_refuse(field, p->err, "is past the limit of %d different values", MAX_SOURCES);
    buf_add(sources, &source, sizeof(source));
    return sources->failed ? fail_memory(p->err) : 0;
}

static int add_injection(const struct parser *p, const struct field *field, const char *name,
                         const char *host, struct rule *rule)
{
    int rc = header_name_check(p, field, name);
    if (rc < 0)
        return rc;
    rc = http_name_set_add(&rule->injected_names, name);
    if (rc == -EEXIST)
        return field_refuse(field, p->err, "is set twice by this rule");
    if (rc < 0)
        return fail_memory(p->err);

    struct injection *injection = parser_append(&rule->injections, sizeof(*injection));
    if (!injection)
        return fail_memory(p->err);
    injection->header = name;
    return add_source(p, field, host, injection);
}

int headers_parse(const struct parser *p, const struct field *field, const char *host,
                  struct rule *rule)
{
    const char *name;
    for (struct field rest = *field, value; parser_next_member(p, &rest, &name, &value);) {
        int rc = add_injection(p, &value, name, host, rule);
        if (rc < 0)
            return rc;
    }
    return field_check_object(field, NULL, p->err);
}

int transform_parse(const struct parser *p, const struct field *field, const char *host,
                    struct rule *rule)
{
    static const struct member members[] = { { "headers", member_read_field }, { 0 } };
    for (struct field rest = *field, item; field_next_item(&rest, &item);) {
        struct field headers = { 0 };
        int rc = members_read(&item, members, &headers, p->err);
        if (rc == 0)
            rc = headers_parse(p, &headers, host, rule);
        if (rc < 0)
            return rc;
    }
    return field_check_array(field, p->err);
}
