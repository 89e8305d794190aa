/*
 * A tenant's policy under its operator's. Both must allow, and the tenant is hostile: it chooses
 * names that lead anywhere, and its rules change a request after the ceiling has seen that.
 */
#include "policy/decide_single.h"

#include "http/head.h"

#define CEILING "the operator's"

/* Whether some host has rules on this port. Any address, under any name, could be that host. */
static bool guards_port(const struct policy *ceiling, uint16_t port)
{
    buf_each(&ceiling->entries, const struct entry, entry)
        if (entry->rules.len && port && entry_has_port(entry, port))
            return true;
    return false;
}

static bool is_named(const struct policy *ceiling, const struct destination *to)
{
    const struct entry *entry = find_entry(ceiling, &to->host, to->port);
    return entry && entry->host[0] != '*';
}

/* Beside the operator's own credential, a header could steer what that is used for. */
static bool leaves_room_for(const struct rule *operators, const struct rule *tenants)
{
    buf_each(&tenants->injections, const struct injection, injection)
        if (http_name_among(span_of(injection->header),
                            METHOD_OVERRIDE_HEADERS " " TARGET_OVERRIDE_HEADERS))
            return false;
    return !operators->injections.len && !operators->forward.port && !operators->headers.len &&
           !tenants->forward.port;
}

static bool may_change(const struct policy *ceiling, const struct destination *to,
                       const struct rule *tenants)
{
    buf_each(&ceiling->entries, const struct entry, entry)
        buf_each(&entry->rules, const struct rule, rule)
            if (entry_covers(entry, &to->host, to->port) && !leaves_room_for(rule, tenants))
                return false;
    return true;
}

/* An approver is not shown the values that a policy sets, so those may only be credentials. */
static bool sets_only_a_credential(const struct rule *tenants)
{
    buf_each(&tenants->injections, const struct injection, injection)
        if (!http_name_among(span_of(injection->header), "authorization"))
            return false;
    return true;
}

static struct verdict ask_ceiling(const struct policy *ceiling, const struct destination *to,
                                  const struct http_request *request)
{
    struct destination plain = *to;
    plain.is_forward = false;
    struct verdict verdict = decide_single(ceiling, &plain, request);
    if (!verdict.allows)
        return refusal(CEILING, verdict.reason);
    if (to->is_forward && verdict.has_rules)
        return refusal(CEILING, "a request is not forwarded to a host with rules");
    if (!guards_port(ceiling, to->port) || is_named(ceiling, to))
        return verdict;
    if (to->host.is_address)
        return refusal(CEILING, "hosts have rules on this port, so it is reached only by name");
    /* The requests are read, so the server has to prove this name and none can give another. */
    verdict.has_rules = true;
    return verdict;
}

struct verdict decide(const struct policy *policy, const struct destination *to,
                      const struct http_request *request)
{
    const struct policy *ceiling = policy->ceiling;
    if (ceiling && to->is_forward && !to->is_tenants)
        return decide_single(ceiling, to, request);
    struct verdict own = decide_single(policy, to, request);
    if (!ceiling || !own.allows)
        return own;
    struct verdict top = ask_ceiling(ceiling, to, request);
    if (!top.allows)
        return top;

    bool changes = own.rule && (own.rule->injections.len || own.rule->forward.port);
    bool answers = own.rule && own.rule->response.status;
    if (top.rule && (top.rule->response.status || !(changes || answers))) {
        own.rule = top.rule;
        own.key = CEILING;
    } else if (changes && !may_change(ceiling, to, own.rule)) {
        return refusal(own.key,
                       "the operator's rules for this host leave no room to change a request");
    } else if (changes && top.needs_approval && !sets_only_a_credential(own.rule)) {
        return refusal(own.key, "a request that the operator holds can get only authorization set");
    }
    own.has_rules |= top.has_rules;
    own.reads_path |= top.reads_path;
    own.needs_approval =
        (own.needs_approval || top.needs_approval) && !(own.rule && own.rule->response.status);
    return own;
}
