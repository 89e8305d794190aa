/* The routes of sessions. */
#include "base/time.h"
#include "server/sandboxes/settings.h"

#include <inttypes.h>

int sessions_get_list(struct request *r)
{
    auto_buf struct buf sessions = { 0 };
    char box[OBJECT_ID_SIZE];
    struct page page;
    int rc = find_for_listing(r, box, &page);
    struct listing listing = listing_new("sessions", &page);
    rc = rc
             ?: sessions_list(r->places->store, r->tenant.name, box[0] ? box : NULL, page,
                              &sessions, &r->err);
    buf_each(&sessions, const struct box_session, session)
        if (rc == 0 && listing_admit_at(&listing, session->created_ms, session->id))
            rc = describe_session(r, session, NULL, &listing.json);
    return reply_listing(r, &listing, rc);
}

int sessions_get(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    return find_by_session(r, false, &it) ?: reply_sandbox(r, &it, WITH_SESSION | WITH_ROUTES);
}

int sessions_stop(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    int rc = request_read_json(r, SMALL_BODY_BYTES) ?: find_by_session(r, true, &it);
    bool is_latest = strcmp(it.box.session, it.session.id) == 0;
    if (rc == 0 && is_latest && !it.session.stopped_ms)
        rc = request_audit(r, "sandbox.stop", it.box.name, NULL);
    if (rc == 0 && is_latest && it.box.is_unsettled)
        rc = box_settle(r->places, &it, &r->err);
    if (rc < 0)
        return rc;
    /* Also if it had crashed by now, or the answer would depend on who noticed first. */
    if (it.session.has_lost_writes && it.box.is_persistent)
        return or_files_lost(r, fail(&r->err, -ENODATA,
                                     "the session has stopped without saving all of its files: %s",
                                     it.session.stop_reason));
    return reply_sandbox(r, &it, is_latest ? WITH_SANDBOX | WITH_SESSION : WITH_SESSION);
}

int sessions_extend(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    uint64_t more_ms = 0;
    int rc = request_read_object(r, SMALL_BODY_BYTES, "duration") ?: find_running(r, true, &it)
                 ?: or_bad_request(r, field_require(BODY(r, "duration"), &r->err) ?: field_number(BODY(r, "duration"), 1, CENTURY_MS, &more_ms, &r->err));
    if (rc < 0)
        return rc;
    if ((it.session.timeout_ms += more_ms) > r->tenant.max_lifetime_ms)
        return refuse(r, 400, "sandbox_timeout_invalid",
                      "a session's timeout is at most %" PRIu64 " ms in all",
                      r->tenant.max_lifetime_ms);
    uint64_t now_ms = wall_ms(),
             end_ms = MAX(it.session.started_ms + it.session.timeout_ms, now_ms + 1);
    return or_stopped(r, &it, machine_begin(&it.machine, end_ms - now_ms, 0, true, &r->err))
               ?: sessions_update(r->places->store, &it.session, &r->err) ?: request_audit(r, "sandbox.extend", it.box.name, NULL)
               ?: reply_sandbox(r, &it, WITH_SESSION);
}

int sessions_set_policy(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    auto_document struct document policy = { 0 };
    return request_read_json(r, MAX_SETTINGS_BYTES) ?: find_running(r, true, &it)
               ?: policy_from_wire(r, &(struct field){ buf_span(&r->json) }, &policy) ?: policy_replace(r, &it, &policy)
               ?: reply_sandbox(r, &it, WITH_SESSION);
}
