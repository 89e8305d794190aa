#include "gateway/sniff.h"

#include "base/text.h"
#include "http/head.h"

enum {
    TLS_HANDSHAKE = 22,
    TLS_MAJOR_VERSION = 3,
    MAX_METHOD_BYTES = 32
};

static bool is_space(char c)
{
    return c && strchr(" \t\r\n", c);
}

/* Servers take either the third word for the version, or the last. */
static bool names_http(struct span line)
{
    bool is_version = false;
    for (size_t at = 0, count = 0; at < line.len && !(is_version && count == 3); at++) {
        if (is_space(line.data[at]) || (at && !is_space(line.data[at - 1])))
            continue;
        count++;
        is_version = span_is_caseless(
            (struct span){ line.data + at, MIN(line.len - at, (size_t)5) }, "http/");
    }
    return is_version;
}

/* Whatever a lenient server might take for a request counts as one, so that it is refused. */
static enum protocol sniff_text(struct span first)
{
    struct span rest = first, line;
    while (rest.len && is_space(rest.data[0]))
        rest = span_skip(rest, 1);
    size_t len = 0;
    while (len < rest.len && http_is_token((struct span){ rest.data + len, 1 }))
        len++;
    bool is_ssh = span_starts(first, "SSH-2.0-");
    if (!is_ssh && (len > MAX_METHOD_BYTES || (len < rest.len && !is_space(rest.data[len]))))
        return PROTOCOL_OTHER;
    if (!span_cut(&rest, '\n', &line))
        return first.len < MAX_SNIFF_BYTES ? PROTOCOL_UNDECIDED : PROTOCOL_HTTP;
    /* HTTP/2 without TLS, as gRPC has it, is as opaque here as any other protocol. */
    if (span_starts(first, "PRI * HTTP/2.0\r\n"))
        return PROTOCOL_OTHER;
    if (names_http(line))
        return PROTOCOL_HTTP;
    return is_ssh ? PROTOCOL_SSH : PROTOCOL_OTHER;
}

enum protocol sniff(struct span first)
{
    if (first.len && first.data[0] == TLS_HANDSHAKE) {
        if (first.len == 1)
            return PROTOCOL_UNDECIDED;
        return first.data[1] == TLS_MAJOR_VERSION ? PROTOCOL_TLS : PROTOCOL_OTHER;
    }
    return sniff_text(first);
}
