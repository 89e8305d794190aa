/*
 * A run's row has its handle before any tool is started for it. So after a crash, a row without
 * one has had no effect and is begun again, and a row with one is resumed from its ledger.
 */
#include "server/runs/runner.h"

#include "base/home.h"
#include "base/log.h"
#include "base/time.h"
#include "server/metrics.h"
#include "server/runs/setbacks.h"
#include "server/server.h"
#include "server/watch.h"
#include "tools/command.h"

#include <errno.h>
#include <semaphore.h>
#include <stdio.h>

enum {
    /* For what `cordon approvals` has decided, and for what has expired. */
    LOOK_EVERY_US = 250000,
    SPARE_WORKERS = 4,
    /* Each tenant's quota is the real limit. */
    MAX_WORKERS = 1 << 20,
    EVENTS_AT_ONCE = 256
};

static struct {
    struct event_base *loop;
    struct mailbox *mailbox;
    struct event *runtime_event, *save_timer, *look_timer;
    cordon_runtime *runtime;
    cordon_store *store;
    struct tool_runner commands;
    TAILQ_HEAD(, attempt) attempts;
    bool has_backlog;
    atomic_bool is_nudged;
    sem_t stopped;
} runner = { .attempts = TAILQ_HEAD_INITIALIZER(runner.attempts) };

static struct attempt *find(struct span id)
{
    struct attempt *attempt;
    TAILQ_FOREACH(attempt, &runner.attempts, link)
        if (span_is(id, attempt->id))
            break;
    return attempt;
}

static void enrol(struct attempt *attempt)
{
    TAILQ_INSERT_TAIL(&runner.attempts, attempt, link);
    metrics.runs_under_way++;
}

/* Its load is given back first, so that a client who hears of its end can start another. */
static void dismiss(struct attempt *attempt, bool is_failure)
{
    tool_runner_cancel(&runner.commands, attempt->run);
    TAILQ_REMOVE(&runner.attempts, attempt, link);
    quota_return(attempt->tenant, attempt_load(attempt));
    watches_notify(attempt->id, is_failure);
    attempt_free(attempt);
    metrics.runs_under_way--;
    if (runner.has_backlog && !is_failure)
        event_active(runner.look_timer, EV_TIMEOUT, 0);
}

static void note_saved(struct attempt *attempt)
{
    const struct cordon_result *result = attempt->run ? cordon_run_result(attempt->run) : NULL;
    if (attempt->has_ended) {
        enum cordon_status status = result ? result->status : CORDON_FAILED;
        ++*(status == CORDON_COMPLETED ? &metrics.runs_completed
            : status == CORDON_FAILED  ? &metrics.runs_failed
                                       : &metrics.runs_paused);
        setback_forget(attempt->id);
        dismiss(attempt, false);
        return;
    }
    attempt->has_row = true;
    attempt->has_stored_handle = cordon_run_handle(attempt->run);
    attempt->save_by_us = NEVER;
    buf_free(&attempt->request);
    buf_free(&attempt->events);
    watches_notify(attempt->id, false);
}

static bool is_due(const struct attempt *attempt, uint64_t now_us)
{
    return attempt->save_by_us <= now_us;
}

static int save_each(cordon_store *store, void *now_us, struct error *err)
{
    struct attempt *attempt;
    int rc = 0;
    TAILQ_FOREACH(attempt, &runner.attempts, link)
        if (rc == 0 && is_due(attempt, *(uint64_t *)now_us))
            rc = journal_save(attempt, store, err);
    return rc;
}

/* One that cannot be stored is dropped as in a crash, and is taken up again if it has a row. */
static bool save_due(void)
{
    uint64_t now_us = monotonic_us(), first_us = NEVER;
    struct attempt *attempt, *next;
    struct error err;
    TAILQ_FOREACH(attempt, &runner.attempts, link)
        first_us = MIN(first_us, attempt->save_by_us);
    int rc = first_us <= now_us ? store_transact(runner.store, save_each, &now_us, &err) : 0;
    if (rc < 0)
        log_message("error", "run", NULL, err.message);
    first_us = NEVER;
    for (attempt = TAILQ_FIRST(&runner.attempts); attempt; attempt = next) {
        next = TAILQ_NEXT(attempt, link);
        if (!is_due(attempt, now_us))
            first_us = MIN(first_us, attempt->save_by_us);
        else if (rc < 0)
            dismiss(attempt, true);
        else
            note_saved(attempt);
    }
    if (first_us != NEVER)
        evtimer_add(runner.save_timer,
                    &(struct timeval){ .tv_usec = (suseconds_t)(first_us - now_us) });
    return rc == 0;
}

static void on_save_time(int fd, short events, void *data)
{
    save_due();
}

/* After all else that is ready, so that one commit serves as many as it can. */
static void save_soon(void)
{
    event_active(runner.save_timer, EV_TIMEOUT, 0);
}

static void on_notice(const char *text)
{
    log_message("warn", "tools", NULL, text);
}

static void on_answered(cordon_call *call)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    journal_note_answer(cordon_run_data(info->run), info);
    save_soon();
}

static void make_call(struct attempt *attempt, cordon_call *call)
{
    journal_note_call(attempt, cordon_call_info(call));
    if (!attempt->has_stored_handle) {
        attempt->save_by_us = 0;
        if (!save_due())
            return;
    }
    tool_runner_start(&runner.commands, call, attempt->tenant);
}

static void on_runtime(int fd, short events, void *data)
{
    struct cordon_event event;
    save_soon();
    for (int count = 0; count < EVENTS_AT_ONCE; count++) {
        if (!cordon_runtime_next(runner.runtime, &event))
            return;
        struct attempt *attempt = cordon_run_data(event.run);
        if (event.type == CORDON_EVENT_CALL) {
            make_call(attempt, event.call);
        } else if (event.type == CORDON_EVENT_LOG) {
            journal_note_log(attempt, &event.log);
        } else if (event.type == CORDON_EVENT_END && setback_note(attempt)) {
            dismiss(attempt, !attempt->has_row);
        } else if (event.type == CORDON_EVENT_END) {
            tool_runner_cancel(&runner.commands, attempt->run);
            attempt->has_ended = true;
            attempt->save_by_us = 0;
        }
    }
    cordon_runtime_yield(runner.runtime);
}

static void begin(struct attempt *attempt, const char *handle)
{
    struct error err;
    enrol(attempt);
    if (!attempt->order.waits || attempt->has_row)
        attempt->save_by_us = 0;
    if (attempt_begin(attempt, runner.runtime, runner.store, &server.tools, attempt->tenant, handle,
                      &err) < 0) {
        log_message("error", "run", attempt->id, err.message);
        dismiss(attempt, true);
    }
    save_soon();
}

static bool stop_at_once(const struct served_run *row, void *data)
{
    return false;
}

/* Two requests with one idempotency key can both come this far. */
static void on_submitted(struct errand *errand)
{
    struct attempt *attempt = errand_owner(errand, struct attempt);
    struct error err;
    int rc = !attempt->has_given_id ? -ENOENT
             : find(span_of(attempt->id))
                 ? 0
                 : served_runs_find(runner.store, attempt->tenant, attempt->id, false, stop_at_once,
                                    NULL, &err);
    if (rc == -ENOENT) {
        begin(attempt, NULL);
        return;
    }
    enrol(attempt);
    dismiss(attempt, rc < 0);
}

void runner_submit(struct attempt *attempt)
{
    attempt->errand.run = on_submitted;
    mailbox_post(runner.mailbox, &attempt->errand);
}

struct stored {
    struct attempt *attempt;
    char *handle;
    bool has_ended;
    const struct tenant *tenant;
};

static void stored_free(struct stored *stored)
{
    attempt_free(stored->attempt);
    free(stored->handle);
}

static bool read_stored(const struct served_run *row, void *data)
{
    struct stored *stored = data;
    struct error err;
    struct attempt *attempt = stored->attempt = attempt_new(stored->tenant);
    if (!attempt || !(stored->handle = span_copy(row->handle)))
        abort();
    snprintf(attempt->id, sizeof(attempt->id), "%.*s", SPAN_ARGS(row->id));
    attempt->has_row = true;
    stored->has_ended = span_is(row->state, "completed") || span_is(row->state, "failed");
    if (run_order_read(row->request, stored->tenant, &attempt->order, &err) < 0)
        journal_fail(attempt, "RUN_ERROR", err.message);
    /* Or one whose quota has shrunk would wait for good, and all those behind it. */
    uint32_t *memory_bytes = &attempt->order.limits.memory_limit_bytes;
    *memory_bytes = (uint32_t)MIN((uint64_t)*memory_bytes, stored->tenant->max_memory_bytes);
    return false;
}

static int load(const char *tenant_name, const char *id, struct tenant *tenant, struct stored *out,
                struct error *err)
{
    out->tenant = tenant;
    return tenants_find(runner.store, tenant_name, tenant, err)
               ?: served_runs_find(runner.store, tenant_name, id, true, read_stored, out, err);
}

struct due {
    char tenant[NAME_SIZE], id[OBJECT_ID_SIZE];
};

static bool note_due(const struct served_run *row, void *list)
{
    struct due due;
    snprintf(due.tenant, sizeof(due.tenant), "%.*s", SPAN_ARGS(row->tenant));
    snprintf(due.id, sizeof(due.id), "%.*s", SPAN_ARGS(row->id));
    if (!find(row->id) && !setback_is_waiting(row->id))
        buf_add(list, &due, sizeof(due));
    return true;
}

static int take_up(const struct due *due, struct error *err)
{
    auto_with(stored_free) struct stored stored = { 0 };
    struct tenant tenant;
    int rc = load(due->tenant, due->id, &tenant, &stored, err)
                 ?: quota_admit(runner.store, &tenant, attempt_load(stored.attempt), err);
    if (rc == 0 && stored.attempt->has_ended)
        enrol(take_pointer(&stored.attempt));
    else if (rc == 0)
        begin(take_pointer(&stored.attempt), stored.handle[0] ? stored.handle : NULL);
    return rc;
}

static void on_look_time(int fd, short events, void *data)
{
    auto_buf struct buf list = { 0 };
    struct error err;
    const char *full = "";
    evtimer_add(runner.look_timer, &(struct timeval){ .tv_usec = LOOK_EVERY_US });
    runner.has_backlog = false;
    if (!server.is_stopping && served_runs_list_due(runner.store, note_due, &list, &err) < 0)
        log_message("error", "run", NULL, err.message);
    buf_each(&list, const struct due, due) {
        int rc = strcmp(due->tenant, full) == 0 ? 0 : take_up(due, &err);
        if (rc == -EDQUOT)
            full = due->tenant;
        else if (rc < 0)
            log_message("error", "run", due->id, err.message);
        runner.has_backlog |= rc == -EDQUOT;
    }
    save_soon();
}

static void on_nudge(struct errand *errand)
{
    runner.is_nudged = false;
    event_active(runner.look_timer, EV_TIMEOUT, 0);
}

void runner_nudge(void)
{
    static struct errand errand = { .run = on_nudge };
    if (!atomic_exchange(&runner.is_nudged, true))
        mailbox_post(runner.mailbox, &errand);
}

struct cancellation {
    struct errand errand;
    struct due run;
    char actor[ACTOR_SIZE];
};

static int cancel(cordon_store *store, void *data, struct error *err)
{
    const struct cancellation *it = data;
    auto_with(stored_free) struct stored stored = { 0 };
    struct tenant tenant;
    int rc = load(it->run.tenant, it->run.id, &tenant, &stored, err);
    if (rc < 0 || stored.has_ended)
        return rc;
    rc = audit_add(store, &(struct audit_entry){ tenant.name, it->actor, "run.cancel", it->run.id },
                   err);
    if (rc < 0 || find(span_of(it->run.id)))
        return rc;
    setback_forget(it->run.id);
    buf_free(&stored.attempt->failure);
    journal_fail(stored.attempt, "RUN_ABORTED", "The run was aborted.");
    return journal_save(stored.attempt, store, err);
}

static void on_cancel(struct errand *errand)
{
    auto_free struct cancellation *it = errand_owner(errand, struct cancellation);
    struct attempt *attempt = find(span_of(it->run.id));
    struct error err;
    if (attempt && attempt->run)
        cordon_run_cancel(attempt->run);
    /* It may have paused just now, and is then cancelled as any paused run is. */
    if (attempt && (!attempt->run || cordon_run_result(attempt->run)->status != CORDON_FAILED)) {
        attempt->has_ended = true;
        attempt->save_by_us = 0;
        save_due();
    }
    int rc = store_transact(runner.store, cancel, it, &err);
    if (rc < 0)
        log_message("error", "run", it->run.id, err.message);
    watches_notify(it->run.id, rc < 0);
}

bool runner_cancel(const char *tenant, const char *id, const char *actor)
{
    struct cancellation *it = malloc(sizeof(*it));
    if (!it)
        return false;
    it->errand.run = on_cancel;
    snprintf(it->run.tenant, sizeof(it->run.tenant), "%s", tenant);
    snprintf(it->run.id, sizeof(it->run.id), "%s", id);
    snprintf(it->actor, sizeof(it->actor), "%s", actor);
    mailbox_post(runner.mailbox, &it->errand);
    return true;
}

static void on_stop(struct errand *errand)
{
    event_base_loopbreak(runner.loop);
}

static void *serve_runs(void *unused)
{
    event_base_dispatch(runner.loop);
    tool_runner_stop(&runner.commands);
    save_due();
    while (!TAILQ_EMPTY(&runner.attempts))
        dismiss(TAILQ_FIRST(&runner.attempts), false);
    cordon_runtime_free(runner.runtime);
    cordon_store_close(runner.store);
    sem_post(&runner.stopped);
    return NULL;
}

void runner_stop(void)
{
    static struct errand errand = { .run = on_stop };
    mailbox_post(runner.mailbox, &errand);
    while (sem_wait(&runner.stopped) < 0)
        ;
}

int runner_start(struct error *err)
{
    auto_free char *path = NULL;
    struct cordon_error error;
    int rc = home_find_store(&path, err) ?: store_open(path, &runner.store, err);
    if (rc < 0)
        return rc;
    struct cordon_runtime_options options = { .max_workers = MAX_WORKERS,
                                              .spare_workers = SPARE_WORKERS };
    if ((rc = cordon_runtime_new(&options, &runner.runtime, &error)) < 0)
        return fail(err, rc, "%s", error.message);
    struct event_base *loop = runner.loop = event_base_new();
    runner.commands = (struct tool_runner){ loop, on_answered, on_notice };
    sem_init(&runner.stopped, 0, 0);
    if (!loop || !(runner.mailbox = mailbox_new(loop)) ||
        !(runner.save_timer = evtimer_new(loop, on_save_time, NULL)) ||
        !(runner.look_timer = evtimer_new(loop, on_look_time, NULL)) ||
        !(runner.runtime_event = event_new(loop, cordon_runtime_fd(runner.runtime),
                                           EV_READ | EV_PERSIST, on_runtime, NULL)) ||
        event_add(runner.runtime_event, NULL) < 0)
        return fail(err, -ENOMEM, "out of memory");
    event_active(runner.look_timer, EV_TIMEOUT, 0);
    return thread_spawn(serve_runs, NULL) ? 0 : fail(err, -EAGAIN, "cannot start a thread");
}
