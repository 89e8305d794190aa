#include "tools/endpoint.h"

#include "base/text.h"
#include "policy/parser.h"

#include <errno.h>

int endpoint_check_url(const char *url, struct error *err)
{
    struct span rest = span_of(url), host_text, port;
    bool is_plain = span_starts(rest, "http://");
    if (!is_plain && !span_starts(rest, "https://"))
        return fail(err, -EINVAL, "url must start with https:// or http://");
    const char *authority = strchr(url, '/') + 2;
    struct host host;
    for (size_t i = 0; i < rest.len; i++)
        if (ascii_is_control(url[i]) || url[i] == ' ')
            return fail(err, -EINVAL, "url has a space or a control character");
    if (!authority_split((struct span){ authority, strcspn(authority, "/?#") }, &host_text,
                         &port) ||
        !host_parse_written(host_text, &host) || (port.len && !port_parse(port, &(uint16_t){ 0 })))
        return fail(err, -EINVAL, "url must have a host, and no user");
    return 0;
}

int endpoint_read(json_t *settings, struct endpoint *out, struct error *err)
{
    if (!(out->policy = calloc(1, sizeof(*out->policy))))
        return fail(err, -ENOMEM, "out of memory");
    struct parser p = { out->policy, err };
    struct node root = { settings }, url = node_member(&root, "url"),
                headers = node_member(&root, "headers"),
                timeout = node_member(&root, "timeoutSeconds");
    uint64_t seconds = DEFAULT_TOOL_TIMEOUT_SECONDS;
    if (!node_is(&p, &url, JSON_STRING) ||
        !node_number(&p, &timeout, 1, MAX_TOOL_TIMEOUT_SECONDS, &seconds) ||
        !headers_parse(&p, &headers, "", &out->rule))
        return -EINVAL;
    out->url = json_string_value(url.json);
    out->timeout_ms = seconds * 1000;
    return endpoint_check_url(out->url, err);
}

void endpoint_free(struct endpoint *endpoint)
{
    buf_free(&endpoint->rule.injections);
    policy_free(endpoint->policy);
}
