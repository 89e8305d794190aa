/* The runtime gives each run a worker, moves its bytes and keeps its time, behind one epoll. */
#include "base/time.h"
#include "script/api.h"
#include "script/pool.h"
#include "script/run.h"
#include "store/default_store.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

enum {
    DEFAULT_MAX_WORKERS = 256,
    DEFAULT_SPARE_WORKERS = 2,
    MAX_SPARE_WORKERS = 64,
    READ_BYTES = 64 * 1024,
    MIN_CPU_CHECK_US = 1000,
    METER_EVERY_US = 250000,
};

/* A run's place in its runtime. */
struct runtime_slot {
    cordon_runtime *runtime;
    cordon_run *run;
    struct worker worker;
    uint32_t watched; /* The worker's epoll events. */
    size_t sent_bytes;
    size_t peeked_bytes; /* Acted on, and still in the socket. */
    uint64_t cpu_check_us, cpu_used_us;
    bool is_active, is_unserved, is_ready;
    TAILQ_ENTRY(runtime_slot) all, unserved, ready;
};

TAILQ_HEAD(slots, runtime_slot);

struct cordon_runtime {
    struct pool pool;
    uint32_t max_workers, spare_workers;
    int epoll_fd, timer_fd, signal_fd;
    uint64_t armed_us;
    bool is_metered;
    cordon_store *default_store; /* NULL until a run needs it. */

    struct slots all;
    struct slots unserved; /* They wait for a worker. */
    struct slots ready;    /* They may have an event. */
    uint32_t active_count, unserved_count;

    /* The descriptor must be readable when there is an event, unless the caller is polling. */
    bool is_draining, is_signalled;
    char inbox[READ_BYTES];
};

static int watch(cordon_runtime *runtime, int operation, int fd, uint32_t events, void *source)
{
    struct epoll_event event = { events, { .ptr = source } };
    return epoll_ctl(runtime->epoll_fd, operation, fd, &event) < 0 ? -errno : 0;
}

/* The timer only ever moves earlier. When it fires for nothing, that costs one pass. */
static void wake_by(cordon_runtime *runtime, uint64_t time_us)
{
    if (time_us >= runtime->armed_us)
        return;
    runtime->armed_us = time_us;
    struct itimerspec when = { .it_value = { (time_t)(time_us / 1000000),
                                             (long)(time_us % 1000000 * 1000) } };
    timerfd_settime(runtime->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void update_signal(cordon_runtime *runtime)
{
    bool wanted = !runtime->is_draining && !TAILQ_EMPTY(&runtime->ready);
    if (wanted && !runtime->is_signalled)
        eventfd_write(runtime->signal_fd, 1);
    else if (!wanted && runtime->is_signalled)
        eventfd_read(runtime->signal_fd, &(eventfd_t){ 0 });
    runtime->is_signalled = wanted;
}

static void set_ready(struct runtime_slot *slot, bool is_ready)
{
    if (is_ready && !slot->is_ready)
        TAILQ_INSERT_TAIL(&slot->runtime->ready, slot, ready);
    else if (!is_ready && slot->is_ready)
        TAILQ_REMOVE(&slot->runtime->ready, slot, ready);
    slot->is_ready = is_ready;
}

static void set_unserved(struct runtime_slot *slot, bool is_unserved)
{
    if (is_unserved == slot->is_unserved)
        return;
    if (is_unserved)
        TAILQ_INSERT_TAIL(&slot->runtime->unserved, slot, unserved);
    else
        TAILQ_REMOVE(&slot->runtime->unserved, slot, unserved);
    slot->runtime->unserved_count += is_unserved ? 1 : -1U;
    slot->is_unserved = is_unserved;
}

/* UINT64_MAX if it cannot be read. */
static uint64_t read_cpu(struct runtime_slot *slot)
{
    uint64_t used_us = worker_cpu_us(&slot->worker);
    if (used_us != UINT64_MAX)
        slot->cpu_used_us = MAX(slot->cpu_used_us, used_us);
    return used_us;
}

uint64_t run_cpu_us(cordon_run *run)
{
    struct runtime_slot *slot = run->driver;
    if (slot->worker.fd >= 0)
        read_cpu(slot);
    return slot->cpu_used_us;
}

static void end_worker(struct runtime_slot *slot)
{
    if (slot->run->append_hook)
        run_cpu_us(slot->run);
    /* Closing would not end the watch while a child that the host forked has the descriptor. */
    if (slot->watched)
        watch(slot->runtime, EPOLL_CTL_DEL, slot->worker.fd, 0, NULL);
    slot->watched = 0;
    slot->cpu_check_us = 0;
    worker_kill(&slot->worker);
}

static void slot_release(struct runtime_slot *slot)
{
    end_worker(slot);
    set_unserved(slot, false);
    slot->runtime->active_count -= slot->is_active;
    slot->is_active = false;
}

static void discard_peeked(struct runtime_slot *slot)
{
    if (slot->peeked_bytes && recv(slot->worker.fd, slot->runtime->inbox, slot->peeked_bytes,
                                   MSG_DONTWAIT) != (ssize_t)slot->peeked_bytes)
        run_stop(slot->run, CODE_ERROR, "The worker's socket could not be read.");
    slot->peeked_bytes = 0;
}

static void send_pending(struct runtime_slot *slot)
{
    struct buf *out = &slot->run->to_worker;
    if (out->len) {
        ssize_t count = send(slot->worker.fd, out->data + slot->sent_bytes,
                             out->len - slot->sent_bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0)
            slot->sent_bytes += (size_t)count;
        else if (errno != EAGAIN)
            slot->sent_bytes = out->len; /* The worker has gone, and a read will say why. */
        if (slot->sent_bytes >= out->len) {
            buf_truncate(out, 0);
            slot->sent_bytes = 0;
        }
    }

    uint32_t events = out->len ? EPOLLIN | EPOLLOUT : EPOLLIN;
    if (events != slot->watched &&
        watch(slot->runtime, slot->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, slot->worker.fd, events,
              slot) < 0)
        run_out_of_memory(slot->run);
    else
        slot->watched = events;
}

/* A single thread cannot use CPU time faster than the clock runs, so few checks are needed. */
static void check_cpu(struct runtime_slot *slot)
{
    cordon_run *run = slot->run;
    uint64_t limit_us = (uint64_t)run->limits.cpu_time_ms * 1000;
    if ((!limit_us && !run->append_hook) || monotonic_us() < slot->cpu_check_us)
        return;

    /* A worker that crashes takes its count with it, so its host reads that now and then. */
    uint64_t wait_us = run->append_hook ? METER_EVERY_US : NEVER;
    uint64_t used_us = read_cpu(slot);
    if (limit_us && used_us >= limit_us) {
        run_fail(run, CODE_CPU_LIMIT, "The script used up its %ums of CPU time (cpuTimeMs).",
                 run->limits.cpu_time_ms);
        return;
    }
    if (limit_us)
        wait_us = MIN(wait_us, MAX(limit_us - used_us, (uint64_t)MIN_CPU_CHECK_US));
    slot->cpu_check_us = monotonic_us() + wait_us;
}

/* Brings the outside into line with the run, after any change to either. */
static void slot_update(struct runtime_slot *slot)
{
    cordon_run *run = slot->run;
    if (slot->worker.fd >= 0)
        check_cpu(slot);
    run_advance(run);
    if (run->phase != RUN_ENDED && slot->worker.fd >= 0)
        send_pending(slot);
    if (run->phase == RUN_BUSY)
        discard_peeked(slot);

    if (run->phase == RUN_ENDED) {
        slot_release(slot);
    } else {
        set_unserved(slot, run->phase == RUN_GREETING && slot->worker.fd < 0);
        wake_by(slot->runtime, run_wake_us(run));
        if (slot->cpu_check_us)
            wake_by(slot->runtime, slot->cpu_check_us);
    }
    set_ready(slot, run_has_event(run));
}

/*
 * Taking bytes from a Unix socket wakes its peer, which is asleep in read() and finds nothing: a
 * sixth of a call's time. So they stay until the answer has gone out, or else until the next pass.
 */
static void slot_receive(struct runtime_slot *slot)
{
    cordon_run *run = slot->run;
    discard_peeked(slot);
    ssize_t count =
        recv(slot->worker.fd, slot->runtime->inbox, READ_BYTES, MSG_DONTWAIT | MSG_PEEK);
    if (count > 0) {
        slot->peeked_bytes = (size_t)count;
        buf_add(&run->from_worker, slot->runtime->inbox, (size_t)count);
        if (run->from_worker.failed)
            run_out_of_memory(run);
        run_receive(run);
    } else if (count == 0 || errno != EAGAIN) {
        run_check_deadline(run); /* The kernel ends a worker that outlasts a host that is stuck. */
        end_worker(slot);
        run_suspend(run, CODE_WORKER_CRASHED,
                    "The worker died: it crashed, was killed, or tried a forbidden system call.");
    }
}

static int start_zygote(cordon_runtime *runtime, struct error *err)
{
    int rc = pool_start_zygote(&runtime->pool, err);
    if (rc < 0)
        return rc;
    if ((rc = watch(runtime, EPOLL_CTL_ADD, runtime->pool.control_fd, EPOLLIN, &runtime->pool)) <
        0) {
        pool_stop_zygote(&runtime->pool);
        return fail_errno(err, rc, "watch the zygote");
    }
    return 0;
}

static void stop_unserved(cordon_runtime *runtime, const struct error *err)
{
    for (struct runtime_slot *slot; (slot = TAILQ_FIRST(&runtime->unserved));) {
        run_stop(slot->run, CODE_ERROR, err->message);
        slot_update(slot);
    }
}

static void serve(cordon_runtime *runtime)
{
    struct error err;
    if (runtime->pool.control_fd < 0 && runtime->unserved_count && start_zygote(runtime, &err) < 0)
        stop_unserved(runtime, &err);

    for (struct runtime_slot *slot;
         (slot = TAILQ_FIRST(&runtime->unserved)) && pool_take(&runtime->pool, &slot->worker);) {
        if (worker_confine(&slot->worker, &slot->run->limits, &err) < 0)
            run_stop(slot->run, CODE_ERROR, err.message);
        slot_update(slot);
    }
    if (runtime->pool.control_fd >= 0)
        pool_request(&runtime->pool, runtime->spare_workers + runtime->unserved_count);
}

static void receive_workers(cordon_runtime *runtime)
{
    struct error err;
    bool has_served = runtime->pool.has_served;
    int rc = pool_receive(&runtime->pool, &err);
    if (rc == -EPIPE) {
        watch(runtime, EPOLL_CTL_DEL, runtime->pool.control_fd, 0, NULL);
        pool_stop_zygote(&runtime->pool);
    }
    /* A zygote that once worked is replaced. After any other fault, only a new run tries again. */
    if (rc == 0 || (rc == -EPIPE && has_served))
        serve(runtime);
    else
        stop_unserved(runtime, &err);
}

static void pass_time(cordon_runtime *runtime)
{
    if (read(runtime->timer_fd, &(uint64_t){ 0 }, sizeof(uint64_t)) < 0)
        return;
    runtime->armed_us = NEVER;
    struct runtime_slot *slot;
    TAILQ_FOREACH(slot, &runtime->all, all)
        if (slot->is_active)
            slot_update(slot);
    if (runtime->unserved_count)
        serve(runtime);
}

/* One pass, with one read for each worker, so that none can hold up the others. */
static void poll_once(cordon_runtime *runtime, int timeout_ms)
{
    struct epoll_event events[64];
    int count = epoll_wait(runtime->epoll_fd, events, ARRAY_LEN(events), timeout_ms);
    bool has_workers = false, has_time_passed = false;
    for (int i = 0; i < count; i++) {
        void *source = events[i].data.ptr;
        if (source == &runtime->pool) {
            has_workers = true;
        } else if (source == &runtime->timer_fd) {
            has_time_passed = true;
        } else if (source != &runtime->signal_fd) {
            if (events[i].events & ~(uint32_t)EPOLLOUT)
                slot_receive(source);
            slot_update(source);
        }
    }
    if (has_workers)
        receive_workers(runtime);
    if (has_time_passed)
        pass_time(runtime);
}

static bool slot_take_event(struct runtime_slot *slot, struct cordon_event *event)
{
    bool taken = run_take_event(slot->run, event);
    set_ready(slot, false); /* To the back of the queue, if it has more. */
    slot_update(slot);
    return taken;
}

static bool take_any_event(cordon_runtime *runtime, struct cordon_event *event)
{
    for (struct runtime_slot *slot; (slot = TAILQ_FIRST(&runtime->ready));)
        if (slot_take_event(slot, event))
            return true;
    return false;
}

int cordon_runtime_next(cordon_runtime *runtime, struct cordon_event *event)
{
    /* One pass for each time that the caller wakes. If there is more, the descriptor says so. */
    if (TAILQ_EMPTY(&runtime->ready) && !runtime->is_draining)
        poll_once(runtime, 0);
    runtime->is_draining = take_any_event(runtime, event);
    update_signal(runtime);
    return runtime->is_draining;
}

void cordon_runtime_yield(cordon_runtime *runtime)
{
    runtime->is_draining = false;
    update_signal(runtime);
}

static void on_run_changed(cordon_run *run)
{
    struct runtime_slot *slot = run->driver;
    slot_update(slot);
    if (slot->is_unserved)
        serve(slot->runtime);
    update_signal(slot->runtime);
}

void runtime_meter_workers(cordon_runtime *runtime)
{
    runtime->is_metered = true;
}

void run_set_append_hook(cordon_run *run, append_hook *hook)
{
    struct runtime_slot *slot = run->driver;
    run->append_hook = hook;
    if (slot->worker.fd < 0)
        return; /* It is checked when it gets one. */
    slot->cpu_check_us = MIN(slot->cpu_check_us ?: NEVER, monotonic_us() + METER_EVERY_US);
    wake_by(slot->runtime, slot->cpu_check_us);
}

void run_put_off(cordon_run *run)
{
    run_suspend(run, CODE_PUT_OFF, "The run was put off.");
    on_run_changed(run);
}

static int open_default_store(cordon_run *run, cordon_store **store, struct error *err)
{
    cordon_runtime *runtime = ((struct runtime_slot *)run->driver)->runtime;
    int rc = runtime->default_store ? 0 : default_store_open(NULL, &runtime->default_store, err);
    if (rc < 0)
        return rc;
    default_store_tidy(runtime->default_store);
    *store = runtime->default_store;
    return 0;
}

static int run_start(cordon_runtime *runtime, const struct cordon_run_options *options,
                     cordon_run **out, struct error *err)
{
    auto_free struct runtime_slot *slot = malloc(sizeof(*slot));
    cordon_run *run;
    int rc = slot ? run_new(options, &run, err) : fail_memory(err);
    if (rc < 0)
        return rc;
    *slot = (struct runtime_slot){ runtime, run, { .fd = -1, .pidfd = -1 }, .is_active = true };
    TAILQ_INSERT_TAIL(&runtime->all, slot, all);
    run->driver = take_pointer(&slot);
    run->is_metered = runtime->is_metered;
    run->changed = on_run_changed;
    run->open_default_store = open_default_store;

    if (runtime->active_count++ >= runtime->max_workers)
        run_fail(run, CODE_CONCURRENCY_LIMIT, "The maxWorkers limit was reached (%u).",
                 runtime->max_workers);
    else
        run_begin(run, options);
    on_run_changed(run);
    *out = run;
    return 0;
}

int cordon_run_start(cordon_runtime *runtime, const struct cordon_run_options *options,
                     cordon_run **out, struct cordon_error *error)
{
    struct error err;
    return api_return(run_start(runtime, options, out, &err), &err, error);
}

void cordon_run_free(cordon_run *run)
{
    if (!run)
        return;
    struct runtime_slot *slot = run->driver;
    /* In a forked child, the worker, the watch and the claim are still the parent's. */
    if (pool_is_inherited(&slot->runtime->pool)) {
        slot->watched = 0;
        close_fd(&slot->worker.pidfd);
        close_fd(&run->claim);
    }
    slot_release(slot);
    set_ready(slot, false);
    TAILQ_REMOVE(&slot->runtime->all, slot, all);
    free(slot);
    run_destroy(run);
}

void runtime_wait_for_event(cordon_run *run, struct cordon_event *event)
{
    struct runtime_slot *slot = run->driver;
    cordon_runtime *runtime = slot->runtime;
    bool was_draining = runtime->is_draining;
    runtime->is_draining = true;
    update_signal(runtime);
    while (!slot->is_ready || !slot_take_event(slot, event))
        if (!slot->is_ready)
            poll_once(runtime, -1);
    runtime->is_draining = was_draining;
    update_signal(runtime);
}

static int runtime_init(cordon_runtime *runtime, const struct cordon_runtime_options *options,
                        struct error *err)
{
    TAILQ_INIT(&runtime->all);
    TAILQ_INIT(&runtime->unserved);
    TAILQ_INIT(&runtime->ready);
    runtime->armed_us = NEVER;
    runtime->max_workers = options->max_workers ?: DEFAULT_MAX_WORKERS;
    runtime->spare_workers = options->spare_workers ?: DEFAULT_SPARE_WORKERS;
    runtime->epoll_fd = runtime->timer_fd = runtime->signal_fd = -1;
    int rc = pool_init(&runtime->pool, options->worker_path, err);
    if (rc < 0)
        return rc;
    if (runtime->spare_workers > MAX_SPARE_WORKERS || !is_unset(options->reserved))
        return fail(err, -EINVAL, "more than %d spare workers, or a reserved option is set",
                    MAX_SPARE_WORKERS);

    if ((runtime->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (runtime->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
        (runtime->signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        watch(runtime, EPOLL_CTL_ADD, runtime->timer_fd, EPOLLIN, &runtime->timer_fd) < 0 ||
        watch(runtime, EPOLL_CTL_ADD, runtime->signal_fd, EPOLLIN, &runtime->signal_fd) < 0)
        return fail_errno(err, -errno, "set up the runtime's descriptors");
    if ((rc = start_zygote(runtime, err)) == 0)
        serve(runtime);
    return rc;
}

int cordon_runtime_new(const struct cordon_runtime_options *options, cordon_runtime **out,
                       struct cordon_error *error)
{
    struct error err;
    cordon_runtime *runtime = calloc(1, sizeof(*runtime));
    const struct cordon_runtime_options defaults = { 0 };
    int rc = runtime ? runtime_init(runtime, options ?: &defaults, &err) : fail_memory(&err);
    if (rc < 0)
        cordon_runtime_free(runtime);
    else
        *out = runtime;
    return api_return(rc, &err, error);
}

void cordon_runtime_free(cordon_runtime *runtime)
{
    if (!runtime)
        return;
    for (struct runtime_slot *slot = TAILQ_FIRST(&runtime->all), *next; slot; slot = next) {
        next = TAILQ_NEXT(slot, all);
        cordon_run_free(slot->run);
    }
    store_close(runtime->default_store);
    pool_free(&runtime->pool);
    close_fd(&runtime->epoll_fd);
    close_fd(&runtime->timer_fd);
    close_fd(&runtime->signal_fd);
    free(runtime);
}

int cordon_runtime_fd(const cordon_runtime *runtime)
{
    return runtime->epoll_fd;
}
