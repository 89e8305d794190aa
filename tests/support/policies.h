/* Policies and destinations, for tests of the decider. */
#pragma once

#include "support/check.h"

#include "policy/decide.h"

#define PUBLIC "93.184.216.34"

/* With ' for ", to keep the cases readable. */
static inline struct buf json_of(const char *text)
{
    struct buf json = { 0 };
    for (; *text; text++)
        buf_add_char(&json, (char)(*text == '\'' ? '"' : *text));
    return json;
}

static inline struct policy *policy_under(const char *text, const char *ceiling)
{
    auto_buf struct buf own = json_of(text);
    auto_buf struct buf top = json_of(ceiling);
    struct policy *policy;
    struct error err;
    if (policy_parse_under(buf_span(&own), buf_span(&top), &policy, &err) < 0)
        fail_msg("%s: %s\n", text, err.message);
    return policy;
}

static inline struct policy *policy_of(const char *text)
{
    return policy_under(text, "");
}

/* `address` is what the host resolved to, or NULL before that. */
static inline struct destination destination_of(const char *host, uint16_t port,
                                                const char *address)
{
    struct destination to = { .port = port };
    assert_true(host_parse(span_of(host), &to.host));
    address = to.host.is_address ? host : address;
    to.has_address = address;
    assert_true(!address || address_parse(span_of(address), &to.address));
    return to;
}
