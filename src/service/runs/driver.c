/*
 * A scheduler's thread, and how other threads reach it. With one tenant and nothing to do, it lets
 * its thread sleep. Whoever then submits a run drives the loop for a moment, so that a short run
 * waits for no thread to wake.
 */
#include "base/log.h"
#include "base/time.h"
#include "channel/mailbox.h"
#include "script/storage.h"
#include "service/runs/scheduler.h"

enum {
    SERVER_SPARE_WORKERS = 4,
    /* Each tenant's quota is the real limit. */
    MAX_WORKERS = 1 << 20,
    MAX_CALLER_DRIVE_US = 10000
};

/* With the lock. */
static void wake_thread(struct scheduler *scheduler)
{
    scheduler->driver = DRIVER_OWN_THREAD;
    pthread_cond_signal(&scheduler->has_work);
}

void scheduler_post(struct scheduler *scheduler, struct work *work)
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
    struct scheduler *scheduler = attempt->assignment->scheduler;
    if (is_duplicate(scheduler, attempt))
        run_watches_notify(attempt->id);
    else
        scheduler_begin(scheduler, take_pointer(&attempt));
}

void scheduler_submit(struct attempt *attempt)
{
    struct scheduler *scheduler = attempt->assignment->scheduler;
    attempt->work.run = on_submitted;
    if (!scheduler->only_tenant || !start_driving(scheduler)) {
        scheduler_post(scheduler, &attempt->work);
        return;
    }

    uint64_t until_us = monotonic_us() + MAX_CALLER_DRIVE_US;
    on_submitted(&attempt->work);
    while (!TAILQ_EMPTY(&scheduler->attempts) && monotonic_us() < until_us)
        event_base_loop(scheduler->loop, EVLOOP_ONCE);
    stop_driving(scheduler);
}

/* Something that a caller wants done about one run. */
struct run_request {
    struct work work;
    struct assignment *assignment;
    char id[OBJECT_ID_SIZE], actor[ACTOR_SIZE];
};

static void run_request_free(struct run_request **request)
{
    if (*request)
        assignment_release(&(*request)->assignment);
    free(*request);
}

#define auto_run_request auto_with(run_request_free)

static int post_request(struct service *service, void (*run)(struct work *work),
                        const struct caller *caller, const char *id, struct error *err)
{
    auto_run_request struct run_request *request = malloc(sizeof(*request));
    if (!request)
        return fail_memory(err);
    *request = (struct run_request){ .work.run = run };
    COPY_TEXT(request->id, id);
    COPY_TEXT(request->actor, caller->actor);
    int rc = assignment_acquire(service, caller->tenant.name, &request->assignment, err);
    if (rc < 0)
        return rc;

    struct scheduler *scheduler = request->assignment->scheduler;
    scheduler_post(scheduler, &take_pointer(&request)->work);
    return 0;
}

static void on_follow(struct work *work)
{
    auto_run_request struct run_request *request = work_owner(work, struct run_request);
    queue_follow(request->assignment->scheduler, request->id);
    queue_poll(request->assignment);
}

int scheduler_follow(struct service *service, const struct caller *caller, const char *id,
                     struct error *err)
{
    return post_request(service, on_follow, caller, id, err);
}

static void on_cancel(struct work *work)
{
    auto_run_request struct run_request *request = work_owner(work, struct run_request);
    const struct assignment *assignment = request->assignment;
    struct error err;
    int rc =
        queue_cancel(assignment->scheduler, assignment->tenant, request->id, request->actor, &err);
    if (rc == 0) {
        run_watches_notify(request->id);
        return;
    }
    log_message("error", "run", request->id, err.message);
    run_watches_fail(request->id, ERR_NOT_STORED,
                     "the run could not be stored: the server's log says why");
}

int scheduler_cancel(struct service *service, const struct caller *caller, const char *id,
                     struct error *err)
{
    return post_request(service, on_cancel, caller, id, err);
}

static void on_stop(struct work *work)
{
    work_owner(work, struct scheduler)->is_stopping = true;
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
    if (scheduler->only_tenant)
        event_active(scheduler->poll_timer, EV_TIMEOUT, 0);
    return 0;
}

static int start_parts(struct scheduler *scheduler, struct service *service, struct error *err)
{
    int rc = context_open_own(&scheduler->context, service, err);
    if (rc < 0)
        return rc;

    struct cordon_error error;
    struct cordon_runtime_options options = {
        .max_workers = MAX_WORKERS,
        .spare_workers = scheduler->only_tenant ? 0 : SERVER_SPARE_WORKERS,
    };
    rc = cordon_runtime_new(&options, &scheduler->runtime, &error);
    if (rc < 0)
        return fail(err, rc, "%s", error.message);

    runtime_meter_workers(scheduler->runtime);
    rc = create_loop(scheduler, err);
    if (rc < 0)
        return rc;
    return thread_spawn(run_thread, scheduler) ? 0 : fail(err, -EAGAIN, "cannot start a thread");
}

int scheduler_start(struct scheduler *scheduler, struct service *service,
                    const struct tenant *only_tenant, struct error *err)
{
    *scheduler = (struct scheduler){ .only_tenant = only_tenant,
                                     .attempts = TAILQ_HEAD_INITIALIZER(scheduler->attempts),
                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .has_work = PTHREAD_COND_INITIALIZER,
                                     .driver = DRIVER_OWN_THREAD,
                                     .work.run = on_stop };
    sem_init(&scheduler->stopped, 0, 0);
    int rc = start_parts(scheduler, service, err);
    if (rc < 0) {
        cordon_runtime_free(scheduler->runtime);
        context_close(&scheduler->context);
    }
    return rc;
}

void scheduler_stop(struct scheduler *scheduler, bool drains)
{
    scheduler->drains = drains;
    scheduler_post(scheduler, &scheduler->work);
}

void scheduler_await_stop(struct scheduler *scheduler)
{
    while (sem_wait(&scheduler->stopped) < 0)
        ;
}
