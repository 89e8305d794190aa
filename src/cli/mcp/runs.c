/*
 * A run is served on the thread that asks for it, and gets a row only if it has made a call. One
 * that has paused goes on by itself once it is decided, but only in a process that has started it
 * or been asked about it: another client's may have other secrets.
 */
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/mcp/local.h"
#include "store/approvals.h"
#include "tools/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>

enum {
    LOOK_CLOSELY_MS = 10,
    /* The script itself may be the cause. */
    MAX_TRIES_AFTER_CRASH = 2
};

/* One that this process is to continue. */
struct known {
    LIST_ENTRY(known) link;
    struct errand errand;
    char id[OBJECT_ID_SIZE];
    atomic_bool is_active, is_aborted;
    struct error trouble; /* Why it could not go on. It then waits to be asked about again. */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, known) knowns;
static int home_fd = -1;
static bool is_closed;

/* With the lock. NULL if memory has run out. */
static struct known *know(const char *id)
{
    struct known *it;
    LIST_FOREACH(it, &knowns, link)
        if (strcmp(it->id, id) == 0)
            return it;
    if ((it = calloc(1, sizeof(*it)))) {
        snprintf(it->id, sizeof(it->id), "%s", id);
        LIST_INSERT_HEAD(&knowns, it, link);
    }
    return it;
}

static void on_answered(cordon_call *call)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    journal_note_answer(cordon_run_data(info->run), info);
}

/* It has one of the two, through which it can be cancelled. */
static int drive_once(struct desk *desk, struct attempt *attempt, const char *handle,
                      struct mcp_call *call, const struct known *known, struct error *err)
{
    int rc = desk_prepare_runtime(desk, err)
                 ?: attempt_begin(attempt, desk->runtime, desk->places.store, &local.tools, NULL,
                                  handle, err);
    struct tool_runner commands = { desk->loop, on_answered };
    struct cordon_event event;
    while (rc == 0 && !attempt->has_ended) {
        if (!cordon_runtime_next(desk->runtime, &event)) {
            event_base_loop(desk->loop, EVLOOP_ONCE);
            if (call ? mcp_tick(call) < 0 : known->is_aborted)
                cordon_run_cancel(attempt->run);
        } else if (event.type == CORDON_EVENT_CALL) {
            journal_note_call(attempt, cordon_call_info(event.call));
            tool_runner_start(&commands, event.call, NULL);
        } else if (event.type == CORDON_EVENT_LOG) {
            journal_note_log(attempt, &event.log);
        } else {
            attempt->has_ended = event.type == CORDON_EVENT_END;
        }
    }
    tool_runner_stop(&commands);
    return rc;
}

/* The token of a stored run that was cut off, as when its worker died or never started. */
static const char *token_after_crash(const struct attempt *attempt)
{
    const struct cordon_result *result = attempt->run ? cordon_run_result(attempt->run) : NULL;
    bool was_cut_off =
        result && text_among(span_of(result->error_code), "RUN_WORKER_CRASHED RUN_ERROR");
    return was_cut_off ? result->continuation : NULL;
}

/* A model cannot resume a failed run. It would start another, which makes every call again. */
static int drive(struct desk *desk, struct attempt *attempt, const char *handle,
                 struct mcp_call *call, const struct known *known, struct error *err)
{
    int rc = drive_once(desk, attempt, handle, call, known, err);
    for (int tries = 0; rc == 0 && tries < MAX_TRIES_AFTER_CRASH && token_after_crash(attempt);
         tries++) {
        auto_free char *token = strdup(token_after_crash(attempt));
        if (!token)
            return fail(err, -ENOMEM, "out of memory");
        cordon_run_free(take_pointer(&attempt->run));
        attempt->has_ended = false;
        rc = drive_once(desk, attempt, token, call, known, err);
    }
    return rc;
}

static int save(cordon_store *store, void *attempt, struct error *err)
{
    return journal_save(attempt, store, err);
}

static void report_from_memory(const struct attempt *attempt, struct run_report *out)
{
    const struct cordon_result *result = cordon_run_result(attempt->run);
    snprintf(out->state, sizeof(out->state),
             result->status == CORDON_FAILED ? "failed" : "completed");
    journal_add_outcome(attempt->id, result, &out->outcome);
    journal_add_calls(result, &out->calls);
    for (size_t i = 0; i < result->log_count; i++)
        buf_printf(&out->logs, "%s\n", result->logs[i].text);
}

int runs_start(struct mcp_call *call, struct span source_json, struct run_report *out)
{
    auto_attempt struct attempt *attempt = attempt_new(&local.tenant);
    struct error *err = &call->err;
    struct desk *desk;
    if (!attempt)
        return fail(err, -ENOMEM, "out of memory");
    snprintf(attempt->actor, sizeof(attempt->actor), "%s", call->client.actor);
    struct buf *order = &attempt->request;
    buf_add_char(order, '{');
    json_add_raw_member(order, "source", source_json);
    json_add_raw_member(order, "limits", buf_span(&local.limits));
    buf_add_char(order, '}');
    int rc = (order->failed ? fail(err, -ENOMEM, "out of memory") : 0)
                 ?: run_order_read(buf_span(order), &local.tenant, &attempt->order, err)
                 ?: object_id_new("run", attempt->id, err) ?: stdio_find_desk(call, &desk)
                 ?: drive(desk, attempt, NULL, call, NULL, err);
    if (rc == 0 && attempt->run && !cordon_run_handle(attempt->run)) {
        report_from_memory(attempt, out);
    } else if (rc == 0 && (rc = store_transact(desk->places.store, save, attempt, err)) == 0) {
        memcpy(out->id, attempt->id, sizeof(out->id));
        pthread_mutex_lock(&lock);
        know(attempt->id);
        pthread_mutex_unlock(&lock);
    }
    return rc;
}

/* A lock on one byte, which the id chooses, keeps a run to one thread of one process. */
static int claim(const char *id, bool waits)
{
    char digits[16] = "";
    memcpy(digits, strchr(id, '_') + 1, sizeof(digits) - 1);
    struct flock range = { .l_type = F_WRLCK, .l_start = strtoll(digits, NULL, 16), .l_len = 1 };
    auto_close int fd = openat(home_fd, "mcp-lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 || fcntl(fd, waits ? F_OFD_SETLKW : F_OFD_SETLK, &range) < 0 ? -errno
                                                                               : take_fd(&fd);
}

struct stored {
    struct attempt *attempt;
    struct buf handle;
    bool is_queued, has_ended;
};

static void stored_free(struct stored *stored)
{
    attempt_free(stored->attempt);
    buf_free(&stored->handle);
}

static bool note_state(const struct served_run *row, void *data)
{
    struct stored *stored = data;
    stored->is_queued = span_is(row->state, "queued");
    stored->has_ended = !stored->is_queued && !span_is(row->state, "paused");
    return false;
}

static bool read_stored(const struct served_run *row, void *data)
{
    struct stored *stored = data;
    struct error err;
    note_state(row, stored);
    buf_add_span(&stored->handle, row->handle);
    snprintf(stored->attempt->id, OBJECT_ID_SIZE, "%.*s", SPAN_ARGS(row->id));
    stored->attempt->has_row = true;
    if (run_order_read(row->request, &local.tenant, &stored->attempt->order, &err) < 0)
        journal_fail(stored->attempt, "RUN_ERROR", err.message);
    return false;
}

static int load(const struct desk *desk, const char *id, struct stored *out, struct error *err)
{
    int rc = !(out->attempt = attempt_new(&local.tenant))
                 ? fail(err, -ENOMEM, "out of memory")
                 : served_runs_find(desk->places.store, local.tenant.name, id, true, read_stored,
                                    out, err);
    return rc == 0 && out->handle.failed ? fail(err, -ENOMEM, "out of memory") : rc;
}

static int resume(struct known *known, struct error *err)
{
    auto_with(desk_give_back) struct desk *desk = NULL;
    auto_close int lock_fd = claim(known->id, false);
    auto_with(stored_free) struct stored stored = { 0 };
    if (lock_fd < 0)
        return lock_fd == -EAGAIN ? 0 : fail_errno(err, lock_fd, "cannot lock a run");
    int rc = desk_borrow(&desk, err) ?: load(desk, known->id, &stored, err);
    struct attempt *attempt = stored.attempt;
    if (rc < 0 || !stored.is_queued ||
        (!attempt->has_ended &&
         (rc = drive(desk, attempt, stored.handle.data, NULL, known, err)) < 0))
        return rc;
    /* A resume that is refused has changed nothing, and may work once a server is back. */
    if (attempt->run && !cordon_run_handle(attempt->run))
        return fail(err, -EAGAIN, "the run cannot go on for now, and is kept: %s",
                    cordon_run_result(attempt->run)->error_message);
    return store_transact(desk->places.store, save, attempt, err);
}

static void on_due(struct errand *errand)
{
    struct known *known = errand_owner(errand, struct known);
    struct error err;
    if (resume(known, &err) < 0)
        notify((known->trouble = err).message);
    known->is_active = false;
}

/* With the lock. One that is due gets a thread, and one that has ended is freed. */
static void look_at(const struct desk *desk, struct known *known)
{
    struct stored stored = { 0 };
    if (known->is_active || known->is_aborted || known->trouble.message[0] ||
        served_runs_find(desk->places.store, local.tenant.name, known->id, false, note_state,
                         &stored, &known->trouble) < 0)
        return;
    if (stored.has_ended) {
        LIST_REMOVE(known, link);
        free(known);
    } else if (stored.is_queued) {
        known->errand.run = on_due;
        known->is_active = true;
        if (!threads_start(&known->errand))
            known->is_active = false;
    }
}

int runs_await(struct mcp_call *call, const char *id)
{
    struct desk *desk;
    int rc = stdio_find_desk(call, &desk);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&lock);
    struct known *known = know(id);
    if (known && !known->is_active && known->trouble.message[0]) {
        rc = fail(&call->err, -EAGAIN, "%s", known->trouble.message);
        known->trouble.message[0] = '\0';
    } else if (known) {
        look_at(desk, known);
    }
    known = know(id);
    int ms = known && known->is_active ? LOOK_CLOSELY_MS : MCP_LOOK_EVERY_MS;
    pthread_mutex_unlock(&lock);
    rc = rc ?: stdio_wait(call, -1, ms);
    return MIN(rc, 0);
}

static void set_aborted(const char *id, bool is_aborted)
{
    pthread_mutex_lock(&lock);
    struct known *known = know(id);
    if (known)
        known->is_aborted = is_aborted;
    pthread_mutex_unlock(&lock);
}

static int abort_stored(const struct desk *desk, const char *id, struct error *err)
{
    auto_close int lock_fd = claim(id, true);
    auto_with(stored_free) struct stored stored = { 0 };
    int rc =
        lock_fd < 0 ? fail_errno(err, lock_fd, "cannot lock a run") : load(desk, id, &stored, err);
    if (rc < 0 || stored.has_ended)
        return rc;
    buf_free(&stored.attempt->failure);
    journal_fail(stored.attempt, "RUN_ABORTED", "The run was aborted.");
    return store_transact(desk->places.store, save, stored.attempt, err);
}

void runs_abort(struct mcp_call *call, const char *id)
{
    struct error err;
    set_aborted(id, true);
    if (abort_stored(*(struct desk **)call->data, id, &err) < 0)
        notify(err.message);
    else
        set_aborted(id, false);
}

static void tend(void)
{
    auto_with(desk_give_back) struct desk *desk = NULL;
    struct error err;
    if (LIST_EMPTY(&knowns) ||
        (desk_borrow(&desk, &err) ?: approvals_expire(desk->places.store, &err)) < 0)
        return;
    for (struct known *known = LIST_FIRST(&knowns), *next; known; known = next) {
        next = LIST_NEXT(known, link);
        look_at(desk, known);
    }
}

static void *keep_tending(void *unused)
{
    for (bool goes_on = true; goes_on;) {
        poll(NULL, 0, 2 * MCP_LOOK_EVERY_MS);
        pthread_mutex_lock(&lock);
        if ((goes_on = !is_closed))
            tend();
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int runs_open(const struct places *places, struct error *err)
{
    home_fd = places->home_fd;
    return served_runs_prune(places->store, wall_ms() - SERVED_RUNS_KEPT_MS, err)
               ?: thread_spawn(keep_tending, NULL) ? 0
                                                   : fail(err, -EAGAIN, "cannot start a thread");
}

void runs_close(void)
{
    pthread_mutex_lock(&lock);
    is_closed = true;
    for (struct known *known = LIST_FIRST(&knowns), *next; known; known = next) {
        next = LIST_NEXT(known, link);
        while (known->is_active)
            poll(NULL, 0, LOOK_CLOSELY_MS);
        free(known);
    }
    pthread_mutex_unlock(&lock);
}
