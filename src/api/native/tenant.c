/* A tenant's own settings, usage, keys and audit log. */
#include "api/native/native.h"
#include "api/native/usage_formats.h"
#include "base/json.h"
#include "service/sandboxes/machines.h"
#include "service/tenants/keys.h"
#include "service/tenants/tenants.h"

#include <inttypes.h>

static void add_key(struct buf *out, const struct key *key, const char *secret)
{
    buf_add_char(out, '{');
    json_add_text_member(out, "id", key->id);
    json_add_text_member(out, "role", key->role);
    json_add_span_member(out, "label", span_of(key->label));
    json_add_count_member(out, "createdAtMs", key->created_ms);
    if (key->expires_ms)
        json_add_count_member(out, "expiresAtMs", key->expires_ms);
    if (key->revoked_ms)
        json_add_count_member(out, "revokedAtMs", key->revoked_ms);
    json_add_text_member(out, "secret", secret);
    buf_add_char(out, '}');
}

static void add_amounts(struct buf *out, const char *key, uint64_t runs, uint64_t sandboxes,
                        uint64_t memory_bytes, uint64_t snapshot_bytes)
{
    json_add_raw_member(out, key, span_of("{"));
    json_add_count_member(out, "runs", runs);
    json_add_count_member(out, "sandboxes", sandboxes);
    json_add_count_member(out, "memoryBytes", memory_bytes);
    json_add_count_member(out, "snapshotBytes", snapshot_bytes);
}

int get_tenant(struct request *r)
{
    const struct tenant *tenant = &r->caller.tenant;
    struct load usage;
    int rc = tenants_read_usage(r->service, &r->caller, &usage, &r->err);
    if (rc < 0)
        return rc;

    bool has_sandboxes = machines_are_available(r->service, &r->err) == 0;
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    json_add_text_member(&json, "name", tenant->name);
    json_add_key(&json, "key");
    add_key(&json, &r->caller.key, NULL);
    json_add_raw_member(&json, "hasSandboxes", span_of(has_sandboxes ? "true" : "false"));
    add_amounts(&json, "quotas", tenant->max_runs, tenant->max_sandboxes, tenant->max_memory_bytes,
                tenant->max_snapshot_bytes);
    json_add_count_member(&json, "requestsPerSecond", tenant->max_rate);
    json_add_count_member(&json, "runMs", tenant->max_run_ms);
    json_add_count_member(&json, "sessionMs", tenant->max_lifetime_ms);
    json_add_count_member(&json, "approvalMs", tenant->approval_ms);
    json_add_count_member(&json, "keepRunsMs", tenant->keep_runs_ms);
    if (tenant->keep_logs_ms)
        json_add_count_member(&json, "keepLogsMs", tenant->keep_logs_ms);
    if (tenant->keep_audit_ms)
        json_add_count_member(&json, "keepAuditMs", tenant->keep_audit_ms);
    json_add_count_member(&json, "auditBytes", tenant->max_audit_bytes);
    buf_add_char(&json, '}');
    add_amounts(&json, "usage", usage.runs, usage.sandboxes, usage.memory_bytes,
                usage.snapshot_bytes);
    json_add_count_member(&json, "auditBytes", r->caller.audit_bytes);
    buf_add_str(&json, "}}");
    return reply_json(r, 200, &json);
}

int get_usage(struct request *r)
{
    int rc = query_refuse_others(r, "from to by format");
    if (rc < 0)
        return rc;

    unsigned step = USAGE_WHOLE, is_csv = false;
    rc = query_choice(r, "by", USAGE_STEP_NAMES, &step);
    if (rc < 0)
        return rc;

    rc = query_choice(r, "format", "json csv", &is_csv);
    if (rc < 0)
        return rc;

    auto_buf struct buf lines = { 0 };
    struct usage_query query = { query_text(r, "from"), query_text(r, "to"), step };
    rc = usage_report(r->service, &r->caller, &query, &lines, &r->err);
    if (rc < 0)
        return rc;

    auto_buf struct buf text = { 0 };
    if (!is_csv) {
        usage_add_json(&text, &lines);
        return reply_json(r, 200, &text);
    }
    usage_add_csv(&text, &lines);
    if (text.failed)
        return fail_memory(&r->err);
    return reply(r, 200, "text/csv; charset=utf-8", buf_span(&text));
}

static void add_entry(const struct audit_entry *entry, void *data)
{
    struct listing *listing = data;
    char cursor[24];
    snprintf(cursor, sizeof(cursor), "%" PRIu64, entry->number);
    if (!listing_admit(listing, span_of(cursor)))
        return;
    buf_add_char(&listing->json, '{');
    json_add_count_member(&listing->json, "number", entry->number);
    json_add_count_member(&listing->json, "timeMs", entry->time_ms);
    json_add_text_member(&listing->json, "actor", entry->actor);
    json_add_text_member(&listing->json, "action", entry->action);
    json_add_text_member(&listing->json, "subject", entry->subject);
    json_add_text_member(&listing->json, "detail", entry->detail);
    buf_add_char(&listing->json, '}');
}

int get_audit(struct request *r)
{
    int rc = query_refuse_others(r, "limit cursor");
    if (rc < 0)
        return rc;

    auto_listing struct listing listing = { 0 };
    struct page page;
    rc = listing_begin(r, "entries", &listing, &page);
    if (rc < 0)
        return rc;

    uint64_t after = 0;
    rc = query_number(r, "cursor", 0, INT64_MAX, &after);
    if (rc < 0)
        return rc;

    rc =
        tenants_list_audit(r->service, &r->caller, after, page.limit, add_entry, &listing, &r->err);
    if (rc < 0)
        return rc;
    return reply_listing(r, &listing);
}

int get_keys(struct request *r)
{
    int rc = query_refuse_others(r, "limit cursor");
    if (rc < 0)
        return rc;

    auto_listing struct listing listing = { 0 };
    struct page page;
    rc = listing_begin(r, "keys", &listing, &page);
    if (rc < 0)
        return rc;

    auto_buf struct buf keys = { 0 };
    rc = keys_list(r->service, &r->caller, NULL, &keys, &r->err);
    if (rc < 0)
        return rc;

    bool has_begun = !page.after.len;
    buf_each(&keys, const struct key, key) {
        struct span id = { key->id, strlen(key->id) };
        if (has_begun && listing_admit(&listing, id))
            add_key(&listing.json, key, NULL);
        has_begun |= span_equal(page.after, id);
    }
    if (!has_begun)
        return fail(&r->err, ERR_INVALID, UNKNOWN_CURSOR);
    return reply_listing(r, &listing);
}

static int reply_key(struct request *r, unsigned status, const struct key *key, const char *secret)
{
    auto_buf struct buf json = { 0 };
    add_key(&json, key, secret);
    return reply_json(r, status, &json);
}

int post_key(struct request *r)
{
    static const struct member members[] = {
        { "role", CHARS_AT(struct key, role), .is_required = true },
        { "label", CHARS_AT(struct key, label) },
        { "expiresInMs", NUMBER_AT(struct key, lifetime_ms, 1, MAX_KEY_LIFETIME_MS) },
        { 0 },
    };
    struct key key = { 0 };
    int rc = request_read_members(r, SMALL_BODY_BYTES, members, &key);
    if (rc < 0)
        return rc;

    auto_buf struct buf secret = { 0 };
    rc = keys_create(r->service, &r->caller, &key, &secret, &r->err);
    if (rc < 0)
        return rc;
    return reply_key(r, 201, &key, secret.data);
}

int rotate_key(struct request *r)
{
    static const struct member members[] = {
        { "graceMs", member_read_number, .max = MAX_KEY_LIFETIME_MS },
        { 0 },
    };
    uint64_t grace_ms = DEFAULT_KEY_GRACE_MS;
    int rc = request_read_members(r, SMALL_BODY_BYTES, members, &grace_ms);
    if (rc < 0)
        return rc;

    struct key key;
    auto_buf struct buf secret = { 0 };
    rc = keys_rotate(r->service, &r->caller, r->parameters[0], grace_ms, &key, &secret, &r->err);
    if (rc < 0)
        return rc;
    return reply_key(r, 201, &key, secret.data);
}

int delete_key(struct request *r)
{
    struct key key;
    int rc = keys_revoke(r->service, &r->caller, r->parameters[0], &key, &r->err);
    if (rc < 0)
        return rc;
    return reply_key(r, 200, &key, NULL);
}
