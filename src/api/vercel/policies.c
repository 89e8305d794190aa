/* Network policies, between Vercel's forms and ours. What it sends is a subset of ours. */
#include "api/vercel/vercel.h"
#include "base/json.h"
#include "base/text.h"

int policy_decode(const struct field *field, struct document *out, struct error *err)
{
    struct field mode = field_of(field, "mode");
    if (text_among(mode.json, "\"custom\" \"default-deny\""))
        return policy_decode_old(field, out, err);
    if (span_is(mode.json, "\"default-allow\""))
        mode.json = span_of(POLICY_ALLOW_ALL);
    if (mode.json.len && (!text_among(mode.json, POLICY_ALLOW_ALL " " POLICY_DENY_ALL) ||
                          field_check_object(field, "mode", err) < 0))
        return fail(err, ERR_INVALID,
                    "a network policy has either allow and subnets, or only a mode of allow-all "
                    "or deny-all");
    buf_add_span(&out->text, mode.json.len ? mode.json : field->json);
    return out->text.failed ? fail_memory(err) : 0;
}

static json_t *describe_rule(const char *domain, json_t *rule)
{
    static const char *const dimensions[] = { "path", "method", "queryString", "headers" };
    json_t *match = json_object_get(rule, "match"), *names = json_array();
    for (size_t i = 0; i < ARRAY_LEN(dimensions); i++)
        if (json_object_get(match, dimensions[i]))
            json_array_append_new(names, json_string(dimensions[i]));
    return json_pack("{sssO*so}", "domain", domain, "match", match, "matchDimensions", names);
}

static json_t *list_header_names(json_t *transform)
{
    json_t *names = json_array(), *step, *value;
    const char *name;
    size_t index;
    json_array_foreach(transform, index, step)
        json_object_foreach(json_object_get(step, "headers"), name, value)
            json_array_append_new(names, json_string(name));
    return names;
}

static void add_rule(json_t *root, const char *list, json_t *summary, const char *key,
                     json_t *value)
{
    if (!json_object_get(root, list))
        json_object_set_new(root, list, json_array());
    json_object_set_new(summary, key, value);
    json_array_append_new(json_object_get(root, list), summary);
}

static void add_rules(json_t *root, const char *domain, json_t *rules)
{
    json_t *rule;
    size_t index;
    json_array_foreach(rules, index, rule) {
        json_t *transform = json_object_get(rule, "transform");
        if (transform)
            add_rule(root, "injectionRules", describe_rule(domain, rule), "headerNames",
                     list_header_names(transform));

        json_t *url = json_object_get(rule, "forwardURL");
        if (url)
            add_rule(root, "forwardRules", describe_rule(domain, rule), "forwardURL",
                     json_incref(url));

        json_t *status = json_object_get(json_object_get(rule, "response"), "statusCode");
        if (status)
            add_rule(root, "responseRules", describe_rule(domain, rule), "statusCode",
                     json_incref(status));
    }
}

/* `document` has what Vercel's form has no place for, such as a rule that denies. */
static json_t *summarise(json_t *document)
{
    if (json_is_string(document))
        return json_pack("{sO}", "mode", document);
    json_t *allow = json_object_get(document, "allow"),
           *subnets = json_object_get(document, "subnets"), *rules;
    json_t *domains = json_is_object(allow) ? json_array() : json_incref(allow);
    json_t *root = json_pack("{ssso*sO*sO*sO}", "mode", "custom", "allowedDomains", domains,
                             "allowedCIDRs", json_object_get(subnets, "allow"), "deniedCIDRs",
                             json_object_get(subnets, "deny"), "document", document);
    const char *domain;
    json_object_foreach(root ? allow : NULL, domain, rules) {
        json_array_append_new(domains, json_string(domain));
        add_rules(root, domain, rules);
    }
    return root;
}

int policy_describe(struct request *r, const char *sandbox, struct buf *out)
{
    auto_document struct document policy = { 0 };
    int rc = sandboxes_read_policy(r->service, &r->caller, sandbox, &policy, &r->err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;

    auto_buf struct buf shown = { 0 };
    rc = document_show(&policy, &shown, &r->err);
    if (rc < 0)
        return rc;

    json_auto_t *document = json_loads(shown.data, JSON_DECODE_ANY, NULL);
    json_auto_t *summary = summarise(document);
    auto_free char *text = json_dumps(summary, JSON_COMPACT);
    json_add_raw_member(out, "networkPolicy", span_of(text));
    return text ? 0 : fail_memory(&r->err);
}
