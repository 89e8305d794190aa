/* A tenant's own settings, keys and audit log. */
#include "base/fields.h"
#include "base/json.h"
#include "server/reply.h"
#include "server/routes.h"
#include "server/sandboxes/service.h"
#include "store/boxes.h"
#include "tenancy/keys.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static void add_key(struct buf *out, const struct key *key, const char *secret)
{
    buf_add_char(out, '{');
    json_add_text_member(out, "id", key->id);
    json_add_text_member(out, "role", key->role);
    json_add_span_member(out, "label", span_of(key->label));
    json_add_count_member(out, "createdAtMs", key->created_ms);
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

int tenant_get(struct request *r)
{
    const struct tenant *tenant = &r->tenant;
    struct load load = quota_load(tenant->name);
    struct holdings held;
    int rc = holdings_read(r->places->store, tenant->name, true, &held, &r->err);
    if (rc < 0)
        return rc;
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    json_add_text_member(&json, "name", tenant->name);
    json_add_key(&json, "key");
    add_key(&json, &r->key, NULL);
    json_add_raw_member(&json, "hasSandboxes", span_of(boxes_refusal() ? "false" : "true"));
    add_amounts(&json, "quotas", tenant->max_runs, tenant->max_sandboxes, tenant->max_memory_bytes,
                tenant->max_snapshot_bytes);
    json_add_count_member(&json, "requestsPerSecond", tenant->max_rate);
    json_add_count_member(&json, "runMs", tenant->max_run_ms);
    json_add_count_member(&json, "sessionMs", tenant->max_lifetime_ms);
    json_add_count_member(&json, "approvalMs", tenant->approval_ms);
    buf_add_char(&json, '}');
    add_amounts(&json, "usage", load.runs, load.sandboxes + held.running_count,
                load.memory_bytes + held.memory_bytes, held.snapshot_bytes);
    buf_add_str(&json, "}}");
    return reply_json(r, 200, &json);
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

int tenant_list_audit(struct request *r)
{
    struct page page;
    uint64_t after = 0;
    int rc = query_page(r, &page) ?: query_number(r, "cursor", 0, INT64_MAX, &after);
    struct listing listing = listing_new("entries", &page);
    return reply_listing(r, &listing,
                         rc
                             ?: audit_list(r->places->store, r->tenant.name, after, page.limit,
                                           add_entry, &listing, &r->err));
}

int keys_get_list(struct request *r)
{
    auto_buf struct buf keys = { 0 };
    struct page page;
    int rc = query_page(r, &page) ?: keys_list(r->places->store, r->tenant.name, &keys, &r->err);
    struct listing listing = listing_new("keys", &page);
    bool has_begun = !page.after.len;
    buf_each(&keys, const struct key, key) {
        struct span id = { key->id, strlen(key->id) };
        if (has_begun && listing_admit(&listing, id))
            add_key(&listing.json, key, NULL);
        has_begun |= span_equal(page.after, id);
    }
    return reply_listing(r, &listing, rc);
}

static int reply_key(struct request *r, unsigned status, const struct key *key, const char *secret)
{
    auto_buf struct buf json = { 0 };
    add_key(&json, key, secret);
    return reply_json(r, status, &json);
}

int keys_post(struct request *r)
{
    struct key key = { 0 };
    auto_buf struct buf secret = { 0 };
    int rc = request_read_object(r, SMALL_BODY_BYTES, "role label");
    memcpy(key.tenant, r->tenant.name, sizeof(key.tenant));
    rc = rc ?: or_bad_request(r, field_copy(BODY(r, "role"), key.role, sizeof(key.role), &r->err)
                     ?: field_copy(BODY(r, "label"), key.label, sizeof(key.label), &r->err)
                     ?: key_create(r->places->store, &key, r->actor, &secret, &r->err));
    return rc ?: reply_key(r, 201, &key, secret.data);
}

int keys_delete(struct request *r)
{
    struct key key;
    return or_not_found(r, key_revoke(r->places->store, r->tenant.name, r->parameters[0], r->actor,
                                      &key, &r->err))
               ?: reply_key(r, 200, &key, NULL);
}
