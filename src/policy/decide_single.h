/* The verdict of a single policy, without its ceiling. Only decide() may ask for it. */
#pragma once

#include "policy/decide.h"

static inline struct verdict refusal(const char *key, const char *reason)
{
    return (struct verdict){ .key = key, .reason = reason };
}

struct verdict decide_single(const struct policy *policy, const struct destination *to,
                             const struct http_request *request);

/* The most specific entry that covers the host and port, or NULL. Port zero is any. */
const struct entry *find_entry(const struct policy *policy, const struct host *host, uint16_t port);
bool entry_covers(const struct entry *entry, const struct host *host, uint16_t port);
bool entry_has_port(const struct entry *entry, uint16_t port);
