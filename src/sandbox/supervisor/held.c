/*
 * Requests that wait for a person. The service has the only record of each: whoever decides tells
 * it, and this asks it, so a decision cannot be half made.
 */
#include "sandbox/supervisor/egress.h"
#include "sandbox/supervisor/service_client.h"

enum {
    LOOK_EVERY_MS = 100,
    REQUEST_FIELD_COUNT = 4
};

static struct held {
    uint32_t number; /* The gateway's. Zero for a free place. */
    char id[ID_SIZE];
} waiting[MAX_HELD];

static struct event *timer;

static struct held *find(uint32_t number)
{
    for (size_t i = 0; i < MAX_HELD; i++)
        if (waiting[i].number == number)
            return &waiting[i];
    return NULL;
}

static int ask_about(const struct held *held, enum service_request type, struct buf *answer)
{
    auto_buf struct buf body = { 0 };
    struct error ignored;
    buf_add_str(&body, held->id);
    return service_client_ask(type, &body, answer, &ignored);
}

static void release(struct held *held)
{
    if (held->id[0])
        ask_about(held, SERVICE_WITHDRAW, NULL);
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

static void look(struct held *held)
{
    auto_buf struct buf verdict = { 0 };
    if (ask_about(held, SERVICE_READ_VERDICT, &verdict) < 0 || !verdict.len)
        answer(held, false, "its approval could not be read");
    else if (verdict.data[0] != SERVICE_PENDING)
        answer(held, verdict.data[0] == SERVICE_APPROVED, verdict.data + 1);
    else
        return;
    release(held);
}

bool held_is_any_waiting(void)
{
    for (size_t i = 0; i < MAX_HELD; i++)
        if (waiting[i].number)
            return true;
    return false;
}

static void on_timer(int fd, short events, void *data)
{
    for (size_t i = 0; i < MAX_HELD; i++)
        if (waiting[i].number)
            look(&waiting[i]);
    if (held_is_any_waiting())
        timer_set(timer, LOOK_EVERY_MS);
    else
        service_client_stop();
}

/* `request` has the fields of its method, its URL, its headers and its body. */
static int record(struct held *held, struct span request, struct error *err)
{
    auto_buf struct buf body = { 0 };
    auto_buf struct buf id = { 0 };
    buf_add_u64(&body, egress.context.policy->limits.approval_seconds * 1000);
    buf_add_field(&body, span_of(egress.sandbox));
    buf_add_span(&body, request);
    int rc = service_client_ask(SERVICE_HOLD, &body, &id, err);
    COPY_SPAN(held->id, buf_span(&id));
    return rc;
}

bool held_on_hold(struct reader *in)
{
    struct held *held = find(0);
    uint32_t number;
    if (!held || !egress.context.policy || !read_u32(in, &number) || find(number))
        return false;

    struct span request = in->rest, field;
    for (int i = 0; i < REQUEST_FIELD_COUNT; i++)
        if (!read_field(in, &field))
            return false;

    held->number = number;
    timer = timer ?: timer_new(on_timer, NULL);
    if (!evtimer_pending(timer, NULL))
        timer_set(timer, LOOK_EVERY_MS);

    struct error err;
    if (record(held, request, &err) < 0) {
        gateway_log(err.message);
        answer(held, false, "its approval could not be recorded");
        release(held);
        return true;
    }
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
        release(find(number));
    return true;
}

void held_abandon(void)
{
    if (!timer)
        return;
    for (size_t i = 0; i < MAX_HELD; i++)
        release(&waiting[i]);
    event_free(take_pointer(&timer));
    service_client_stop();
}
