#include "policy/host.h"

#include "base/text.h"

#include <idn2.h>
#include <stdio.h>

enum {
    MAX_LABEL_BYTES = 63
};

/* Resolvers take "127.1" and "0x7f000001" for addresses, so no name may end like them. */
static bool is_number(const char *label)
{
    bool is_hex = span_starts(span_of(label), "0x");
    label += is_hex ? 2 : 0;
    return !label[strspn(label, is_hex ? "0123456789abcdef" : "0123456789")];
}

static bool parse_name(struct span text, char out[HOST_SIZE])
{
    text.len -= text.len && text.data[text.len - 1] == '.';
    if (text.len >= HOST_SIZE)
        return false;
    for (size_t i = 0; i < text.len; i++)
        out[i] = ascii_lower(text.data[i]);
    out[text.len] = '\0';
    for (const char *label = out;;) {
        size_t len = strspn(label, "-_0123456789abcdefghijklmnopqrstuvwxyz");
        if (len == 0 || len > MAX_LABEL_BYTES || label[0] == '-')
            return false;
        if (label[len] != '.')
            return label + len == out + text.len && !is_number(label);
        label += len + 1;
    }
}

struct host host_of_address(const struct address *address)
{
    struct host host = { .is_address = true };
    address_format(address, host.text);
    return host;
}

bool host_parse(struct span text, struct host *out)
{
    struct address address;
    struct host host = { 0 };
    if (address_parse(text, &address))
        host = host_of_address(&address);
    else if (!parse_name(text, host.text))
        return false;
    *out = host;
    return true;
}

bool host_parse_written(struct span text, struct host *out)
{
    if (host_parse(text, out))
        return true;
    auto_free char *written = span_copy(text);
    uint8_t *ascii = NULL;
    bool is_valid = written && strlen(written) == text.len &&
                    idn2_lookup_u8((const uint8_t *)written, &ascii,
                                   IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) == IDN2_OK &&
                    host_parse(span_of((const char *)ascii), out) && !out->is_address;
    idn2_free(ascii);
    return is_valid;
}

bool authority_split(struct span text, struct span *host, struct span *port)
{
    struct address address;
    struct span rest = text;
    if (span_starts(text, "[")) {
        rest = span_skip(text, 1);
        if (!span_cut(&rest, ']', host) || !memchr(host->data, ':', host->len) ||
            !address_parse(*host, &address))
            return false;
    } else {
        span_cut(&rest, ':', host);
        rest = span_skip(text, host->len);
    }
    *port = span_skip(rest, rest.len > 0);
    return !rest.len || (rest.data[0] == ':' && port->len);
}

bool port_parse(struct span text, uint16_t *out)
{
    uint64_t number;
    if (!span_to_number(text, UINT16_MAX, &number) || !number)
        return false;
    *out = (uint16_t)number;
    return true;
}

struct authority authority_of(const struct host *host, uint16_t port)
{
    struct authority out;
    int len =
        snprintf(out.text, sizeof(out.text), strchr(host->text, ':') ? "[%s]" : "%s", host->text);
    if (port)
        snprintf(out.text + len, sizeof(out.text) - (size_t)len, ":%u", port);
    return out;
}

bool host_matches(const char *pattern, const struct host *host)
{
    if (pattern[0] != '*')
        return strcmp(pattern, host->text) == 0;
    size_t len = strlen(host->text), suffix_len = strlen(pattern + 1);
    return len > suffix_len && strcmp(host->text + len - suffix_len, pattern + 1) == 0;
}
