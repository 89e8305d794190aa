/* A network policy, parsed. docs/reference/network.md has the format. */
#pragma once

#include "base/error.h"
#include "policy/host.h"
#include "policy/matcher.h"

#define WEBSOCKET_METHOD "WEBSOCKET"
#define POLICY_DENY_ALL "\"deny-all\""
#define POLICY_ALLOW_ALL "\"allow-all\""

enum {
    MAX_POLICY_BYTES = 256 * 1024,
    MAX_SOURCES = 256,
    MAX_SECRET_BYTES = 16 * 1024,
    MAX_CONNECTIONS_LIMIT = 1024
};

/* Where the value of a header comes from. */
struct source {
    enum source_kind {
        SOURCE_LITERAL,
        SOURCE_ENV,
        SOURCE_FILE,
        SOURCE_COMMAND
    } kind;
    const char *key;     /* Its path in the policy, as each `key` here is. */
    const char *host;    /* The pattern of its entry. */
    const char *text;    /* The value, the variable or the file. */
    const char *prefix;  /* Goes before the value, and is no secret. */
    struct span command; /* Its words, for strings_next(). */
    uint64_t ttl_ms;     /* Zero if it never changes. */
    bool is_secret, is_tenants;
    struct {
        bool is_object, has_prefix, has_ttl, has_secret;
    } written; /* Only sources that are written alike are shared. */
};

struct injection {
    const char *header;
    size_t source;
};

struct pair_matcher {
    struct matcher key, value;
    bool is_header;
};

struct rule {
    const char *key;
    struct span json;

    struct buf methods; /* For strings_next(). Empty for all. */
    struct matcher path;
    struct buf query, headers; /* Of struct pair_matcher. */

    bool denies, needs_approval, is_tenants;
    struct buf injections;
    struct http_name_set injected_names; /* To find a header that is set twice. */
    struct {
        unsigned status;    /* Zero if the rule has none. */
        struct buf headers; /* Whole lines. */
        struct span body;
    } response;
    struct {
        uint16_t port; /* Zero if the rule has none. */
        struct host host;
        struct span path; /* Without a final slash. */
    } forward;
};

enum {
    PORTS_WEB = 0,
    PORTS_ALL = UINT16_MAX + 1
};

struct entry {
    const char *key;
    const char *host; /* As host_matches() takes it. */
    uint32_t port;    /* A port, PORTS_WEB or PORTS_ALL. */
    size_t rank;      /* Higher for a host that is more specific. */
    struct buf rules;
};

struct limits {
    uint64_t connections, requests_per_second, bytes, approval_seconds;
};

struct policy {
    struct buf text;    /* Its JSON, from which its rules borrow. */
    struct buf entries; /* The most specific first. */
    struct buf allowed_subnets, denied_subnets, private_ranges;
    struct buf sources;     /* The ceiling's come first. */
    struct policy *ceiling; /* The operator's, if this is a tenant's. */
    struct limits limits;
    struct buf strings; /* Pointers to what the policy has to free. */
};

/* A wrong policy is refused whole with ERR_INVALID, and the message has the path of the key. */
int policy_parse(struct span text, struct policy **out, struct error *err);

/* A tenant's, which can only narrow `ceiling`. If that is empty, this is policy_parse(). */
int policy_parse_under(struct span text, struct span ceiling, struct policy **out,
                       struct error *err);

/* ERR_INVALID if a tenant's lists a range that is not public, and that its ceiling does not. */
int policy_check_subnets(const struct policy *policy, struct error *err);

void policy_free(struct policy *policy);

static inline void policy_drop(struct policy **policy)
{
    policy_free(take_pointer(policy));
}

#define auto_policy auto_with(policy_drop)

bool policy_allows_nothing(const struct policy *policy);

/* Whether it has a rule, or a denied range. */
bool policy_has_guards(const struct policy *policy);

/* Whether two rules are the same JSON, whatever their spacing and the order of their keys. */
bool rule_equals(const struct rule *a, const struct rule *b);
