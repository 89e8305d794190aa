/*
 * The scheduler's thread, and how other threads reach it. A scheduler that has nothing to do lets
 * its thread sleep. Whoever then submits a run drives the loop for a moment, so that a short run
 * waits for no thread to wake.
 */
#include "base/log.h"
#include "base/time.h"
#include "blobs/locks.h"
#include "channel/mailbox.h"
#include "service/runs/scheduler.h"

enum {
    SERVER_SPARE_WORKERS = 4,
    /* Each tenant's quota is the real limit. */
    MAX_WORKERS = 1 << 20,
    MAX_CALLER_DRIVE_US = 10000
};

#define scheduler_of(pointer, member)                                                              \
    ((struct scheduler *)(void *)((char *)(pointer)-offsetof(struct scheduler, member)))

/* No sandbox's name has a space. */
static int lock_owner(const struct service *service, struct span owner, struct error *err)
{
    char name[sizeof("scheduler ") + OWNER_SIZE];
    snprintf(name, sizeof(name), "scheduler %.*s", SPAN_ARGS(owner));
    return lock_name_try(service->paths.home_fd, name, err);
}

/*
 * ERR_BUSY shows that it is alive, and any other error leaves that open. To take a run from a live
 * owner would cut its calls off, whereas to wait for the next look costs only time.
 */
bool scheduler_is_alive(const struct service *service, struct span owner)
{
    if (!owner.len)
        return false;

    struct error ignored;
    auto_close int fd = lock_owner(service, owner, &ignored);
    return fd < 0;
}

/* With the lock. */
static void wake_thread(struct scheduler *scheduler)
{
    scheduler->driver = DRIVER_OWN_THREAD;
    pthread_cond_signal(&scheduler->has_work);
}

static void post(struct scheduler *scheduler, struct work *work)
{
    mailbox_post(scheduler->mailbox, work);
    if (!scheduler->only_tenant)
        return;
    pthread_mutex_lock(&scheduler->lock);
    if (scheduler->driver == DRIVER_NONE)
        wake_thread(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
}

/* For the driver, which then is that no more. The thread goes on if there is anything to do. */
static void stop_driving(struct scheduler *scheduler)
{
    /* With one tenant, no tool's process outlasts its attempt, so none needs the loop. */
    pthread_mutex_lock(&scheduler->lock);
    bool is_idle = TAILQ_EMPTY(&scheduler->attempts) && !scheduler->followed.len &&
                   !scheduler->is_stopping && mailbox_is_empty(scheduler->mailbox);
    if (is_idle)
        scheduler->driver = DRIVER_NONE;
    else
        wake_thread(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
}

static bool start_driving(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    bool is_free = scheduler->driver == DRIVER_NONE;
    if (is_free)
        scheduler->driver = DRIVER_CALLER;
    pthread_mutex_unlock(&scheduler->lock);
    return is_free;
}

/* Two requests with one idempotency key can both come this far. Their watches hear of the first. */
static bool is_duplicate(struct scheduler *scheduler, const struct attempt *attempt)
{
    struct error ignored;
    if (!attempt->has_chosen_id)
        return false;
    return scheduler_find(scheduler, span_of(attempt->id)) ||
           run_row_find(scheduler->context.store, attempt->tenant, attempt->id, false, NULL, NULL,
                        &ignored) == 0;
}

static void on_submitted(struct work *work)
{
    auto_attempt struct attempt *attempt = work_owner(work, struct attempt);
    struct scheduler *scheduler = attempt->scheduler;
    if (is_duplicate(scheduler, attempt))
        run_watches_notify(attempt->id);
    else
        scheduler_begin(scheduler, take_pointer(&attempt));
}

void scheduler_submit(struct scheduler *scheduler, struct attempt *attempt)
{
    attempt->scheduler = scheduler;
    attempt->work.run = on_submitted;
    if (!scheduler->only_tenant || !start_driving(scheduler)) {
        post(scheduler, &attempt->work);
        return;
    }

    uint64_t until_us = monotonic_us() + MAX_CALLER_DRIVE_US;
    on_submitted(&attempt->work);
    while (!TAILQ_EMPTY(&scheduler->attempts) && monotonic_us() < until_us)
        event_base_loop(scheduler->loop, EVLOOP_ONCE);
    stop_driving(scheduler);
}

static void on_poll_wanted(struct work *work)
{
    struct scheduler *scheduler = scheduler_of(work, poll_work);
    scheduler->is_poll_posted = false;
    event_active(scheduler->poll_timer, EV_TIMEOUT, 0);
}

/* A queued run would be found anyway, a little later. */
static void poll_now(struct service *service)
{
    struct scheduler *scheduler = service->scheduler;
    if (!atomic_exchange(&scheduler->is_poll_posted, true))
        post(scheduler, &scheduler->poll_work);
}

/* Something that a caller wants done about one run. */
struct run_request {
    struct work work;
    struct scheduler *scheduler;
    char tenant[NAME_SIZE], id[OBJECT_ID_SIZE], actor[ACTOR_SIZE];
};

static int post_request(struct scheduler *scheduler, void (*run)(struct work *work),
                        const struct caller *caller, const char *id, struct error *err)
{
    struct run_request *request = malloc(sizeof(*request));
    if (!request)
        return fail_memory(err);
    *request = (struct run_request){ .work.run = run, .scheduler = scheduler };
    COPY_TEXT(request->tenant, caller->tenant.name);
    COPY_TEXT(request->id, id);
    COPY_TEXT(request->actor, caller->actor);
    post(scheduler, &request->work);
    return 0;
}

static void on_follow(struct work *work)
{
    auto_free struct run_request *request = work_owner(work, struct run_request);
    queue_follow(request->scheduler, request->id);
    event_active(request->scheduler->poll_timer, EV_TIMEOUT, 0);
}

int scheduler_follow(struct scheduler *scheduler, const struct caller *caller, const char *id,
                     struct error *err)
{
    return post_request(scheduler, on_follow, caller, id, err);
}

static void on_cancel(struct work *work)
{
    auto_free struct run_request *request = work_owner(work, struct run_request);
    struct error err;
    if (queue_cancel(request->scheduler, request->tenant, request->id, request->actor, &err) == 0) {
        run_watches_notify(request->id);
        return;
    }
    log_message("error", "run", request->id, err.message);
    run_watches_fail(request->id, ERR_NOT_STORED,
                     "the run could not be stored: the server's log says why");
}

int scheduler_cancel(struct scheduler *scheduler, const struct caller *caller, const char *id,
                     struct error *err)
{
    return post_request(scheduler, on_cancel, caller, id, err);
}

static void on_stop(struct work *work)
{
    scheduler_of(work, stop_work)->is_stopping = true;
}

static bool is_finished(const struct scheduler *scheduler)
{
    return scheduler->is_stopping && (!scheduler->drains || TAILQ_EMPTY(&scheduler->attempts));
}

static void await_turn(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    while (scheduler->driver != DRIVER_OWN_THREAD)
        pthread_cond_wait(&scheduler->has_work, &scheduler->lock);
    pthread_mutex_unlock(&scheduler->lock);
}

static void *run_thread(void *data)
{
    struct scheduler *scheduler = data;
    for (await_turn(scheduler); !is_finished(scheduler); await_turn(scheduler)) {
        event_base_loop(scheduler->loop, EVLOOP_ONCE);
        if (scheduler->only_tenant)
            stop_driving(scheduler);
    }
    scheduler_drop_all(scheduler);
    cordon_runtime_free(scheduler->runtime);
    context_close(&scheduler->context);
    close_fd(&scheduler->owner_lock_fd);
    sem_post(&scheduler->stopped);
    return NULL;
}

static void log_tool_notice(const char *text)
{
    log_message("warn", "tools", NULL, text);
}

static int create_loop(struct scheduler *scheduler, struct error *err)
{
    struct event_base *loop = scheduler->loop = event_base_new();
    if (!loop)
        return fail_memory(err);

    bool has_terminal = scheduler->context.service->settings.on_notice;
    scheduler->tool_runner =
        (struct tool_runner){ loop, scheduler_on_answered, has_terminal ? NULL : log_tool_notice };
    scheduler->mailbox = mailbox_new(loop);
    scheduler->save_timer = evtimer_new(loop, scheduler_on_save_time, scheduler);
    scheduler->poll_timer = evtimer_new(loop, queue_on_poll_time, scheduler);
    scheduler->runtime_event = event_new(loop, cordon_runtime_fd(scheduler->runtime),
                                         EV_READ | EV_PERSIST, scheduler_on_runtime, scheduler);
    if (!scheduler->mailbox || !scheduler->save_timer || !scheduler->poll_timer ||
        !scheduler->runtime_event || event_add(scheduler->runtime_event, NULL) < 0)
        return fail_memory(err);
    event_active(scheduler->poll_timer, EV_TIMEOUT, 0);
    return 0;
}

int runs_start(struct service *service, const struct tenant *tenant, struct error *err)
{
    /* It lasts as long as the process, since a late request may still post to it. */
    static struct scheduler scheduler = { .attempts = TAILQ_HEAD_INITIALIZER(scheduler.attempts),
                                          .lock = PTHREAD_MUTEX_INITIALIZER,
                                          .has_work = PTHREAD_COND_INITIALIZER,
                                          .driver = DRIVER_OWN_THREAD,
                                          .poll_work.run = on_poll_wanted,
                                          .stop_work.run = on_stop };
    scheduler.only_tenant = tenant;
    sem_init(&scheduler.stopped, 0, 0);
    scheduler.owner_lock_fd = lock_owner(service, span_of(service->owner), err);
    if (scheduler.owner_lock_fd < 0)
        return scheduler.owner_lock_fd;

    int rc = context_open_own(&scheduler.context, service, err);
    if (rc < 0)
        return rc;

    struct cordon_error error;
    struct cordon_runtime_options options = { .max_workers = MAX_WORKERS,
                                              .spare_workers = tenant ? 0 : SERVER_SPARE_WORKERS };
    rc = cordon_runtime_new(&options, &scheduler.runtime, &error);
    if (rc < 0)
        return fail(err, rc, "%s", error.message);

    rc = create_loop(&scheduler, err);
    if (rc < 0)
        return rc;

    service->scheduler = &scheduler;
    service->on_run_queued = poll_now;
    return thread_spawn(run_thread, &scheduler) ? 0 : fail(err, -EAGAIN, "cannot start a thread");
}

void runs_stop(struct service *service, bool drains)
{
    struct scheduler *scheduler = service->scheduler;
    scheduler->drains = drains;
    post(scheduler, &scheduler->stop_work);
    while (sem_wait(&scheduler->stopped) < 0)
        ;
}
