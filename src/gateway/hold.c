/* Holds a request until a person approves it. They are shown the very bytes that will be sent. */
#include "gateway/exchange.h"

#include <stdio.h>

static struct hold *waiting[MAX_HELD];

static struct hold **find(uint32_t id)
{
    for (size_t i = 0; i < MAX_HELD; i++)
        if ((waiting[i] ? waiting[i]->id : 0) == id)
            return &waiting[i];
    return NULL;
}

bool hold_start(struct guest_connection *connection)
{
    static uint32_t last_id;
    struct exchange *exchange = connection->exchange;
    struct hold **slot = find(0);
    if (!slot || exchange->head.failed || last_id == UINT32_MAX)
        return false;
    *slot = &exchange->hold;
    exchange->hold.id = ++last_id;

    struct span rest = buf_span(&exchange->head), method, target, line;
    span_cut(&rest, ' ', &method);
    span_cut(&rest, ' ', &target);
    span_cut(&rest, '\n', &line);
    struct destination to = rewrite_destination(connection);
    bool uses_tls = to.is_forward || connection->guest.tls;
    auto_buf struct buf url = { 0 };
    auto_buf struct buf headers = { 0 };
    buf_printf(&url, "%s://%s%.*s", uses_tls ? "https" : "http",
               authority_of(&to.host, to.port == (uses_tls ? 443 : 80) ? 0 : to.port).text,
               SPAN_ARGS(target));
    while (span_cut(&rest, '\n', &line))
        buf_printf(&headers, "%.*s\n", (int)line.len - 1, line.data);
    /* This line has no colon, so no header from the guest can imitate it. */
    if (rewrite_injects(connection))
        buf_each(&exchange->rule->injections, const struct injection, injection)
            buf_printf(&headers, "(%s is set by the policy)\n", injection->header);

    auto_buf struct buf body = { .failed = url.failed || headers.failed };
    buf_add_u32(&body, last_id);
    buf_add_field(&body, method);
    buf_add_field(&body, buf_span(&url));
    buf_add_field(&body, buf_span(&headers));
    buf_add_field(&body, buf_span(&exchange->body));
    report_send(REPORT_HOLD, &body);
    return true;
}

void hold_withdraw(struct hold *hold)
{
    if (!hold->id)
        return;
    *find(hold->id) = NULL;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, hold->id);
    report_send(REPORT_WITHDRAW, &body);
    hold->id = 0;
}

void hold_answer(struct reader *in)
{
    uint32_t id;
    uint8_t is_approved;
    struct hold **slot = read_u32(in, &id) && id && read_u8(in, &is_approved) ? find(id) : NULL;
    if (!slot)
        return;
    struct hold *hold = take_pointer(slot);
    *hold = (struct hold){ .is_answered = true, .is_approved = is_approved };
    snprintf(hold->reason, sizeof(hold->reason), "%.*s", SPAN_ARGS(in->rest));
}
