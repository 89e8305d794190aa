/* The one function that turns a destination, a request and a policy into a verdict. */
#pragma once

#include "policy/policy.h"

/* What is known of a destination. It is decided again each time that more is. */
struct destination {
    struct host host;
    uint16_t port; /* Zero for a DNS question. */
    bool has_address;
    struct address address;
    bool is_own;         /* The address is one of this host's. */
    bool is_forward;     /* A rule's forwardURL names it, so it needs no entry. */
    bool is_tenants;     /* That rule is a tenant's, so it does need one in the ceiling. */
    struct host claimed; /* The host that the SNI or the Host header names, or empty. */
};

struct verdict {
    bool allows;
    bool has_rules;  /* Its requests have to be read, so nothing may pass unread. */
    bool reads_path; /* A rule matches the path or puts it after its own: send it normalised. */
    bool needs_approval;
    const struct rule *rule;
    const char *key;       /* The part of the policy that decided, or NULL. */
    const char *reason;    /* Why it is refused. A guest may see this, so it names no address. */
    struct authority hint; /* What to allow for it to pass. Empty if nothing would do. */
};

/* `request` may be NULL. The verdict borrows from the policy. */
struct verdict decide(const struct policy *policy, const struct destination *to,
                      const struct http_request *request);
