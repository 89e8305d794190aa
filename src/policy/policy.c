/* Reads a policy. Any key that it does not know is an error: a misspelt "deny" must not pass. */
#include "policy/parser.h"

#include "base/value_check.h"

#include <stdio.h>

#define FORMAT_VERSION "1"

enum {
    MAX_DEPTH = 64,
    MAX_APPROVAL_SECONDS = 24 * 3600,
    MAX_REQUESTS_PER_SECOND = 100000
};

/* A null is refused: to take it for an absent key could drop a guard. */
static const struct field_dialect dialect = {
    .null_is_value = true,
    .wants_digits = true,
    .refuse = parser_refuse_at_path,
};

static const struct limits default_limits = {
    .connections = 256,
    .requests_per_second = 1000,
    .bytes = UINT64_C(100) << 30,
    .approval_seconds = 300,
};

static bool parse_pattern(struct span text, char out[HOST_SIZE + 2])
{
    struct host host;
    bool is_wild = span_starts(text, "*.");
    if (span_is(text, "*"))
        return snprintf(out, HOST_SIZE + 2, "*") > 0;
    return host_parse_written(span_skip(text, is_wild ? 2 : 0), &host) &&
           !(is_wild && host.is_address) &&
           snprintf(out, HOST_SIZE + 2, "%s%s", is_wild ? "*." : "", host.text) > 0;
}

/* `field` is the host's array of rules, or else the string that names the host. */
static int add_entry(const struct parser *p, const struct field *field, const char *text)
{
    char pattern[HOST_SIZE + 2];
    struct span host, port;
    uint16_t number = 0;
    if (!authority_split(span_of(text), &host, &port) || !parse_pattern(host, pattern) ||
        (port.len && !span_is(port, "*") && !port_parse(port, &number)))
        return field_refuse(field, p->err,
                            "is not a host, like example.com, *.example.com or example.com:5432");

    struct entry *entry = parser_append(&p->policy->entries, sizeof(*entry));
    if (!entry)
        return fail_memory(p->err);
    auto_buf struct buf canonical = { 0 };
    buf_add_str(&canonical, pattern);
    entry->key = parser_path(p, field);
    entry->host = parser_keep(p, &canonical).data;
    entry->rank = pattern[0] == '*' ? strlen(pattern) : sizeof(pattern);

    for (struct field rest = *field, item; field_next_item(&rest, &item);) {
        struct rule *rule = parser_append(&entry->rules, sizeof(*rule));
        if (!rule)
            return fail_memory(p->err);
        int rc = rule_parse(p, &item, entry->host, rule);
        if (rc < 0)
            return rc;
    }

    /* Rules are for HTTP, and on every port they would leave no other protocol a way out. */
    bool is_everything = !port.len && span_is(host, "*") && !entry->rules.len;
    entry->port = is_everything || span_is(port, "*") ? PORTS_ALL : number;
    return 0;
}

/* Among equal hosts, one port comes before the web's two, and those before all. */
static int port_order(const struct entry *entry)
{
    return entry->port == PORTS_WEB ? PORTS_ALL : (int)entry->port + (entry->port == PORTS_ALL);
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank > b->rank ? -1 : 1;
    int order = strcmp(a->host, b->host);
    return order ? order : port_order(a) - port_order(b);
}

static int sort_entries(const struct parser *p)
{
    struct entry *entries = buf_items(&p->policy->entries, struct entry);
    size_t count = buf_count(&p->policy->entries, struct entry);
    if (count)
        qsort(entries, count, sizeof(*entries), compare_entries);
    /* Nothing would say whose rules come first. */
    const struct entry *last = NULL;
    buf_each(&p->policy->entries, const struct entry, entry) {
        if (!entry->rules.len)
            continue;
        if (last && compare_entries(last, entry) == 0)
            return fail(p->err, ERR_INVALID, "%s and %s are the same host, and both have rules",
                        last->key, entry->key);
        last = entry;
    }
    return 0;
}

static int parse_allow(const struct parser *p, const struct field *allow)
{
    if (field_is_set(allow) && !field_is_object(allow) && !field_is_array(allow))
        return field_refuse(allow, p->err,
                            "must be an array of hosts, or an object of their rules");

    const char *host;
    for (struct field rest = *allow, rules; parser_next_member(p, &rest, &host, &rules);) {
        int rc = field_check_array(&rules, p->err);
        if (rc == 0)
            rc = add_entry(p, &rules, host);
        if (rc < 0)
            return rc;
    }
    for (struct field rest = *allow, item; field_next_item(&rest, &item);) {
        int rc = parser_text(p, &item, &host);
        if (rc == 0)
            rc = add_entry(p, &item, host);
        if (rc < 0)
            return rc;
    }
    return sort_entries(p);
}

static int read_ranges(const struct field *list, const struct member *member, void *subnets,
                       struct error *err)
{
    for (struct field rest = *list, item; field_next_item(&rest, &item);) {
        auto_buf struct buf text = { 0 };
        struct subnet *subnet = parser_append(subnets, sizeof(*subnet));
        if (!subnet)
            return fail_memory(err);
        if (field_text(&item, SIZE_MAX, &text, err) < 0 || !subnet_parse(buf_span(&text), subnet))
            return field_refuse(
                &item, err, "is not a range like 10.20.0.0/16, with no bit set past its length");
    }
    return field_check_array(list, err);
}

static const struct member subnets_members[] = {
    { "allow", read_ranges, offsetof(struct policy, allowed_subnets) },
    { "deny", read_ranges, offsetof(struct policy, denied_subnets) },
    { 0 },
};

static const struct member limits_members[] = {
    { "connections", NUMBER_AT(struct limits, connections, 1, MAX_CONNECTIONS_LIMIT) },
    { "requestsPerSecond",
      NUMBER_AT(struct limits, requests_per_second, 1, MAX_REQUESTS_PER_SECOND) },
    { "bytes", NUMBER_AT(struct limits, bytes, 1, INT64_MAX) },
    { "approvalSeconds", NUMBER_AT(struct limits, approval_seconds, 1, MAX_APPROVAL_SECONDS) },
    { 0 },
};

static int parse_limits(const struct parser *p, const struct field *field)
{
    struct limits *limits = &p->policy->limits;
    int rc = members_read(field, limits_members, limits, p->err);
    if (rc < 0 || !p->policy->ceiling)
        return rc;

    const struct limits *most = &p->policy->ceiling->limits;
    limits->connections = MIN(limits->connections, most->connections);
    limits->requests_per_second = MIN(limits->requests_per_second, most->requests_per_second);
    limits->bytes = MIN(limits->bytes, most->bytes);
    limits->approval_seconds = MIN(limits->approval_seconds, most->approval_seconds);
    return 0;
}

struct root_fields {
    struct field version, allow, subnets, private_ranges, limits;
};

static const struct member root_members[] = {
    { "version", FIELD_AT(struct root_fields, version) },
    { "allow", FIELD_AT(struct root_fields, allow) },
    { "subnets", FIELD_AT(struct root_fields, subnets) },
    { "privateRanges", FIELD_AT(struct root_fields, private_ranges) },
    { "limits", FIELD_AT(struct root_fields, limits) },
    { 0 },
};

static int read_root(const struct parser *p, const struct field *root, struct root_fields *out)
{
    /* The version is checked first, because a later one explains any unknown key. */
    int rc = members_read_known(root, root_members, out, p->err);
    if (rc < 0)
        return rc;
    if (field_is_set(&out->version) && !span_is(out->version.json, FORMAT_VERSION))
        return field_refuse(&out->version, p->err,
                            "must be " FORMAT_VERSION ": any other needs a later Cordon");
    if (p->policy->ceiling && field_is_set(&out->private_ranges))
        return field_refuse(&out->private_ranges, p->err, "is the operator's to give");
    return members_read(root, root_members, out, p->err);
}

static int parse_object(const struct parser *p, const struct field *root)
{
    struct root_fields given = { 0 };
    int rc = read_root(p, root, &given);
    if (rc < 0)
        return rc;

    rc = parse_allow(p, &given.allow);
    if (rc < 0)
        return rc;

    rc = members_read(&given.subnets, subnets_members, p->policy, p->err);
    if (rc < 0)
        return rc;

    rc = read_ranges(&given.private_ranges, NULL, &p->policy->private_ranges, p->err);
    if (rc < 0)
        return rc;

    return parse_limits(p, &given.limits);
}

static int parse_root(const struct parser *p, const struct field *root)
{
    if (field_is_object(root))
        return parse_object(p, root);

    char word[sizeof("allow-all")] = "";
    field_copy(root, word, sizeof(word), p->err);
    if (strcmp(word, "allow-all") == 0)
        return add_entry(p, root, "*");
    if (strcmp(word, "deny-all") == 0)
        return 0;
    return field_refuse(root, p->err, "must be an object, \"deny-all\" or \"allow-all\"");
}

/* Its messages give a place and quote nothing, so they cannot show a secret. */
static int check_json(struct span text, struct error *err)
{
    if (text.len > MAX_POLICY_BYTES)
        return fail(err, ERR_INVALID, "the policy exceeds the %d byte size limit",
                    MAX_POLICY_BYTES);
    int rc = value_check_plain(text, MAX_DEPTH, err);
    if (rc == -EBADMSG)
        return fail(err, ERR_INVALID, "the policy is not valid JSON: %s", err->message);
    return rc;
}

int policy_parse(struct span text, struct policy **out, struct error *err)
{
    return policy_parse_under(text, span_of(""), out, err);
}

int policy_parse_under(struct span text, struct span ceiling, struct policy **out,
                       struct error *err)
{
    auto_policy struct policy *policy = calloc(1, sizeof(*policy));
    if (!policy)
        return fail_memory(err);

    policy->limits = default_limits;
    if (ceiling.len) {
        int rc = policy_parse(ceiling, &policy->ceiling, err);
        if (rc < 0)
            return rc;
        policy->limits = policy->ceiling->limits;
        buf_add_span(&policy->sources, buf_span(&policy->ceiling->sources));
    }

    int rc = check_json(text, err);
    if (rc < 0)
        return rc;
    buf_add_span(&policy->text, text);
    if (policy->text.failed)
        return fail_memory(err);

    struct parser p = { policy, err };
    struct field root = { buf_span(&policy->text), .dialect = &dialect };
    rc = parser_finish(&p, parse_root(&p, &root));
    if (rc < 0)
        return rc;

    *out = take_pointer(&policy);
    return 0;
}

static bool lists(const struct buf *subnets, const struct subnet *wanted, unsigned min_bits)
{
    buf_each(subnets, const struct subnet, subnet)
        if (subnet->bits >= min_bits && subnet->bits <= wanted->bits &&
            subnet_contains(subnet, &wanted->base))
            return true;
    return false;
}

int policy_check_subnets(const struct policy *policy, struct error *err)
{
    unsigned bits;
    buf_each(&policy->allowed_subnets, const struct subnet, subnet)
        if (address_special(&subnet->base, &bits) && subnet->bits >= bits &&
            !lists(&policy->ceiling->allowed_subnets, subnet, bits))
            return fail(err, ERR_INVALID,
                        "subnets.allow has the range at %s, which is not public: only the operator "
                        "can allow it",
                        host_of_address(&subnet->base).text);
    return 0;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    buf_each(&policy->entries, struct entry, entry) {
        buf_each(&entry->rules, struct rule, rule)
            rule_free(rule);
        buf_free(&entry->rules);
    }
    buf_each(&policy->strings, char *, string)
        free(*string);
    buf_free(&policy->entries);
    buf_free(&policy->allowed_subnets);
    buf_free(&policy->denied_subnets);
    buf_free(&policy->private_ranges);
    buf_free(&policy->sources);
    buf_free(&policy->strings);
    buf_free(&policy->text);
    policy_free(policy->ceiling);
    free(policy);
}

bool policy_allows_nothing(const struct policy *policy)
{
    return !policy->entries.len && !policy->allowed_subnets.len;
}

bool policy_has_guards(const struct policy *policy)
{
    buf_each(&policy->entries, const struct entry, entry)
        if (entry->rules.len)
            return true;
    return policy->denied_subnets.len;
}
