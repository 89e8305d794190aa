/* The attempts that are under way: their events, their tools and their saving. */
#include "service/runs/scheduler.h"

#include "base/log.h"
#include "base/time.h"
#include "script/storage.h"
#include "service/runs/retries.h"
#include "tools/tools.h"

enum {
    EVENTS_AT_ONCE = 256,
    /* A process that ignores SIGTERM is killed after a second. */
    MAX_PROCESS_WAIT_US = 2000000,
    PROCESS_LOOK_EVERY_US = 1000,
    /* So much of a run's usage can be lost in a crash. */
    METER_EVERY_US = 10000000
};

struct attempt *scheduler_find(struct scheduler *scheduler, struct span id)
{
    struct attempt *attempt;
    TAILQ_FOREACH(attempt, &scheduler->attempts, link)
        if (span_is(id, attempt->id))
            break;
    return attempt;
}

static struct tool_runner *runner_of(struct scheduler *scheduler, struct attempt *attempt)
{
    return scheduler->only_tenant ? &attempt->tool_runner : &scheduler->tool_runner;
}

/* Its load is returned here, so that a client who then hears of its end can start another. */
static void remove_attempt(struct scheduler *scheduler, struct attempt *attempt)
{
    tool_runner_cancel(&scheduler->tool_runner, attempt->run);
    tool_runner_stop(&attempt->tool_runner);
    TAILQ_REMOVE(&scheduler->attempts, attempt, link);
    if (attempt->load.runs)
        quota_return(attempt->tenant, attempt->load);
    attempt->load = (struct load){ 0 };
    scheduler->context.service->metrics.runs_under_way--;
}

static void drop(struct scheduler *scheduler, struct attempt *attempt)
{
    remove_attempt(scheduler, attempt);
    run_watches_notify(attempt->id);
    if (attempt->assignment->has_backlog || attempt->is_retried)
        assignment_poll(attempt->assignment);
    attempt_free(&attempt);
}

/* As in a crash. The run is taken up again if it has a row. */
static void drop_unsaved(struct scheduler *scheduler, struct attempt *attempt)
{
    remove_attempt(scheduler, attempt);
    run_watches_fail(attempt->id, ERR_NOT_STORED,
                     "the run could not be stored: the server's log says why");
    attempt_free(&attempt);
}

static void count_end(struct service_metrics *metrics, enum run_state state)
{
    metrics->runs_completed += state == RUN_STATE_COMPLETED;
    metrics->runs_failed += state == RUN_STATE_FAILED;
    metrics->runs_paused += state == RUN_STATE_PAUSED;
}

static void note_saved(struct scheduler *scheduler, struct attempt *attempt)
{
    if (attempt_has_ended(attempt) && !attempt->is_fenced) {
        count_end(&scheduler->context.service->metrics, attempt->outcome.state);
        retry_forget(attempt->id);
        drop(scheduler, attempt);
    } else if (attempt->is_fenced || attempt->is_retried) {
        drop(scheduler, attempt);
    } else {
        attempt->is_saved = true;
        attempt->metered = attempt->metering;
        attempt->save_by_us = monotonic_us() + METER_EVERY_US;
        buf_free(&attempt->events);
        run_watches_notify(attempt->id);
    }
}

static uint64_t next_save_us(const struct scheduler *scheduler)
{
    const struct attempt *attempt;
    uint64_t first_us = NEVER;
    TAILQ_FOREACH(attempt, &scheduler->attempts, link)
        first_us = MIN(first_us, attempt->save_by_us);
    return first_us;
}

/* The scheduler waits meanwhile, so nothing of it changes. */
struct due_save {
    struct scheduler *scheduler;
    uint64_t now_us;
};

static int write_due(struct cordon_store *store, void *data, struct error *err)
{
    const struct due_save *due = data;
    struct attempt *attempt;
    TAILQ_FOREACH(attempt, &due->scheduler->attempts, link) {
        if (attempt->save_by_us > due->now_us)
            continue;
        int rc = attempt_save(attempt, store, due->scheduler->context.service->owner, err);
        attempt->is_fenced = rc == ERR_STALE_EPOCH || rc == ERR_EXISTS || rc == ERR_SUSPENDED;
        if (attempt->is_fenced)
            log_message("warn", "run", attempt->id, err->message);
        else if (rc < 0)
            return rc;
    }
    return 0;
}

static int store_due(struct scheduler *scheduler, uint64_t now_us, struct error *err)
{
    struct attempt *attempt;
    TAILQ_FOREACH(attempt, &scheduler->attempts, link)
        if (attempt->run && attempt->save_by_us <= now_us)
            attempt->metering = (struct attempt_meter){ MAX(wall_ms(), attempt->metered.time_ms),
                                                        run_cpu_us(attempt->run) };
    struct due_save due = { scheduler, now_us };
    return context_write(&scheduler->context, write_due, &due, err);
}

static void wait_for_processes(struct scheduler *scheduler, uint64_t now_us)
{
    struct attempt *attempt;
    TAILQ_FOREACH(attempt, &scheduler->attempts, link)
        if (now_us < attempt->awaits_processes_until_us &&
            !LIST_EMPTY(&attempt->tool_runner.commands))
            attempt->save_by_us = now_us + PROCESS_LOOK_EVERY_US;
}

static void save_due(struct scheduler *scheduler)
{
    uint64_t now_us = monotonic_us();
    wait_for_processes(scheduler, now_us);

    struct error err;
    int rc = next_save_us(scheduler) <= now_us ? store_due(scheduler, now_us, &err) : 0;
    if (rc < 0)
        log_message("error", "run", NULL, err.message);

    for (struct attempt *each = TAILQ_FIRST(&scheduler->attempts), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->save_by_us <= now_us && rc < 0)
            drop_unsaved(scheduler, each);
        else if (each->save_by_us <= now_us)
            note_saved(scheduler, each);
    }

    uint64_t next_us = next_save_us(scheduler);
    if (next_us == NEVER)
        return;
    uint64_t us = next_us - now_us;
    struct timeval delay = { (time_t)(us / 1000000), (suseconds_t)(us % 1000000) };
    evtimer_add(scheduler->save_timer, &delay);
}

void scheduler_on_save_time(int fd, short events, void *scheduler)
{
    save_due(scheduler);
}

/* After all else that is ready, so that one commit serves as many as it can. */
static void save_soon(struct scheduler *scheduler)
{
    event_active(scheduler->save_timer, EV_TIMEOUT, 0);
}

static struct scheduler *scheduler_of(const struct attempt *attempt)
{
    return attempt->assignment->scheduler;
}

struct part_save {
    const struct attempt *attempt;
    const struct ledger_part *part;
};

static int write_part(struct cordon_store *store, void *data, struct error *err)
{
    const struct part_save *save = data;
    const char *owner = scheduler_of(save->attempt)->context.service->owner;
    return attempt_save_part(save->attempt, store, owner, save->part, err);
}

/* A replay does not report again what the ledger has, so the events go in with each part. */
static int on_ledger_append(cordon_run *run, const struct ledger_part *part, cordon_call *starting,
                            struct error *err)
{
    struct attempt *attempt = cordon_run_data(run);
    size_t earlier_bytes = attempt->events.len;
    if (starting)
        timeline_add_call(attempt, cordon_call_info(starting));

    struct part_save save = { attempt, part };
    int rc = context_write(&scheduler_of(attempt)->context, write_part, &save, err);
    buf_truncate(&attempt->events, rc < 0 ? earlier_bytes : 0);
    if (rc < 0)
        return rc;

    queue_follow(scheduler_of(attempt), attempt->id);
    attempt_save_later(attempt);
    return 0;
}

/* NULL for all tools. */
static const char *tenant_for_tools(const struct attempt *attempt)
{
    return scheduler_of(attempt)->only_tenant ? NULL : attempt->tenant;
}

void scheduler_on_answered(cordon_call *call)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    struct attempt *attempt = cordon_run_data(info->run);
    timeline_add_answer(attempt, info);
    spans_end_call(attempt, info);
    save_soon(scheduler_of(attempt));
}

/* A resume that is refused may work once a tool's server is back, so its caller decides. */
static void give_back(struct scheduler *scheduler, struct attempt *attempt)
{
    struct error why;
    error_format(&why, 0, "the run cannot go on for now, and is kept: %s",
                 cordon_run_result(attempt->run)->error_message);
    context_notify(&scheduler->context, why.message);
    queue_give_back(scheduler, attempt);
    run_watches_refuse(attempt->id, &why);
    drop(scheduler, attempt);
}

/* For an attempt that has ended, and may have been freed when this returns. */
static void finish(struct scheduler *scheduler, struct attempt *attempt)
{
    if (!attempt->is_stored_only_if_it_calls || attempt_has_row(attempt))
        return;

    attempt->outcome.events = attempt->events;
    attempt->events = (struct buf){ 0 };
    remove_attempt(scheduler, attempt);
    run_watches_finish(attempt->id, &attempt->outcome);
    attempt_free(&attempt);
}

/* A script's own error has a name, whatever it gives for its code. */
static bool was_put_off(const struct attempt *attempt)
{
    const struct cordon_result *result = cordon_run_result(attempt->run);
    return attempt->is_put_off && !result->error_name &&
           span_is(span_of(result->error_code), CODE_PUT_OFF);
}

static void on_run_end(struct scheduler *scheduler, struct attempt *attempt)
{
    tool_runner_cancel(runner_of(scheduler, attempt), attempt->run);
    attempt->awaits_processes_until_us = monotonic_us() + MAX_PROCESS_WAIT_US;
    if (scheduler->only_tenant && attempt_was_refused(attempt)) {
        give_back(scheduler, attempt);
    } else if (was_put_off(attempt) || retry_schedule(attempt, scheduler->only_tenant)) {
        attempt->is_retried = true;
        attempt->save_by_us = 0;
    } else {
        attempt_end(attempt);
        finish(scheduler, attempt);
    }
}

static void handle_event(struct scheduler *scheduler, const struct cordon_event *event)
{
    struct attempt *attempt = cordon_run_data(event->run);
    if (event->type == CORDON_EVENT_CALL) {
        spans_begin_call(attempt, cordon_call_info(event->call));
        tool_runner_start(runner_of(scheduler, attempt), event->call, tenant_for_tools(attempt));
    } else if (event->type == CORDON_EVENT_LOG) {
        timeline_add_log(attempt, &event->log);
    } else if (event->type == CORDON_EVENT_END && !attempt_has_ended(attempt)) {
        on_run_end(scheduler, attempt);
    }
}

void scheduler_on_runtime(int fd, short events, void *data)
{
    struct scheduler *scheduler = data;
    struct cordon_event event;
    save_soon(scheduler);
    for (int count = 0; count < EVENTS_AT_ONCE; count++) {
        if (!cordon_runtime_next(scheduler->runtime, &event))
            return;
        handle_event(scheduler, &event);
    }
    cordon_runtime_yield(scheduler->runtime);
}

static int start_run(struct scheduler *scheduler, struct attempt *attempt, struct error *err)
{
    attempt->toolset = toolset_acquire(scheduler->context.service);
    auto_buf struct buf functions =
        tools_for_tenant(attempt->toolset->tools, tenant_for_tools(attempt));
    if (functions.failed)
        return fail_memory(err);

    int rc = attempt_begin(attempt, scheduler->runtime, scheduler->context.store, &functions, err);
    if (attempt->run)
        run_set_append_hook(attempt->run, on_ledger_append);
    return rc;
}

void scheduler_begin(struct scheduler *scheduler, struct attempt *attempt)
{
    const struct tool_runner *shared = &scheduler->tool_runner;
    attempt->tool_runner =
        (struct tool_runner){ shared->base, shared->on_answered, shared->on_notice };
    TAILQ_INSERT_TAIL(&scheduler->attempts, attempt, link);
    scheduler->context.service->metrics.runs_under_way++;
    /* Its caller is to be told at once that it has been accepted. */
    if (!attempt->is_awaited && !attempt->is_saved)
        attempt->save_by_us = 0;
    save_soon(scheduler);

    struct error err;
    if (!attempt_has_ended(attempt) && start_run(scheduler, attempt, &err) < 0) {
        log_message("error", "run", attempt->id, err.message);
        drop_unsaved(scheduler, attempt);
    } else if (attempt_has_ended(attempt)) {
        finish(scheduler, attempt);
    }
}

void scheduler_abort(struct scheduler *scheduler, struct attempt *attempt)
{
    attempt->awaits_processes_until_us = 0;
    if (attempt_has_ended(attempt)) {
        attempt->save_by_us = 0;
    } else {
        cordon_run_cancel(attempt->run);
        tool_runner_cancel(runner_of(scheduler, attempt), attempt->run);
        attempt_end(attempt);
        finish(scheduler, attempt);
    }
    save_due(scheduler);
}

void scheduler_put_off(struct scheduler *scheduler, const char *tenant)
{
    struct attempt *attempt;
    TAILQ_FOREACH(attempt, &scheduler->attempts, link) {
        if (!attempt->run || attempt->is_put_off || strcmp(attempt->tenant, tenant) != 0)
            continue;
        attempt->is_put_off = true;
        run_put_off(attempt->run);
    }
}

void scheduler_drop_all(struct scheduler *scheduler)
{
    tool_runner_stop(&scheduler->tool_runner);

    /* For their usage. One without a row must not get one, since its caller will send it again. */
    struct attempt *attempt;
    TAILQ_FOREACH(attempt, &scheduler->attempts, link)
        if (attempt_has_row(attempt))
            attempt->save_by_us = 0;
    save_due(scheduler);
    while (!TAILQ_EMPTY(&scheduler->attempts))
        drop(scheduler, TAILQ_FIRST(&scheduler->attempts));
}
