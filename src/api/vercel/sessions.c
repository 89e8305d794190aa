/* The routes of sessions. */
#include "api/vercel/settings.h"

int session_connect(struct request *r, struct sandbox *out)
{
    return sandboxes_connect(r->service, &r->caller, BY_SESSION(r->parameters[0]), out, &r->err);
}

int listing_begin_by_name(struct request *r, const char *key, struct listing *listing,
                          struct page *page, char **name)
{
    int rc = listing_begin(r, key, listing, page);
    if (rc < 0)
        return rc;

    unsigned is_descending = true;
    rc = query_choice(r, "sortOrder", "asc desc", &is_descending);
    page->is_ascending = !is_descending;

    struct span given = query_text(r, "name");
    if (rc < 0 || !given.len)
        return rc;
    if (memchr(given.data, '\0', given.len))
        return fail(&r->err, ERR_NOT_FOUND, "there is no sandbox of that name");
    *name = span_copy(given);
    return *name ? 0 : fail_memory(&r->err);
}

int get_sessions(struct request *r)
{
    auto_listing struct listing listing = { 0 };
    auto_free char *name = NULL;
    struct page page;
    int rc = listing_begin_by_name(r, "sessions", &listing, &page, &name);
    if (rc < 0)
        return rc;

    auto_buf struct buf sessions = { 0 };
    rc = sandboxes_list_sessions(r->service, &r->caller, name, page, &sessions, &r->err);
    buf_each(&sessions, const struct session_row, session)
        if (rc == 0 && listing_admit_at(&listing, session->created_ms, session->id))
            rc = describe_session(r, session, NULL, &listing.json);
    if (rc < 0)
        return rc;
    return reply_listing(r, &listing);
}

int get_session(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = sandboxes_get(r->service, &r->caller, BY_SESSION(r->parameters[0]), &sandbox, &r->err);
    if (rc < 0)
        return rc;
    return reply_sandbox(r, &sandbox, WITH_SESSION | WITH_ROUTES);
}

int stop_session(struct request *r)
{
    int rc = request_read_json(r, SMALL_BODY_BYTES);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = sandboxes_stop(r->service, &r->caller, BY_SESSION(r->parameters[0]), &sandbox, &r->err);
    if (rc < 0)
        return rc;

    bool is_latest = strcmp(sandbox.row.session, sandbox.session.id) == 0;
    unsigned more_parts = is_latest ? WITH_SANDBOX | WITH_SNAPSHOT : 0;
    return reply_sandbox(r, &sandbox, WITH_SESSION | more_parts);
}

int extend_session(struct request *r)
{
    static const struct member members[] = {
        { "duration", member_read_number, .min = 1, .max = CENTURY_MS, .is_required = true },
        { 0 },
    };
    uint64_t more_ms = 0;
    int rc = request_read_members(r, SMALL_BODY_BYTES, members, &more_ms);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = sandboxes_extend(r->service, &r->caller, BY_SESSION(r->parameters[0]), more_ms, &sandbox,
                          &r->err);
    if (rc < 0)
        return rc;
    return reply_sandbox(r, &sandbox, WITH_SESSION);
}

int post_network_policy(struct request *r)
{
    int rc = request_read_json(r, MAX_SETTINGS_BYTES);
    if (rc < 0)
        return rc;

    auto_document struct document policy = { 0 };
    rc = policy_decode(REQUEST_BODY(r), &policy, &r->err);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = sandboxes_set_policy(r->service, &r->caller, BY_SESSION(r->parameters[0]), &policy,
                              &sandbox, &r->err);
    if (rc < 0)
        return rc;
    return reply_sandbox(r, &sandbox, WITH_SESSION);
}
