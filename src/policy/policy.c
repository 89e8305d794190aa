/* Anything that this reader does not know is an error: a misspelt "deny" must not pass. */
#include "policy/parser.h"

#include "base/text.h"

#include <errno.h>
#include <stdio.h>

enum {
    FORMAT_VERSION = 1,
    MAX_APPROVAL_SECONDS = 24 * 3600,
    MAX_REQUESTS_PER_SECOND = 100000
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

static bool add_entry(const struct parser *p, const struct node *node, const char *text,
                      const struct node *rules)
{
    char pattern[HOST_SIZE + 2];
    struct span host, port;
    uint16_t number = 0;
    if (!authority_split(span_of(text), &host, &port) || !parse_pattern(host, pattern) ||
        (port.len && !span_is(port, "*") && !port_parse(port, &number)))
        return node_refuse(p, node,
                           "is not a host, like example.com, *.example.com or example.com:5432");
    struct entry *entry = parser_append(p, &p->policy->entries, sizeof(*entry));
    if (!entry)
        return false;
    size_t rule_count = rules ? json_array_size(rules->json) : 0;
    /* Rules are for HTTP, and on every port they would leave no other protocol a way out. */
    bool is_everything = !port.len && span_is(host, "*") && !rule_count;
    *entry = (struct entry){ node_key(p, node), parser_keep(p, pattern),
                             is_everything || span_is(port, "*") ? PORTS_ALL : number,
                             pattern[0] == '*' ? strlen(pattern) : sizeof(pattern) };
    for (size_t i = 0; i < rule_count; i++) {
        struct node item = node_item(rules, i);
        struct rule *rule = parser_append(p, &entry->rules, sizeof(*rule));
        if (!rule || !rule_parse(p, &item, entry->host, rule))
            return false;
    }
    return true;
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
    return strcmp(a->host, b->host) ?: port_order(a) - port_order(b);
}

static bool sort_entries(const struct parser *p)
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
        if (last && compare_entries(last, entry) == 0) {
            error_format(p->err, 0, "%s and %s are the same host, and both have rules", last->key,
                         entry->key);
            return false;
        }
        last = entry;
    }
    return true;
}

static bool parse_allow(const struct parser *p, const struct node *allow)
{
    const char *key;
    json_t *value;
    json_object_foreach(allow->json, key, value) {
        struct node rules = { value, allow, key };
        if (!node_is(p, &rules, JSON_ARRAY) || !add_entry(p, &rules, key, &rules))
            return false;
    }
    for (size_t i = 0; i < json_array_size(allow->json); i++) {
        struct node item = node_item(allow, i);
        if (!node_is(p, &item, JSON_STRING) ||
            !add_entry(p, &item, json_string_value(item.json), NULL))
            return false;
    }
    if (allow->json && !json_is_object(allow->json) && !json_is_array(allow->json))
        return node_refuse(p, allow, "must be an array of hosts, or an object of their rules");
    return sort_entries(p);
}

static bool parse_ranges(const struct parser *p, const struct node *parent, const char *key,
                         struct buf *out)
{
    struct node list = node_member(parent, key);
    for (size_t i = 0; i < json_array_size(list.json); i++) {
        struct node item = node_item(&list, i);
        struct subnet *subnet = parser_append(p, out, sizeof(*subnet));
        if (!subnet)
            return false;
        if (!subnet_parse(span_of(json_string_value(item.json)), subnet))
            return node_refuse(p, &item,
                               "is not a range like 10.20.0.0/16, with no bit set past its length");
    }
    return node_is(p, &list, JSON_ARRAY);
}

static bool parse_limits(const struct parser *p, const struct node *node)
{
    struct limits *limits = &p->policy->limits;
    const struct {
        const char *key;
        uint64_t max, *place;
    } numbers[] = {
        { "connections", MAX_CONNECTIONS_LIMIT, &limits->connections },
        { "requestsPerSecond", MAX_REQUESTS_PER_SECOND, &limits->requests_per_second },
        { "bytes", INT64_MAX, &limits->bytes },
        { "approvalSeconds", MAX_APPROVAL_SECONDS, &limits->approval_seconds },
    };
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        struct node member = node_member(node, numbers[i].key);
        uint64_t most = p->policy->ceiling ? *numbers[i].place : UINT64_MAX;
        if (!node_number(p, &member, 1, numbers[i].max, numbers[i].place))
            return false;
        *numbers[i].place = MIN(*numbers[i].place, most);
    }
    return node_has_only(p, node, "connections requestsPerSecond bytes approvalSeconds");
}

static bool parse_root(const struct parser *p, const struct node *root)
{
    struct policy *policy = p->policy;
    struct span word = span_of(json_string_value(root->json));
    if (span_is(word, "allow-all"))
        return add_entry(p, root, "*", NULL);
    if (!json_is_object(root->json))
        return span_is(word, "deny-all") ||
               node_refuse(p, root, "must be an object, \"deny-all\" or \"allow-all\"");

    struct node version = node_member(root, "version"), allow = node_member(root, "allow"),
                subnets = node_member(root, "subnets"), limits = node_member(root, "limits");
    if (version.json && json_integer_value(version.json) != FORMAT_VERSION)
        return node_refuse(p, &version, "must be %d: any other needs a later Cordon",
                           FORMAT_VERSION);
    struct node ranges = node_member(root, "privateRanges");
    if (policy->ceiling && ranges.json)
        return node_refuse(p, &ranges, "is the operator's to give");
    return node_has_only(p, root, "version allow subnets privateRanges limits") &&
           parse_allow(p, &allow) && node_has_only(p, &subnets, "allow deny") &&
           parse_ranges(p, &subnets, "allow", &policy->allowed_subnets) &&
           parse_ranges(p, &subnets, "deny", &policy->denied_subnets) &&
           parse_ranges(p, root, "privateRanges", &policy->private_ranges) &&
           parse_limits(p, &limits);
}

static int load_json(struct span text, json_t **out, struct error *err)
{
    json_error_t problem;
    if (text.len > MAX_POLICY_BYTES)
        return fail(err, ERR_INVALID, "the policy exceeds the %d byte size limit",
                    MAX_POLICY_BYTES);
    if ((*out =
             json_loadb(text.data, text.len, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem)))
        return 0;
    /* jansson quotes the text that it stopped at, which may be a secret unless it is a key. */
    char *quote = strstr(problem.text, " near '");
    if (quote && json_error_code(&problem) != json_error_duplicate_key)
        *quote = '\0';
    return fail(err, ERR_INVALID, "line %d, column %d is not valid JSON: %s", problem.line,
                problem.column, problem.text);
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
        return fail(err, -ENOMEM, "out of memory");
    int rc = ceiling.len ? policy_parse(ceiling, &policy->ceiling, err) : 0;
    if (rc < 0 || (rc = load_json(text, &policy->json, err)) < 0)
        return rc;
    policy->limits = policy->ceiling ? policy->ceiling->limits : default_limits;
    if (policy->ceiling)
        buf_add_span(&policy->sources, buf_span(&policy->ceiling->sources));
    bool is_valid = parse_root(&(struct parser){ policy, err }, &(struct node){ policy->json });
    if (policy->strings.failed || policy->sources.failed)
        return fail(err, -ENOMEM, "out of memory");
    if (!is_valid)
        return ERR_INVALID;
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
    struct buf *arrays[] = { &policy->entries,        &policy->allowed_subnets,
                             &policy->denied_subnets, &policy->private_ranges,
                             &policy->sources,        &policy->strings };
    for (size_t i = 0; i < ARRAY_LEN(arrays); i++)
        buf_free(arrays[i]);
    json_decref(policy->json);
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
