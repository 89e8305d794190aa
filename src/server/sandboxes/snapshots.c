/* The routes of snapshots. */
#include "base/json.h"
#include "blobs/sparse.h"
#include "sandbox/sweep.h"
#include "server/sandboxes/settings.h"

#include <fcntl.h>

/* As at Vercel, it ends the session. */
static int take(struct request *r, struct sandbox *it, uint64_t ttl_ms, struct snapshot_record *out)
{
    struct error trouble;
    int rc = sandbox_stop(r->places, it->box.id, &r->err);
    if (rc == -ENODATA) {
        box_settle(r->places, it, &trouble);
        return or_files_lost(r, fail(&r->err, rc, "no snapshot was made: %s", r->err.message));
    }
    if (rc < 0)
        return refuse(r, 409, "sandbox_broken", "%s", r->err.message);
    if ((rc = sandbox_snapshot(r->places, it->box.id, ttl_ms, out, &r->err)) == 0) {
        memcpy(it->box.snapshot, out->id, sizeof(it->box.snapshot));
        it->box.needs_restore = false;
        rc = snapshots_find(r->places->store, out->id, out, &r->err)
                 ?: request_audit(r, "sandbox.snapshot", it->box.name, out->id);
    }
    int settled = box_settle(r->places, it, rc ? &trouble : &r->err);
    return rc ?: settled;
}

/* Its size is judged before the stop, so that a refusal leaves it running. */
int snapshots_post(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    struct snapshot_record snapshot;
    uint64_t ttl_ms = UINT64_MAX;
    int rc = request_read_object(r, SMALL_BODY_BYTES, "expiration") ?: find_running(r, true, &it)
                 ?: or_bad_request(r, field_number(BODY(r, "expiration"), 0, MAX_EXPIRY_MS, &ttl_ms, &r->err));
    auto_close int disk_fd =
        rc < 0 ? -1 : openat(r->places->disks_fd, it.record.disk, O_RDONLY | O_CLOEXEC);
    struct load load = { .snapshot_bytes = MAX(sparse_stored_bytes(disk_fd), UINT64_C(1)) };
    if (rc < 0 ||
        (rc = or_over_quota(r, quota_admit(r->places->store, &r->tenant, load, &r->err))) < 0)
        return rc;
    rc = take(r, &it, ttl_ms == UINT64_MAX ? 0 : ttl_ms ?: CENTURY_MS, &snapshot);
    quota_return(r->tenant.name, load);
    if (rc < 0)
        return rc;
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    describe_snapshot(&snapshot, "created", "snapshot", &json);
    rc = describe_session(r, &it.session, "session", &json);
    buf_add_char(&json, '}');
    return rc ?: reply_json(r, 200, &json);
}

int snapshots_get_list(struct request *r)
{
    auto_buf struct buf snapshots = { 0 };
    char box[OBJECT_ID_SIZE];
    struct page page;
    int rc = find_for_listing(r, box, &page);
    struct listing listing = listing_new("snapshots", &page);
    rc =
        rc ?: snapshots_list_page(r->places->store, r->tenant.name, box, page, &snapshots, &r->err);
    buf_each(&snapshots, const struct snapshot_record, snapshot)
        if (listing_admit_at(&listing, snapshot->created_ms, snapshot->id))
            describe_snapshot(snapshot, "created", NULL, &listing.json);
    return reply_listing(r, &listing, rc);
}

static int reply_snapshot(struct request *r, const struct snapshot_record *snapshot,
                          const char *status)
{
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    describe_snapshot(snapshot, status, "snapshot", &json);
    buf_add_char(&json, '}');
    return reply_json(r, 200, &json);
}

int snapshots_get(struct request *r)
{
    struct snapshot_record snapshot;
    return find_snapshot(r, span_of(r->parameters[0]), &snapshot)
               ?: reply_snapshot(r, &snapshot, "created");
}

int snapshots_delete(struct request *r)
{
    struct snapshot_record snapshot;
    int rc = find_snapshot(r, span_of(r->parameters[0]), &snapshot)
                 ?: or_not_found(r, snapshots_remove(r->places->store, snapshot.id, &r->err));
    if (rc == -EBUSY)
        return refuse(r, 409, "snapshot_in_use", "a sandbox is starting from it");
    if (rc == 0)
        sweep(r->places);
    return rc ?: request_audit(r, "snapshot.delete", r->parameters[0], NULL) ?: reply_snapshot(r, &snapshot, "deleted");
}
