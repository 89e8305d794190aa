/* Enforces a sandbox's limits on requests a second and on bytes. A new policy keeps the counts. */
#include "base/time.h"
#include "gateway/gateway.h"

#include <inttypes.h>

enum {
    SECOND_US = 1000000,
    REPORT_DELAY_US = 100000
};

static uint64_t spent_bytes, traffic_bytes[2];
static bool has_news;

/* Each attempt takes its share of a second, and may start up to a second ahead of the clock. */
static bool is_within_rate(uint64_t now_us)
{
    static uint64_t booked_until_us;
    uint64_t end_us =
        MAX(booked_until_us, now_us) + SECOND_US / gateway.policy->limits.requests_per_second;
    if (end_us > now_us + SECOND_US)
        return false;
    booked_until_us = end_us;
    return true;
}

struct refusal limits_refuse_bytes(const struct decision_subject *attempt)
{
    return log_refusal(attempt, 429, "limits.bytes", "the sandbox has used its %" PRIu64 " bytes",
                       gateway.policy->limits.bytes);
}

struct refusal limits_admit(const struct decision_subject *attempt)
{
    static struct refusal too_fast = {
        429, "cordon: blocked: the sandbox is over its rate (policy: limits.requestsPerSecond)\n"
    };
    static uint64_t quiet_until_us;
    uint64_t now_us = monotonic_us();
    if (is_within_rate(now_us))
        return spent_bytes < gateway.policy->limits.bytes || !attempt->to->port
                   ? (struct refusal){ 0 }
                   : limits_refuse_bytes(attempt);
    /* A refusal is logged only once a second, or the guest could grow the log without bound. */
    if (now_us >= quiet_until_us) {
        quiet_until_us = now_us + SECOND_US;
        log_outcome(attempt, "deny", "limits.requestsPerSecond", "the sandbox is over its rate");
    }
    return too_fast;
}

void limits_report(void)
{
    if (!has_news)
        return;
    has_news = false;
    auto_buf struct buf body = { 0 };
    buf_add_u64(&body, traffic_bytes[false]);
    buf_add_u64(&body, traffic_bytes[true]);
    report_send(REPORT_TRAFFIC, &body);
}

static void on_report_time(int fd, short events, void *data)
{
    limits_report();
}

bool limits_spend(size_t bytes, bool is_from_guest)
{
    static struct event *timer;
    if (!timer)
        timer = evtimer_new(gateway.loop, on_report_time, NULL);
    if (timer && !has_news)
        evtimer_add(timer, &(struct timeval){ .tv_usec = REPORT_DELAY_US });
    has_news = true;
    traffic_bytes[is_from_guest] += bytes;

    uint64_t limit = gateway.policy->limits.bytes;
    bool fits = spent_bytes + bytes <= limit;
    spent_bytes = fits ? spent_bytes + bytes : MAX(spent_bytes, limit);
    return fits;
}
