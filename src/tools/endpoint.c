#include "tools/endpoint.h"

#include "base/text.h"
#include "policy/parser.h"

int endpoint_check_url(const char *url, struct error *err)
{
    struct span rest = span_of(url), host_text, port;
    bool is_plain = span_starts(rest, "http://");
    if (!is_plain && !span_starts(rest, "https://"))
        return fail(err, ERR_INVALID, "url must start with https:// or http://");
    const char *authority = strchr(url, '/') + 2;
    struct host host;
    for (size_t i = 0; i < rest.len; i++)
        if (ascii_is_control(url[i]) || url[i] == ' ')
            return fail(err, ERR_INVALID, "url has a space or a control character");
    if (!authority_split((struct span){ authority, strcspn(authority, "/?#") }, &host_text,
                         &port) ||
        !host_parse_written(host_text, &host) || (port.len && !port_parse(port, &(uint16_t){ 0 })))
        return fail(err, ERR_INVALID, "url must have a host, and no user");
    return 0;
}

struct endpoint_fields {
    struct field url, headers;
    uint64_t timeout_seconds;
};

static const struct member members[] = {
    { "url", FIELD_AT(struct endpoint_fields, url) },
    { "headers", FIELD_AT(struct endpoint_fields, headers) },
    { "timeoutSeconds",
      NUMBER_AT(struct endpoint_fields, timeout_seconds, 1, MAX_TOOL_TIMEOUT_SECONDS) },
    { 0 },
};

static const struct field_dialect dialect = {
    .null_is_value = true,
    .refuse = parser_refuse_at_path,
};

int endpoint_read(struct span settings, struct endpoint *out, struct error *err)
{
    out->policy = calloc(1, sizeof(*out->policy));
    if (!out->policy)
        return fail_memory(err);

    struct parser p = { out->policy, err };
    struct field root = { settings, .dialect = &dialect };
    struct endpoint_fields given = { .timeout_seconds = DEFAULT_TOOL_TIMEOUT_SECONDS };
    int rc = members_read_known(&root, members, &given, err);
    if (rc == 0)
        rc = parser_text(&p, &given.url, &out->url);
    if (rc == 0)
        rc = headers_parse(&p, &given.headers, "", &out->rule);
    rc = parser_finish(&p, rc);
    if (rc < 0)
        return rc;

    out->timeout_ms = given.timeout_seconds * 1000;
    return endpoint_check_url(out->url, err);
}

void endpoint_free(struct endpoint *endpoint)
{
    rule_free(&endpoint->rule);
    policy_free(endpoint->policy);
}
