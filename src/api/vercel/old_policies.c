/* The form of a network policy that clients before version 2 send: a mode, with lists. */
#include "api/vercel/vercel.h"
#include "base/json.h"
#include "base/text.h"

struct old_policy {
    struct field mode, domains, allowed_ranges, denied_ranges, injections;
};

struct old_rule {
    struct field domain, headers, match;
};

/* Takes over the rule. */
static bool add_rule(json_t *allow, const char *domain, json_t *rule)
{
    if (!json_object_get(allow, domain))
        json_object_set_new(allow, domain, json_array());
    return json_array_append_new(json_object_get(allow, domain), rule) == 0;
}

/* NULL if it is absent. */
static json_t *parse(const struct field *field)
{
    if (!field_is_set(field))
        return NULL;
    return json_loadb(field->json.data, field->json.len, JSON_DECODE_ANY, NULL);
}

static int add_injection(const struct field *item, json_t *allow, struct error *err)
{
    static const struct member members[] = {
        { "domain", FIELD_AT(struct old_rule, domain), .is_required = true },
        { "headers", FIELD_AT(struct old_rule, headers), .is_required = true },
        { "match", FIELD_AT(struct old_rule, match) },
        { 0 },
    };
    struct old_rule injection = { 0 };
    int rc = members_read(item, members, &injection, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf domain = { 0 };
    rc = field_text(&injection.domain, URL_SIZE, &domain, err);
    if (rc < 0)
        return rc;

    /* Without its match, the rule would give its headers to every request. */
    json_auto_t *match = parse(&injection.match);
    if (field_is_set(&injection.match) && !match)
        return field_refuse(&injection.match, err, "cannot be read");

    json_t *rule = json_pack("{sO*s[{so}]}", "match", match, "transform", "headers",
                             parse(&injection.headers));
    if (!add_rule(allow, buf_span(&domain).data, rule))
        return field_refuse(item, err, "cannot be read");
    return 0;
}

static int add_domain(const struct field *item, json_t *allow, struct error *err)
{
    auto_buf struct buf domain = { 0 };
    int rc = field_text(item, URL_SIZE, &domain, err);
    if (rc < 0)
        return rc;
    if (json_object_set_new(allow, buf_span(&domain).data, json_array()) < 0)
        return fail_memory(err);
    return 0;
}

static int add_each(const struct field *list,
                    int (*add)(const struct field *item, json_t *allow, struct error *err),
                    json_t *allow, struct error *err)
{
    if (!field_is_set(list))
        return 0;

    int rc = field_check_array(list, err);
    for (struct field rest = *list, item; rc == 0 && field_next_item(&rest, &item);)
        rc = add(&item, allow, err);
    return rc;
}

static int add_allowed_domains(const struct old_policy *policy, struct buf *out, struct error *err)
{
    json_auto_t *allow = json_object();
    int rc = add_each(&policy->domains, add_domain, allow, err);
    if (rc < 0)
        return rc;

    rc = add_each(&policy->injections, add_injection, allow, err);
    if (rc < 0 || !json_object_size(allow))
        return rc;

    auto_free char *text = json_dumps(allow, JSON_COMPACT);
    json_add_raw_member(out, "allow", span_of(text));
    return text ? 0 : fail_memory(err);
}

static void add_subnets(const struct old_policy *policy, struct buf *out)
{
    bool allows = field_is_set(&policy->allowed_ranges);
    bool denies = field_is_set(&policy->denied_ranges);
    if (!allows && !denies)
        return;
    json_add_raw_member(out, "subnets", span_of("{"));
    if (allows)
        json_add_raw_member(out, "allow", policy->allowed_ranges.json);
    if (denies)
        json_add_raw_member(out, "deny", policy->denied_ranges.json);
    buf_add_char(out, '}');
}

int policy_decode_old(const struct field *field, struct document *out, struct error *err)
{
    static const struct member members[] = {
        { "mode", FIELD_AT(struct old_policy, mode) },
        { "allowedDomains", FIELD_AT(struct old_policy, domains) },
        { "allowedCIDRs", FIELD_AT(struct old_policy, allowed_ranges) },
        { "deniedCIDRs", FIELD_AT(struct old_policy, denied_ranges) },
        { "injectionRules", FIELD_AT(struct old_policy, injections) },
        { 0 },
    };
    struct old_policy policy = { 0 };
    int rc = members_read(field, members, &policy, err);
    if (rc < 0)
        return rc;

    buf_add_char(&out->text, '{');
    rc = add_allowed_domains(&policy, &out->text, err);
    if (rc < 0)
        return rc;

    add_subnets(&policy, &out->text);
    buf_add_char(&out->text, '}');
    if (span_is(buf_span(&out->text), "{}")) {
        buf_truncate(&out->text, 0);
        buf_add_str(&out->text, POLICY_DENY_ALL);
    }
    return out->text.failed ? fail_memory(err) : 0;
}
