/*
 * Requests that wait for a person. Their rows are the only record: whoever decides writes there,
 * and this looks, so a decision cannot be half made.
 */
#include "base/text.h"
#include "base/time.h"
#include "sandbox/supervisor/egress.h"
#include "store/approvals.h"

enum {
    LOOK_EVERY_MS = 100
};

static struct held {
    uint32_t number; /* The gateway's. Zero for a free place. */
    char id[ID_SIZE];
} waiting[MAX_HELD];

static struct places places;
static struct event *timer;

static struct held *find(uint32_t number)
{
    for (size_t i = 0; i < MAX_HELD; i++)
        if (waiting[i].number == number)
            return &waiting[i];
    return NULL;
}

static void let_go(struct held *held)
{
    struct error ignored;
    if (held->id[0])
        approvals_withdraw(places.store, supervisor.id, held->id, &ignored);
    *held = (struct held){ 0 };
}

static void answer(struct held *held, bool approves, const char *reason)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, held->number);
    buf_add_u8(&body, approves);
    buf_add_str(&body, reason);
    gateway_order(ORDER_VERDICT, &body);
}

struct outcome {
    bool is_pending, approves;
    struct error reason;
};

static bool read_outcome(const struct approval *approval, void *data)
{
    struct outcome *outcome = data;
    outcome->is_pending = span_is(approval->state, "pending");
    outcome->approves = span_is(approval->state, "approved");
    if (approval->decided_by.len)
        error_format(&outcome->reason, 0, "a person %.*s it (%.*s)%s%.*s",
                     SPAN_ARGS(approval->state), SPAN_ARGS(approval->id),
                     approval->note.len ? ": " : "", SPAN_ARGS(utf8_cut(approval->note, 300)));
    else
        error_format(&outcome->reason, 0, "nobody approved it in time (%.*s)",
                     SPAN_ARGS(approval->id));
    return false;
}

static void look(struct held *held)
{
    struct outcome outcome = { .reason = { "its approval could not be read" } };
    struct error ignored;
    approvals_find(places.store, &(struct approval_query){ .id = held->id, .is_brief = true },
                   read_outcome, &outcome, &ignored);
    if (outcome.is_pending) {
        timer_set(timer, LOOK_EVERY_MS);
        return;
    }
    answer(held, outcome.approves, outcome.reason.message);
    let_go(held);
}

static void on_timer(int fd, short events, void *data)
{
    for (size_t i = 0; i < MAX_HELD; i++)
        if (waiting[i].number)
            look(&waiting[i]);
}

static int record(struct held *held, struct approval *approval, struct error *err)
{
    int rc = timer ? 0 : places_open(&places, err);
    if (rc < 0) {
        places_close(&places);
        return rc;
    }
    timer = timer ?: timer_new(on_timer, NULL);
    approval->machine = span_of(supervisor.id);
    approval->sandbox = span_of(egress.sandbox);
    approval->created_ms = wall_ms();
    approval->expires_ms =
        approval->created_ms + egress.terms.policy->limits.approval_seconds * 1000;
    return approvals_add(places.store, approval, held->id, err);
}

bool held_on_hold(struct reader *in)
{
    struct approval approval = { 0 };
    struct held *held = find(0);
    uint32_t number;
    if (!held || !egress.terms.policy || !read_u32(in, &number) || find(number) ||
        !read_field(in, &approval.action) || !read_field(in, &approval.url) ||
        !read_field(in, &approval.headers) || !read_field(in, &approval.body))
        return false;
    held->number = number;
    struct error err;
    if (record(held, &approval, &err) < 0) {
        gateway_log(err.message);
        answer(held, false, "its approval could not be recorded");
        let_go(held);
        return true;
    }
    if (!evtimer_pending(timer, NULL))
        timer_set(timer, LOOK_EVERY_MS);
    clients_announce(ANSWER_HELD, span_of(held->id));
    return true;
}

/* It may have crossed with its verdict. */
bool held_on_withdraw(struct reader *in)
{
    uint32_t number;
    if (!read_u32(in, &number) || !number)
        return false;
    if (find(number))
        let_go(find(number));
    return true;
}

void held_abandon(void)
{
    if (!timer)
        return;
    for (size_t i = 0; i < MAX_HELD; i++)
        let_go(&waiting[i]);
    event_free(take_pointer(&timer));
    places_close(&places);
}
