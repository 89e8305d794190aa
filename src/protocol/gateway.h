/*
 * What a supervisor and its gateway say to each other, as messages. The gateway trusts its orders.
 * The supervisor does not trust the reports, since the gateway reads a guest's bytes.
 */
#pragma once

#include "base/reader.h"

enum gateway_fd {
    GATEWAY_CONTROL = 3,
    GATEWAY_EGRESS,
    /*
     * A file with what earlier gateways of this guest have reported: the two fields of an
     * authority, which may be empty, the u64 number of the first name, and a field of names with
     * their NULs. An empty file stands for none.
     */
    GATEWAY_IDENTITY,
    GATEWAY_FD_COUNT
};

enum {
    MAX_ORDER_BYTES = 1024 * 1024,
    MAX_HELD_BODY_BYTES = 1024 * 1024,
    MAX_REPORT_BYTES = 2 * MAX_HELD_BODY_BYTES,
    MAX_HELD = 16,
    MAX_AUTHORITY_BYTES = 4096,
    /* Past this the oldest is forgotten, and its address leads nowhere. */
    KEPT_NAMES = 8192,
    MAX_LOG_FIELD_BYTES = 512
};

enum order {
    ORDER_POLICY = 1, /* struct policy_order */
    ORDER_SECRET,     /* The two numbers of a NEED, u8 succeeded, and then the value */
    ORDER_VERDICT     /* u32 id, u8 approved, and then why not */
};

enum report {
    REPORT_APPLIED = 1,
    REPORT_REFUSED,   /* Why the policy was not applied */
    REPORT_DECISION,  /* u32 port, and a field for each enum log_field */
    REPORT_NEED,      /* u32 generation of the policy, u32 source whose value has expired */
    REPORT_HOLD,      /* u32 id, and fields for the method, the URL, the headers and the body */
    REPORT_WITHDRAW,  /* u32 id */
    REPORT_TRAFFIC,   /* u64 bytes to the guest and u64 from it, so far */
    REPORT_AUTHORITY, /* Fields for the key of a new one in DER, and for its certificate in PEM */
    REPORT_NAME,      /* One that has got the next stand-in address */
    REPORT_TYPE_END
};

enum log_field {
    LOG_KIND,    /* dns, connection, request or gateway */
    LOG_VERDICT, /* allow, deny, hold, mask, or fail where it was allowed and did not work */
    LOG_HOST,
    LOG_ADDRESS,
    LOG_METHOD, /* An HTTP method, or the type of a DNS question. */
    LOG_PATH,
    LOG_RULE,
    LOG_REASON,
    LOG_HINT,
    LOG_FIELD_COUNT
};

/* How the reason of an allowed request starts, if the log is to protect it from a flood. */
#define LOG_REASON_APPROVED "a person approved"
#define LOG_REASON_INJECTED "the policy sets its headers"

struct policy_order {
    struct span text, ceiling; /* The second is empty unless the first is a tenant's. */
    struct span proxy, no_proxy;
    uint8_t proxy_resolves;
    struct span values;   /* A field for each source of the policy. */
    uint64_t resolved_us; /* When those were read, on the monotonic clock. */
};

static inline void policy_order_encode(struct buf *out, const struct policy_order *order)
{
    buf_add_field(out, order->text);
    buf_add_field(out, order->proxy);
    buf_add_field(out, order->no_proxy);
    buf_add_u8(out, order->proxy_resolves);
    buf_add_field(out, order->values);
    buf_add_u64(out, order->resolved_us);
    buf_add_field(out, order->ceiling);
}

static inline bool policy_order_decode(struct reader *in, struct policy_order *out)
{
    return read_field(in, &out->text) && read_field(in, &out->proxy) &&
           read_field(in, &out->no_proxy) && read_u8(in, &out->proxy_resolves) &&
           read_field(in, &out->values) && read_u64(in, &out->resolved_us) &&
           read_field(in, &out->ceiling) && reader_done(in);
}
