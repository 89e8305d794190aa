/* The routes that name a sandbox, but for those that make one. */
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/label.h"
#include "sandbox/network_log.h"
#include "sandbox/sweep.h"
#include "server/sandboxes/settings.h"

#include <stdio.h>

enum {
    LOG_TAIL_BYTES = 256 * 1024,
    MAX_LOG_ENTRIES = 1000
};

int boxes_get(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    bool resumes = false;
    int rc = query_flag(r, "resume", &resumes)
                 ?: find_by_name(r, span_of(r->parameters[0]), resumes, &it);
    if (rc == 0 && resumes)
        rc = dispatch_check_role(r, WORKERS) ?: box_resume(r, &it);
    return rc < 0 ? rc : reply_sandbox(r, &it, rc ? WITH_ALL | WAS_RESUMED : WITH_ALL);
}

static bool admit(struct listing *listing, const struct sandbox *it, struct span order)
{
    char cursor[PARAMETER_SIZE];
    if (span_is(order, "createdAt"))
        return listing_admit_at(listing, it->box.created_ms, it->box.id);
    if (span_is(order, "statusUpdatedAt"))
        return listing_admit_at(listing, MAX(it->session.started_ms, it->session.stopped_ms),
                                it->box.id);
    snprintf(cursor, sizeof(cursor), "%s %s",
             span_is(order, "name") ? it->box.name : it->box.snapshot, it->box.id);
    return listing_admit(listing, span_of(cursor));
}

int boxes_get_list(struct request *r)
{
    auto_buf struct buf boxes = { 0 };
    struct span direction = span_of("desc");
    struct box_query query = { r->tenant.name, span_of("createdAt"), query_text(r, "namePrefix"),
                               .tag_value = query_text(r, "tags") };
    int rc = query_page(r, &query.page) ?: query_choice(r, "sortBy", "createdAt name statusUpdatedAt currentSnapshotId", &query.order)
                 ?: query_choice(r, "sortOrder", "asc desc", &direction);
    if (rc == 0 && query.tag_value.len &&
        !(span_cut(&query.tag_value, ':', &query.tag) && query.tag.len))
        rc = refuse(r, 400, "bad_request", "tags must be KEY:VALUE");
    query.page.is_ascending = span_is(direction, "asc");
    struct listing listing = listing_new("sandboxes", &query.page);
    rc = rc ?: boxes_list(r->places->store, &query, &boxes, &r->err);
    buf_each(&boxes, const struct box, box) {
        struct sandbox it = { *box };
        if (rc == 0 && (rc = sandbox_complete(r->places, &it, &r->err)) == 0 &&
            admit(&listing, &it, query.order))
            rc = describe_sandbox(r, &it, NULL, &listing.json);
        /* It has been deleted just now. */
        rc = rc == -ENOENT ? 0 : rc;
    }
    return reply_listing(r, &listing, rc);
}

static int read_current_snapshot(struct request *r, struct box *box)
{
    char id[64] = "";
    struct snapshot_record snapshot;
    if (!field_is_set(BODY(r, "currentSnapshotId")))
        return 0;
    int rc = or_bad_request(r, field_copy(BODY(r, "currentSnapshotId"), id, sizeof(id), &r->err))
                 ?: find_snapshot(r, span_of(id), &snapshot);
    if (rc == 0) {
        memcpy(box->snapshot, snapshot.id, sizeof(box->snapshot));
        box->needs_restore = true;
    }
    return rc;
}

struct update {
    struct request *r;
    const struct sandbox *it;
    const struct secrets *secrets;
};

static int store_update(struct cordon_store *store, void *data, struct error *err)
{
    const struct update *update = data;
    const struct sandbox *it = update->it;
    int rc =
        update->secrets->has_environment
            ? environment_store(update->r->places, it->box.id, &update->secrets->environment, err)
            : 0;
    return rc ?: boxes_put(store, &it->box, err) ?: sandboxes_update(store, &it->record, err) ?: sessions_update(store, &it->session, err)
               ?: request_audit(update->r, "sandbox.update", it->box.name, NULL);
}

int boxes_update(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_with(secrets_free) struct secrets secrets = { 0 };
    int rc = request_read_json(r, MAX_SETTINGS_BYTES)
                 ?: find_by_name(r, span_of(r->parameters[0]), true, &it);
    bool is_running = rc == 0 && box_is_running(r->places, &it);
    /* First, so that what it was when it stopped says whether its files are kept. */
    if (rc == 0 && !is_running && it.box.is_unsettled)
        rc = box_settle(r->places, &it, &r->err);
    rc = rc ?: settings_read(r, "currentSnapshotId", &it, &secrets) ?: read_current_snapshot(r, &it.box);
    if (rc == 0 && secrets.has_policy)
        rc = policy_replace(r, &it, &secrets.policy);
    if (rc == 0 && is_running)
        rc = or_stopped(r, &it, box_publish(&it, &r->err));
    it.box.updated_ms = wall_ms();
    struct update update = { r, &it, &secrets };
    if (rc == 0)
        rc = store_transact(r->places->store, store_update, &update, &r->err);
    if (rc < 0)
        return rc;
    label_write(r->places, it.record.disk);
    return reply_sandbox(r, &it, WITH_SANDBOX | WITH_ROUTES);
}

int boxes_delete(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_buf struct buf json = { 0 };
    bool deletes_snapshots = false;
    int rc = query_flag(r, "deleteOrphanSnapshots", &deletes_snapshots)
                 ?: find_by_name(r, span_of(r->parameters[0]), true, &it);
    if (rc < 0)
        return rc;
    struct error trouble;
    sandbox_stop(r->places, it.box.id, &trouble);
    buf_add_char(&json, '{');
    rc = sandbox_complete(r->places, &it, &r->err) ?: describe_sandbox(r, &it, "sandbox", &json)
             ?: sandbox_remove(r->places, it.box.id, !deletes_snapshots, &r->err) ?: request_audit(r, "sandbox.delete", it.box.name, NULL);
    buf_add_char(&json, '}');
    sweep(r->places);
    return rc ?: reply_json(r, 200, &json);
}

/* Without what would tell a tenant of the operator's network, files or commands. */
static void keep_entry(const json_t *entry, void *entries)
{
    json_t *copy = json_deep_copy(entry);
    json_object_del(copy, log_keys[LOG_ADDRESS]);
    json_object_del(copy, log_keys[LOG_HINT]);
    if (span_is(span_of(json_string_value(json_object_get(copy, log_keys[LOG_KIND]))), "gateway"))
        json_object_set_new(copy, log_keys[LOG_REASON],
                            json_string("the gateway failed: the operator's log says why"));
    json_array_append_new(entries, copy);
}

int boxes_get_log(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_buf struct buf json = { 0 };
    json_auto_t *entries = json_array();
    uint64_t limit = 100;
    int rc = query_number(r, "limit", 1, MAX_LOG_ENTRIES, &limit)
                 ?: find_by_name(r, span_of(r->parameters[0]), false, &it);
    struct log_name name = network_log_name(it.box.id, "");
    rc = rc
             ?: network_log_read(r->places->logs_fd, &name, LOG_TAIL_BYTES, keep_entry, entries,
                                 &r->err);
    buf_add_str(&json, "{\"entries\":[");
    for (size_t count = json_array_size(entries), i = count - MIN(count, limit); i < count; i++) {
        auto_free char *text = json_dumps(json_array_get(entries, i), JSON_COMPACT);
        json_add_separator(&json);
        buf_add_span(&json, span_of(text));
        json.failed |= !text;
    }
    buf_add_str(&json, "]}");
    return rc ?: reply_json(r, 200, &json);
}

int boxes_refuse_tree(struct request *r)
{
    return refuse(r, 400, "unsupported", "snapshots have no tree, since each is whole: list them");
}
