#include "sandbox/supervisor/clocks.h"

#include "base/time.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/supervisor/pausing.h"

#include <sys/pidfd.h>

enum {
    /* Long enough for a client that has just connected to say what it wants. */
    IDLE_GRACE_MS = 250,
    /* A guest that uses more of one core than this part is at work. */
    BUSY_DIVISOR = 10
};

static struct event *lifetime_timer, *idle_timer, *holder;
static bool pauses;
static size_t activity_counts[ACTIVITY_KIND_COUNT];
static uint64_t idle_timeout_ms, idle_since_us, cpu_before_idle_ms;

static void on_lifetime(int fd, short events, void *data)
{
    static const char reason[] = "it reached the end of its lifetime";
    if (pauses)
        pausing_begin(reason, true);
    else
        supervisor_end(FAILURE_TIMED_OUT, reason);
}

static bool is_active(void)
{
    return activity_counts[ACTIVITY_CLIENT] || (activity_counts[ACTIVITY_COMMAND] && !pauses);
}

static void restart_idle_timer(void)
{
    event_del(idle_timer);
    if (is_active() || !idle_timeout_ms)
        return;

    idle_since_us = monotonic_us();
    cpu_before_idle_ms = pauses ? supervisor_usage().cpu_ms : 0;
    timer_set(idle_timer, idle_timeout_ms);
}

/* A pause would leave a build unfinished, and would withdraw a request that a person is reading. */
static bool has_work(void)
{
    uint64_t cpu_ms = supervisor_usage().cpu_ms - cpu_before_idle_ms;
    return cpu_ms > idle_timeout_ms / BUSY_DIVISOR || held_is_any_waiting();
}

static void on_idle(int fd, short events, void *data)
{
    /* Only once, or a steady stream of listings would put it off for ever. */
    uint64_t now_us = monotonic_us();
    bool is_first_look = (now_us - idle_since_us) / 1000 < idle_timeout_ms + IDLE_GRACE_MS / 2;
    if (is_first_look && now_us - supervisor.last_connection_us < IDLE_GRACE_MS * 1000) {
        timer_set(idle_timer, IDLE_GRACE_MS);
        return;
    }
    if (!pauses) {
        supervisor_end(FAILURE_TIMED_OUT, "it was idle");
        return;
    }
    if (!has_work())
        pausing_begin("it was idle", false);
    /* Also for a pause that fails, which is then tried again. */
    restart_idle_timer();
}

void clocks_create(void)
{
    lifetime_timer = timer_new(on_lifetime, NULL);
    idle_timer = timer_new(on_idle, NULL);
}

static void on_holder_gone(int fd, short events, void *data)
{
    supervisor_lose_guest(0, "the program that it belongs to has ended");
}

static void watch_holder(uint32_t pid)
{
    int fd = pidfd_open((pid_t)pid, 0);
    holder = fd < 0 ? NULL : event_new(supervisor.loop, fd, EV_READ, on_holder_gone, NULL);
    if (!holder || event_add(holder, NULL) < 0)
        on_holder_gone(fd, 0, NULL);
}

void clocks_begin(const struct begin *begin)
{
    pauses = begin->pauses;
    idle_timeout_ms = begin->idle_ms;
    if (begin->lifetime_ms)
        timer_set(lifetime_timer, begin->lifetime_ms);
    if (begin->holder_pid && !holder)
        watch_holder(begin->holder_pid);
}

void clocks_begin_activity(enum activity kind)
{
    activity_counts[kind]++;
    if (is_active())
        event_del(idle_timer);
}

void clocks_end_activity(enum activity kind)
{
    activity_counts[kind]--;
    restart_idle_timer();
}
