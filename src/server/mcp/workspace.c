/*
 * A client's sandbox is one of its tenant's, under the same quotas and ceiling, with a name that
 * the API lets nobody choose. It has the operator's policy for the tenant, or else no network.
 */
#include "base/text.h"
#include "base/time.h"
#include "sandbox/network.h"
#include "server/mcp/visitor.h"
#include "server/sandboxes/settings.h"

#include <openssl/sha.h>

enum {
    IDLE_MS = 30 * 60 * 1000,
    /* Few clients say that they are leaving, so one unused for this long gives way at a quota. */
    FORSAKEN_MS = 2 * 60 * 1000
};

struct box_name {
    char text[OBJECT_ID_SIZE];
};

static struct box_name name_of(const struct visitor *visitor, const char *chosen)
{
    struct box_name name = { PASSING_PREFIX };
    struct error text;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    error_format(&text, 0, "%s %s", visitor->scope, chosen);
    SHA256((const uint8_t *)text.message, strlen(text.message), digest);
    hex_encode(name.text + strlen(PASSING_PREFIX), digest,
               (sizeof(name.text) - sizeof(PASSING_PREFIX)) / 2);
    return name;
}

/* Returns 1 if it is running. One that has stopped is removed. */
static int find(struct request *r, const char *name, struct sandbox *it)
{
    int rc = find_by_name(r, span_of(name), true, it);
    if (rc == 0 && box_is_running(r->places, it))
        return 1;
    if (rc == 0)
        return box_discard(r->places, it->box.id, &r->err);
    if (r->refusal_status != 404)
        return rc;
    r->refusal_status = 0;
    r->refusal_code = NULL;
    return 0;
}

static int create(struct request *r, const char *name, struct sandbox *it)
{
    auto_buf struct buf sealed = { 0 };
    auto_document struct document ceiling = { 0 };
    auto_document struct document policy = { 0 };
    int rc = tenants_read_policy(r->places->store, r->tenant.name, &sealed, &r->err);
    if (rc == 0 && sealed.len)
        rc = network_load_ceiling(r->places, r->tenant.name, &ceiling, &r->err)
                 ?: document_mirror(&ceiling, &policy, &r->err);
    return rc ?: box_create_passing(r, name, &policy, it)
               ?: machine_begin(&it->machine, it->session.timeout_ms, IDLE_MS, true, &r->err);
}

/* Returns whether it has removed one. */
static bool make_room(struct request *r)
{
    auto_buf struct buf boxes = { 0 };
    struct box oldest = { .updated_ms = wall_ms() - FORSAKEN_MS };
    struct error err;
    boxes_list_unsettled(r->places->store, r->tenant.name, &boxes, &err);
    buf_each(&boxes, const struct box, box)
        if (span_starts(span_of(box->name), PASSING_PREFIX) && box->session[0] &&
            box->updated_ms < oldest.updated_ms)
            oldest = *box;
    struct turn *turn = oldest.id[0] ? turn_take(oldest.id, false) : NULL;
    bool has_room = turn && box_discard(r->places, oldest.id, &err) == 0;
    turn_end(turn);
    return has_room && request_audit(r, "sandbox.delete", oldest.name, "to make room") == 0;
}

/* Returns 1 if it is new. */
static int open_box(struct request *r, const char *name, const char *action, struct machine *out)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    int rc = request_wake(r) ?: find(r, name, &it);
    bool is_new = rc == 0;
    if (is_new && !action)
        return -ESRCH;
    while (is_new) {
        sandbox_release(&it);
        r->refusal_status = 0;
        r->refusal_code = NULL;
        if ((rc = create(r, name, &it)) == 0 || r->refusal_status != 429 || !make_room(r))
            break;
    }
    it.box.updated_ms = wall_ms();
    if (rc < 0 || (rc = boxes_put(r->places->store, &it.box, &r->err)) < 0 ||
        (action && (rc = request_audit(r, action, name, NULL)) < 0))
        return rc;
    *out = it.machine;
    it.machine = NO_MACHINE;
    return is_new;
}

int visitor_open_machine(struct mcp_call *call, const char *name, const char *action,
                         struct machine *out)
{
    const struct visitor *visitor = call->data;
    struct box_name box = name_of(visitor, name);
    /* So that of two first calls, one creates it and the other finds it. */
    struct turn *turn = turn_take(box.text, true);
    int rc = open_box(visitor->r, box.text, action, out);
    turn_end(turn);
    return rc == -ESRCH && !action ? rc : visitor_fail(call, rc);
}

int visitor_remove_sandbox(struct visitor *visitor)
{
    struct request *r = visitor->r;
    struct box_name name = name_of(visitor, "");
    auto_sandbox struct sandbox it = NO_SANDBOX;
    int rc = find(r, name.text, &it);
    return rc <= 0 ? rc : box_discard(r->places, it.box.id, &r->err) ?: request_audit(r, "sandbox.delete", name.text, NULL);
}
