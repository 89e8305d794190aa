#include "gateway/proxy.h"

#include "base/base64.h"
#include "base/text.h"

int proxy_parse(struct proxy *out, const struct policy_order *order, struct error *err)
{
    static const char scheme[] = "http://";
    *out = (struct proxy){ .resolves = order->proxy_resolves };
    struct span url = text_trim(order->proxy), authority, host, port;
    if (!url.len)
        return 0;
    if (span_starts(url, scheme))
        url = span_skip(url, strlen(scheme));
    span_cut(&url, '/', &authority);
    const char *at = memrchr(authority.data, '@', authority.len);
    auto_buf struct buf user = { 0 };
    if (at) {
        struct span written = { authority.data, (size_t)(at - authority.data) };
        percent_decode(&user, written, false);
        if (!memchr(written.data, ':', written.len))
            buf_add_char(&user, ':');
        base64_encode(&out->credentials, buf_span(&user), BASE64_PADDED);
        authority = span_skip(authority, written.len + 1);
    }
    out->port = 80;
    if (url.len || !authority_split(authority, &host, &port) ||
        !host_parse_written(host, &out->host) || (port.len && !port_parse(port, &out->port)))
        return fail(err, -EINVAL, "HTTPS_PROXY must be like http://[USER:PASSWORD@]HOST[:PORT]");
    buf_add_span(&out->exceptions, order->no_proxy);
    return user.failed || out->credentials.failed || out->exceptions.failed ? fail_memory(err) : 0;
}

void proxy_free(struct proxy *proxy)
{
    buf_free(&proxy->credentials);
    buf_free(&proxy->exceptions);
}

static bool is_exception(struct span text, const struct destination *to)
{
    struct subnet subnet;
    if (subnet_parse(text, &subnet))
        return to->has_address && subnet_contains(&subnet, &to->address);
    struct span name, port;
    struct host host;
    uint16_t number = to->port;
    if (span_is(text, "*"))
        return true;
    text = span_skip(text, span_starts(text, "*.") ? 2 : span_starts(text, "."));
    if (!authority_split(text, &name, &port) || !host_parse_written(name, &host) ||
        (port.len && !port_parse(port, &number)) || number != to->port)
        return false;
    char subdomains[HOST_SIZE + 2] = "*.";
    memcpy(subdomains + 2, host.text, sizeof(host.text));
    return host_matches(host.text, &to->host) || host_matches(subdomains, &to->host);
}

bool proxy_serves(const struct proxy *proxy, const struct destination *to)
{
    for (struct span rest = buf_span(&proxy->exceptions), each; rest.len;) {
        span_cut(&rest, ',', &each);
        if (is_exception(text_trim(each), to))
            return false;
    }
    return proxy->port;
}

void proxy_add_request(const struct proxy *proxy, const struct destination *to, struct buf *out)
{
    struct host host = to->has_address ? host_of_address(&to->address) : to->host;
    struct authority target = authority_of(&host, to->port);
    buf_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target.text, target.text);
    if (proxy->credentials.len)
        buf_printf(out, "Proxy-Authorization: Basic %s\r\n", proxy->credentials.data);
    buf_add_str(out, "\r\n");
}
