/* Approvals. Only the store decides a race, so of two answers one counts. */
#include "base/fields.h"
#include "server/reply.h"
#include "server/routes.h"
#include "server/runs/runner.h"
#include "store/approvals.h"

#include <errno.h>

struct view {
    struct listing listing;
    bool as_text;
};

static bool add_to_list(const struct approval *approval, void *data)
{
    struct view *view = data;
    if (!listing_admit(&view->listing, approval->id))
        return false;
    approval_add_json(&view->listing.json, approval, view->as_text);
    return true;
}

static int read_view(struct request *r, struct approval_query *query, struct view *view)
{
    struct span name = span_of("full");
    int rc = query_choice(r, "view", "full brief text", &name);
    query->is_brief = span_is(name, "brief");
    view->as_text = span_is(name, "text");
    return rc;
}

int inbox_list(struct request *r)
{
    auto_free char *run = span_copy(query_text(r, "runId"));
    struct approval_query query = { r->tenant.name, .run = run && run[0] ? run : NULL };
    struct span state = span_of("pending");
    int rc = query_page(r, &query.page) ?: query_choice(r, "state", "pending all", &state);
    struct view view = { listing_new("approvals", &query.page) };
    query.page.is_ascending = query.only_pending = span_is(state, "pending");
    return reply_listing(r, &view.listing,
                         rc ?: read_view(r, &query, &view) ?: approvals_list(r->places->store, &query, add_to_list, &view, &r->err));
}

static bool add_alone(const struct approval *approval, void *data)
{
    struct view *view = data;
    approval_add_json(&view->listing.json, approval, view->as_text);
    return false;
}

static int show(struct request *r, struct approval_query query, struct view view)
{
    int rc = or_not_found(r, approvals_find(r->places->store, &query, add_alone, &view, &r->err));
    auto_buf struct buf json = view.listing.json;
    return rc ?: reply_json(r, 200, &json);
}

int inbox_get(struct request *r)
{
    struct approval_query query = { r->tenant.name, r->parameters[0] };
    struct view view = { 0 };
    return read_view(r, &query, &view) ?: show(r, query, view);
}

static int decide(struct request *r, bool approves)
{
    char note[MAX_NOTE_BYTES + 1] = "";
    int rc = request_read_object(r, 2 * MAX_RESOLUTION_BYTES, approves ? "note value" : "note");
    if (rc < 0)
        return rc;
    struct decision decision = { r->parameters[0], r->tenant.name, approves,
                                 r->actor,         note,           BODY(r, "value")->json };
    rc = field_copy(BODY(r, "note"), note, sizeof(note), &r->err)
             ?: approvals_decide(r->places->store, &decision, &r->err);
    if (rc < 0)
        return or_bad_request(r,
                              or_not_found(r, refuse_on(r, rc, EALREADY, 409, "already_decided")));
    runner_nudge();
    return show(r, (struct approval_query){ r->tenant.name, decision.id }, (struct view){ 0 });
}

int inbox_approve(struct request *r)
{
    return decide(r, true);
}

int inbox_deny(struct request *r)
{
    return decide(r, false);
}
