/*
 * It trusts nothing but the policy, and looks nothing up. The steps run from the refusals that
 * nothing overrides to the rules, and each can only refuse what those before it let through.
 */
#include "policy/decide_single.h"

#include "base/text.h"

enum {
    /* A wider range that happens to hold a public address of this host does not list it. */
    OWN_V4_BITS = V4_OFFSET_BITS + 24,
    OWN_V6_BITS = 64
};

static bool is_web_port(uint16_t port)
{
    return port == 80 || port == 443;
}

bool entry_has_port(const struct entry *entry, uint16_t port)
{
    return !port || entry->port == port || entry->port == PORTS_ALL ||
           (entry->port == PORTS_WEB && is_web_port(port));
}

bool entry_covers(const struct entry *entry, const struct host *host, uint16_t port)
{
    return host_matches(entry->host, host) && entry_has_port(entry, port);
}

static bool is_everything(const struct entry *entry)
{
    return strcmp(entry->host, "*") == 0;
}

const struct entry *find_entry(const struct policy *policy, const struct host *host, uint16_t port)
{
    buf_each(&policy->entries, const struct entry, entry)
        if (entry_covers(entry, host, port))
            return entry;
    return NULL;
}

/* The most specific entry that singles this host out for rules, on any port. */
static const struct entry *find_guard(const struct policy *policy, const struct host *host)
{
    buf_each(&policy->entries, const struct entry, entry)
        if (entry->rules.len && !is_everything(entry) && host_matches(entry->host, host))
            return entry;
    return NULL;
}

/* A host with rules gets no hint, because the entry that admitted it would bypass them. */
static struct verdict add_hint(struct verdict verdict, const struct policy *policy,
                               const struct destination *to, const struct host *wanted)
{
    if (!find_guard(policy, &to->host))
        verdict.hint =
            authority_of(wanted, is_web_port(to->port) && !wanted->is_address ? 0 : to->port);
    return verdict;
}

static bool holds(const struct buf *subnets, const struct address *address, unsigned min_bits)
{
    buf_each(subnets, const struct subnet, subnet)
        if (subnet->bits >= min_bits && subnet_contains(subnet, address))
            return true;
    return false;
}

/* On a network without IPv4, NAT64 is the way to every IPv4 address, and counts as that one. */
static bool is_in(const struct buf *subnets, const struct address *address, unsigned min_bits)
{
    struct address judged = address_behind_nat64(address);
    return holds(subnets, &judged, min_bits);
}

static bool is_denied(const struct policy *policy, const struct address *address)
{
    struct address inner = address_unwrap(address);
    return holds(&policy->denied_subnets, address, 0) || holds(&policy->denied_subnets, &inner, 0);
}

/* An address that is not public must be listed: "*" and 0.0.0.0/0 list nothing. */
static struct verdict check_address(const struct policy *policy, const struct destination *to,
                                    const struct entry *entry)
{
    unsigned bits;
    struct address judged = address_behind_nat64(&to->address);
    const char *kind = address_special(&judged, &bits);
    if (!kind)
        bits = address_is_v4(&judged) ? OWN_V4_BITS : OWN_V6_BITS;
    if (to->is_own)
        kind = "its address is the host's own";

    struct host host = host_of_address(&to->address);
    const struct entry *own_entry = find_entry(policy, &host, to->port);
    bool has_entry = own_entry && !is_everything(own_entry) &&
                     (to->host.is_address || !find_guard(policy, &host));
    bool is_named = to->is_forward || (entry && !is_everything(entry));
    /* If a tenant's policy names the host, its ceiling decides about the address. */
    if (!kind || has_entry || (is_named && policy->ceiling) ||
        is_in(&policy->allowed_subnets, &to->address, bits) ||
        (is_named && is_in(&policy->private_ranges, &to->address, 0)))
        return (struct verdict){ .allows = true };
    return add_hint(refusal("privateRanges", kind), policy, to, &host);
}

static struct verdict check_claim(const struct policy *policy, const struct destination *to)
{
    if (!to->claimed.text[0] || strcmp(to->claimed.text, to->host.text) == 0)
        return (struct verdict){ .allows = true };
    if (!to->host.is_address || find_guard(policy, &to->host))
        return refusal(NULL, "it names another host than the one that it connected to");
    const struct entry *guard = find_guard(policy, &to->claimed);
    return guard ? refusal(guard->key, "a host with rules is reached only by its name")
                 : (struct verdict){ .allows = true };
}

/* One reading of one request. */
struct matching {
    const struct destination *to;
    const struct http_request *request;
    enum reading reading;
    const struct buf *path;
    size_t budget;
};

/* A header is matched as it will be sent. */
static struct span value_of(const struct matching *matching, const struct pair_matcher *pair,
                            const struct http_field *field)
{
    bool is_host = pair->is_header && http_name_is(field->name, "host");
    return is_host && matching->to->claimed.text[0] ? span_of(matching->to->claimed.text)
                                                    : field->value;
}

static bool is_same_key(const struct pair_matcher *pair, struct span a, struct span b)
{
    return pair->is_header ? http_names_equal(a, b) : span_equal(a, b);
}

/* By the strict reading every value of the key must match, and by the loose one any. */
static int match_pair(struct matching *matching, const struct pair_matcher *pair,
                      const struct buf *fields)
{
    buf_each(fields, const struct http_field, field) {
        int rc = matcher_test(&pair->key, matching->reading, field->name, &matching->budget);
        if (rc > 0)
            rc = matcher_test(&pair->value, matching->reading, value_of(matching, pair, field),
                              &matching->budget);
        buf_each(fields, const struct http_field, other) {
            if (rc <= 0 || matching->reading != READING_STRICT)
                break;
            if (other != field && is_same_key(pair, other->name, field->name))
                rc = matcher_test(&pair->value, matching->reading, other->value, &matching->budget);
        }
        if (rc)
            return rc;
    }
    return 0;
}

static int match_pairs(struct matching *matching, const struct buf *pairs, const struct buf *fields)
{
    int rc = 1;
    buf_each(pairs, const struct pair_matcher, pair)
        rc = rc > 0 ? match_pair(matching, pair, fields) : rc;
    return rc;
}

/* A WebSocket opens with a GET and can then do anything, so a rule for reading must not pass it. */
static bool match_method(const struct matching *matching, const char *wanted)
{
    const struct http_request *request = matching->request;
    if (request->opens_websocket && strcasecmp(wanted, WEBSOCKET_METHOD) == 0)
        return true;
    return (!request->opens_websocket || matching->reading == READING_LOOSE) &&
           span_is_caseless(request->methods[matching->reading], wanted);
}

static int match_rule(struct matching *matching, const struct rule *rule)
{
    const struct http_request *request = matching->request;
    struct span methods = buf_span(&rule->methods);
    bool has_method = !methods.len;
    for (const char *method; (method = strings_next(&methods));)
        has_method |= match_method(matching, method);
    if (!has_method)
        return 0;
    int rc =
        matcher_test(&rule->path, matching->reading, buf_span(matching->path), &matching->budget);
    if (rc > 0)
        rc = match_pairs(matching, &rule->query, &request->parameters);
    return rc > 0 ? match_pairs(matching, &rule->headers, &request->head->fields) : rc;
}

struct match {
    const struct rule *rule; /* NULL if none matched. */
    bool is_unfinished;      /* The budget ran out at that rule. */
};

/* The rules of every entry that covers it count, so that a narrow entry sheds none by omission. */
static struct match find_rule(const struct policy *policy, struct matching matching)
{
    buf_each(&policy->entries, const struct entry, entry) {
        if (!entry_covers(entry, &matching.to->host, matching.to->port))
            continue;
        buf_each(&entry->rules, const struct rule, rule) {
            int rc = match_rule(&matching, rule);
            if (rc != 0)
                return (struct match){ rule, rc < 0 };
        }
    }
    return (struct match){ 0 };
}

/* Whether the rule keeps a request from its server, and would not if the escape were a slash. */
static bool stops_only_the_escape(struct match match, struct matching loose)
{
    const struct rule *rule = match.rule;
    bool stops = rule && (rule->denies || rule->needs_approval || rule->response.status ||
                          rule->forward.port);
    return match.is_unfinished || (stops && match_rule(&loose, rule) <= 0);
}

/*
 * A rule for an npm scope is written with a slash, so here the strict reading takes the escape for
 * one. The loose reading still has to agree, and a rule that stops the escaped path still does.
 */
static struct match find_scoped_rule(const struct policy *policy, struct matching strict,
                                     struct matching loose, const struct rule *loose_rule)
{
    struct match escaped = find_rule(policy, strict);
    if (stops_only_the_escape(escaped, loose))
        return escaped;

    strict.path = &strict.request->scope_lower_case;
    struct match lower_case = find_rule(policy, strict);
    if (stops_only_the_escape(lower_case, loose))
        return lower_case;
    if (escaped.rule == loose_rule)
        return escaped;

    strict.path = &strict.request->scope_unescaped;
    return find_rule(policy, strict);
}

static struct verdict follow(struct match match, struct verdict verdict)
{
    if (!match.rule)
        return verdict;
    if (match.is_unfinished)
        return refusal(match.rule->key, "a pattern reached its limit of work");
    if (match.rule->denies)
        return refusal(match.rule->key, "a rule denies it");
    verdict.rule = match.rule;
    verdict.needs_approval = match.rule->needs_approval;
    verdict.key = match.rule->key;
    return verdict;
}

static void match_readings(const struct policy *policy, const struct destination *to,
                           const struct http_request *request, struct match out[READING_COUNT])
{
    struct matching strict = { to, request, READING_STRICT, &request->paths[READING_STRICT],
                               MATCH_BUDGET };
    struct matching loose = { to, request, READING_LOOSE, &request->paths[READING_LOOSE],
                              MATCH_BUDGET };
    out[READING_LOOSE] = find_rule(policy, loose);
    out[READING_STRICT] = request->scope_unescaped.len
                              ? find_scoped_rule(policy, strict, loose, out[READING_LOOSE].rule)
                              : find_rule(policy, strict);
}

static struct verdict apply_rules(const struct policy *policy, const struct destination *to,
                                  const struct http_request *request, struct verdict verdict)
{
    buf_each(&policy->entries, const struct entry, entry) {
        if (!entry_covers(entry, &to->host, to->port))
            continue;
        verdict.has_rules |= entry->rules.len > 0;
        buf_each(&entry->rules, const struct rule, rule)
            verdict.reads_path |= rule->path.kind != MATCH_ANY || rule->forward.port;
    }
    if (!request || !verdict.has_rules)
        return verdict;
    if (verdict.reads_path && !request->has_plain_path)
        return refusal(verdict.key, "its path hides a dot segment, or has a bad escape");
    struct match matches[READING_COUNT];
    match_readings(policy, to, request, matches);
    struct verdict strict = follow(matches[READING_STRICT], verdict);
    struct verdict loose = follow(matches[READING_LOOSE], verdict);
    if (request->opens_websocket && loose.allows && loose.rule && loose.rule != strict.rule &&
        loose.rule->methods.len)
        return refusal(loose.key,
                       "it opens a WebSocket, and the rule's methods lack " WEBSOCKET_METHOD);
    if (!strict.allows || !loose.allows)
        return strict.allows ? loose : strict;
    if (strict.rule != loose.rule)
        return refusal(loose.rule ? loose.key : strict.key,
                       "it can be read in two ways, which match different rules");
    return strict;
}

struct verdict decide_single(const struct policy *policy, const struct destination *to,
                             const struct http_request *request)
{
    if (to->has_address && is_denied(policy, &to->address))
        return refusal("subnets.deny", "its address is denied");
    if (to->host.is_address && (!to->has_address || !to->port))
        return refusal(NULL, "an address is no name");
    if (to->is_forward)
        return to->has_address ? check_address(policy, to, NULL)
                               : (struct verdict){ .allows = true };

    const struct entry *entry = find_entry(policy, &to->host, to->port),
                       *guard = find_guard(policy, &to->host);
    if (guard && entry && entry->rank < guard->rank)
        entry = NULL;
    bool has_subnet =
        !guard && to->host.is_address && is_in(&policy->allowed_subnets, &to->address, 0);
    if (!entry && !has_subnet)
        return add_hint(refusal("allow", find_entry(policy, &to->host, 0)
                                             ? "its port is not allowed"
                                             : "its host is not allowed"),
                        policy, to, &to->host);

    struct verdict verdict = check_claim(policy, to);
    if (verdict.allows && to->has_address)
        verdict = check_address(policy, to, entry);
    if (!verdict.allows)
        return verdict;
    verdict.key = entry ? entry->key : "subnets.allow";
    return apply_rules(policy, to, request, verdict);
}
