/* From what a request names to what it may touch. Every lookup here is by the key's tenant. */
#include "base/text.h"
#include "base/time.h"
#include "server/sandboxes/sandbox.h"

#include <stdio.h>

void sandbox_release(struct sandbox *it)
{
    machine_drop(&it->machine);
    turn_end(take_pointer(&it->turn));
}

int sandbox_complete(const struct places *places, struct sandbox *it, struct error *err)
{
    return sandboxes_find(places->store, it->box.id, &it->record, err)
               ?: sessions_find(places->store, it->box.tenant, it->box.session, &it->session, err);
}

int find_by_name(struct request *r, struct span name, bool takes_turn, struct sandbox *out)
{
    int rc = boxes_find(r->places->store, r->tenant.name, name, &out->box, &r->err);
    /* One that is being created is waited for, so that a second creator finds it. */
    if (rc == 0 && (takes_turn || !out->box.session[0])) {
        out->turn = turn_take(out->box.id, true);
        rc = boxes_find_by_id(r->places->store, out->box.id, &out->box, &r->err);
    }
    return or_not_found(r, rc ?: sandbox_complete(r->places, out, &r->err));
}

int find_by_session(struct request *r, bool takes_turn, struct sandbox *out)
{
    struct cordon_store *store = r->places->store;
    int rc = sessions_find(store, r->tenant.name, r->parameters[0], &out->session, &r->err);
    if (rc == 0 && (takes_turn || !out->session.started_ms)) {
        out->turn = turn_take(out->session.box, true);
        rc = sessions_find(store, r->tenant.name, r->parameters[0], &out->session, &r->err);
    }
    if (!takes_turn)
        turn_end(take_pointer(&out->turn));
    if (rc < 0)
        return or_not_found(r, rc);
    rc = sandboxes_find(store, out->session.box, &out->record, &r->err)
             ?: boxes_find_by_id(store, out->session.box, &out->box, &r->err);
    return rc == -ENOENT ? 0 : rc;
}

static int refuse_stopped(struct request *r)
{
    return refuse(r, 410, "sandbox_stopped",
                  "the session has stopped: get its sandbox with resume=true");
}

int find_running(struct request *r, bool takes_turn, struct sandbox *out)
{
    int rc = find_by_session(r, takes_turn, out);
    if (rc < 0)
        return rc;
    bool is_open = !out->session.stopped_ms && strcmp(out->box.session, out->session.id) == 0;
    rc = is_open ? machine_find(r->places, out->record.disk, &out->machine, &r->err) : -ESRCH;
    return rc == -ESRCH ? refuse_stopped(r) : rc;
}

int or_stopped(struct request *r, const struct sandbox *it, int rc)
{
    struct error ignored;
    if (rc == -ESRCH || ((rc == -EPIPE || rc == -EREMOTE) &&
                         machine_usage(&it->machine, &(struct usage){ 0 }, &ignored) < 0))
        return refuse_stopped(r);
    refuse_on(r, rc, ECHILD, 404, "not_found");
    refuse_on(r, rc, ENOSTR, 400, "command_stdin_unavailable");
    refuse_on(r, rc, EUSERS, 429, "quota_exceeded");
    refuse_on(r, rc, E2BIG, 413, "too_large");
    refuse_on(r, rc, EPERM, 400, "bad_request");
    /* The guest's own words, of which its tenant is the only reader. */
    return refuse_on(r, rc, EREMOTE, 400, "guest_failed");
}

int find_snapshot(struct request *r, struct span id, struct snapshot_record *out)
{
    char own[ID_SIZE] = "";
    if (span_starts(id, SNAPSHOT_PREFIX) && id.len == strlen(SNAPSHOT_PREFIX) + ID_SIZE - 1)
        memcpy(own, id.data + strlen(SNAPSHOT_PREFIX), ID_SIZE - 1);
    int rc = snapshots_find(r->places->store, own, out, &r->err);
    if (rc == -ENOENT ||
        (rc == 0 && (strcmp(out->tenant, r->tenant.name) != 0 || out->expires_ms <= wall_ms())))
        return refuse(r, 404, "not_found", "there is no snapshot \"%.*s\": it may have expired",
                      SPAN_ARGS(utf8_cut(id, 100)));
    return rc;
}

int find_for_listing(struct request *r, char box[OBJECT_ID_SIZE], struct page *page)
{
    struct span name = query_text(r, "name"), order = span_of("desc");
    struct box found = { 0 };
    int rc = query_page(r, page) ?: query_choice(r, "sortOrder", "asc desc", &order);
    if (rc == 0 && name.len)
        rc = or_not_found(r, boxes_find(r->places->store, r->tenant.name, name, &found, &r->err));
    page->is_ascending = span_is(order, "asc");
    memcpy(box, found.id, OBJECT_ID_SIZE);
    return rc;
}
