/* The routes of snapshots. */
#include "api/native/sandboxes.h"
#include "base/json.h"

static void add_snapshot(const struct request *r, const struct snapshot_row *snapshot,
                         struct buf *out)
{
    /* The operator knows it by the id that `cordon sandbox snapshots` shows. */
    const char *prefix = caller_tenant(&r->caller) ? SNAPSHOT_PREFIX : "";
    buf_printf(out, "{\"id\":\"%s%s\"", prefix, snapshot->id);
    json_add_text_member(out, "image", snapshot->image_name);
    json_add_raw_member(out, "hasMemory", span_of(snapshot->memory_bytes ? "true" : "false"));
    json_add_count_member(out, "storedBytes", snapshot->stored_bytes);
    json_add_count_member(out, "createdAtMs", snapshot->created_ms);
    json_add_count_member(out, "expiresAtMs", snapshot->expires_ms);
    buf_add_char(out, '}');
}

struct snapshot_body {
    bool is_files_only;
    uint64_t ttl_ms;
};

int create_snapshot(struct request *r)
{
    static const struct member members[] = {
        { "filesOnly", FLAG_AT(struct snapshot_body, is_files_only) },
        { "ttlMs", NUMBER_AT(struct snapshot_body, ttl_ms, 1, CENTURY_MS) },
        { 0 },
    };
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    struct snapshot_body body = { 0 };
    rc = request_read_members(r, SMALL_BODY_BYTES, members, &body);
    if (rc < 0)
        return rc;

    struct snapshot_spec spec = { .expiry_ms = body.ttl_ms, .is_live = !body.is_files_only };
    struct snapshot_row snapshot;
    rc = snapshots_create(r->service, &r->caller, BY_NAME(r->parameters[0]), spec, &snapshot,
                          &sandbox, &r->err);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    add_snapshot(r, &snapshot, &json);
    return reply_json(r, 201, &json);
}

/* All of the caller's, or those of the route's sandbox. */
int list_snapshots(struct request *r)
{
    const char *name = r->parameters[0][0] ? r->parameters[0] : NULL;
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = name ? find_sandbox(r, &sandbox) : 0;
    if (rc < 0)
        return rc;

    auto_listing struct listing listing = { 0 };
    struct page page;
    rc = listing_begin(r, "snapshots", &listing, &page);
    if (rc < 0)
        return rc;

    auto_buf struct buf snapshots = { 0 };
    page.is_ascending = true;
    rc = snapshots_list(r->service, &r->caller, name, page, &snapshots, &r->err);
    if (rc < 0)
        return rc;

    buf_each(&snapshots, const struct snapshot_row, snapshot) {
        struct list_cursor cursor = cursor_of_time(snapshot->created_ms, snapshot->id);
        if (listing_admit_own(r, &listing, snapshot->tenant, cursor))
            add_snapshot(r, snapshot, &listing.json);
    }
    return reply_listing(r, &listing);
}

int remove_snapshot(struct request *r)
{
    struct snapshot_row snapshot;
    int rc = snapshots_remove(r->service, &r->caller, r->parameters[0], &snapshot, &r->err);
    if (rc < 0)
        return rc;
    return reply_empty(r);
}
