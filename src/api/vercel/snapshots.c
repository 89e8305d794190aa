/* The routes of snapshots. */
#include "api/vercel/settings.h"

/* As at Vercel, it ends the session. */
int post_snapshot(struct request *r)
{
    static const struct member members[] = {
        { "expiration", member_read_number, .max = MAX_EXPIRY_MS },
        { 0 },
    };
    uint64_t expiration_ms = UINT64_MAX;
    int rc = request_read_members(r, SMALL_BODY_BYTES, members, &expiration_ms);
    if (rc < 0)
        return rc;

    struct snapshot_spec spec = { .ends_session = true };
    if (expiration_ms != UINT64_MAX)
        spec.expiry_ms = expiration_ms ?: CENTURY_MS;
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct snapshot_row snapshot;
    rc = snapshots_create(r->service, &r->caller, BY_SESSION(r->parameters[0]), spec, &snapshot,
                          &sandbox, &r->err);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    describe_snapshot(&snapshot, "created", "snapshot", &json);
    rc = describe_session(r, &sandbox.session, session_key(r), &json);
    if (rc < 0)
        return rc;
    buf_add_char(&json, '}');
    return reply_json(r, 200, &json);
}

int get_snapshots(struct request *r)
{
    auto_listing struct listing listing = { 0 };
    auto_free char *name = NULL;
    struct page page;
    int rc = listing_begin_by_name(r, "snapshots", &listing, &page, &name);
    if (rc < 0)
        return rc;

    auto_buf struct buf snapshots = { 0 };
    rc = snapshots_list(r->service, &r->caller, name, page, &snapshots, &r->err);
    if (rc < 0)
        return rc;

    buf_each(&snapshots, const struct snapshot_row, snapshot)
        if (listing_admit_at(&listing, snapshot->created_ms, snapshot->id))
            describe_snapshot(snapshot, "created", NULL, &listing.json);
    return reply_listing(r, &listing);
}

static int reply_snapshot(struct request *r, const struct snapshot_row *snapshot,
                          const char *status)
{
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    describe_snapshot(snapshot, status, "snapshot", &json);
    buf_add_char(&json, '}');
    return reply_json(r, 200, &json);
}

int get_snapshot(struct request *r)
{
    struct snapshot_row snapshot;
    int rc = snapshots_get(r->service, &r->caller, r->parameters[0], &snapshot, &r->err);
    if (rc < 0)
        return rc;
    return reply_snapshot(r, &snapshot, "created");
}

int delete_snapshot(struct request *r)
{
    struct snapshot_row snapshot;
    int rc = snapshots_remove(r->service, &r->caller, r->parameters[0], &snapshot, &r->err);
    if (rc < 0)
        return rc;
    return reply_snapshot(r, &snapshot, "deleted");
}
