/*
 * A run is served on the thread that asks for it, and gets a row only if it has made a call. One
 * that has paused goes on by itself once it is decided, but only in a process that has started it
 * or been asked about it: another client's may have other secrets.
 */
#include "base/json.h"
#include "base/time.h"
#include "cli/mcp/local.h"
#include "store/approvals.h"
#include "tools/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>

struct run_id {
    char text[OBJECT_ID_SIZE];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, tending = PTHREAD_MUTEX_INITIALIZER;
static struct buf unfinished; /* Of struct run_id. */
static int home_fd = -1;
static bool is_closed;

static void remember(const char *id, bool is_unfinished)
{
    size_t count = 0;
    pthread_mutex_lock(&lock);
    buf_each(&unfinished, struct run_id, each)
        if (strcmp(each->text, id) != 0)
            buf_items(&unfinished, struct run_id)[count++] = *each;
    buf_truncate(&unfinished, count * sizeof(struct run_id));
    if (is_unfinished)
        buf_add(&unfinished, id, OBJECT_ID_SIZE);
    pthread_mutex_unlock(&lock);
}

static void on_answered(cordon_call *call)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    journal_note_call(cordon_run_data(info->run), info);
}

/* `call` is NULL if no cancellation is to end it. */
static int drive(struct desk *desk, struct attempt *attempt, const char *handle,
                 struct mcp_call *call, struct error *err)
{
    int rc = desk_prepare_runtime(desk, err)
                 ?: attempt_begin(attempt, desk->runtime, desk->places.store, &local.tools, NULL,
                                  handle, err);
    struct commands commands = { desk->loop, on_answered };
    struct cordon_event event;
    while (rc == 0 && !attempt->has_ended) {
        if (!cordon_runtime_next(desk->runtime, &event)) {
            event_base_loop(desk->loop, EVLOOP_ONCE);
            if (call && mcp_tick(call) < 0)
                cordon_run_cancel(attempt->run);
        } else if (event.type == CORDON_EVENT_CALL) {
            journal_note_call(attempt, cordon_call_info(event.call));
            commands_start(&commands, event.call, NULL);
        } else if (event.type == CORDON_EVENT_LOG) {
            journal_note_log(attempt, &event.log);
        } else {
            attempt->has_ended = event.type == CORDON_EVENT_END;
        }
    }
    commands_stop(&commands);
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
                 ?: drive(desk, attempt, NULL, call, err);
    if (rc == 0 && attempt->run && !cordon_run_handle(attempt->run)) {
        report_from_memory(attempt, out);
    } else if (rc == 0 && (rc = store_transact(desk->places.store, save, attempt, err)) == 0) {
        memcpy(out->id, attempt->id, sizeof(out->id));
        if (attempt->run && cordon_run_result(attempt->run)->status == CORDON_INTERRUPTED)
            remember(attempt->id, true);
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

static bool read_stored(const struct served_run *row, void *data)
{
    struct stored *stored = data;
    struct error err;
    stored->is_queued = span_is(row->state, "queued");
    stored->has_ended = !stored->is_queued && !span_is(row->state, "paused");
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
    if (rc == 0 || rc == -ENOENT)
        remember(id, rc == 0 && !out->has_ended);
    return rc == 0 && out->handle.failed ? fail(err, -ENOMEM, "out of memory") : rc;
}

/* Returns 1 if it has gone on. */
static int advance(struct desk *desk, const char *id, struct error *err)
{
    auto_close int lock_fd = claim(id, false);
    auto_with(stored_free) struct stored stored = { 0 };
    if (lock_fd < 0)
        return lock_fd == -EAGAIN ? 0 : fail_errno(err, lock_fd, "cannot lock a run");
    int rc = approvals_expire(desk->places.store, err) ?: load(desk, id, &stored, err);
    if (rc < 0 || !stored.is_queued)
        return rc;
    return (stored.attempt->has_ended ? 0 : drive(desk, stored.attempt, stored.handle.data, NULL, err))
               ?: store_transact(desk->places.store, save, stored.attempt, err) ?: 1;
}

int runs_await(struct mcp_call *call, const char *id)
{
    struct desk *desk;
    int rc = stdio_find_desk(call, &desk) ?: advance(desk, id, &call->err) ?: mcp_wait(call, -1);
    return MIN(rc, 0);
}

void runs_abort(struct mcp_call *call, const char *id)
{
    auto_close int lock_fd = claim(id, true);
    auto_with(stored_free) struct stored stored = { 0 };
    const struct desk *desk = *(struct desk **)call->data;
    struct error err;
    if (lock_fd < 0 || load(desk, id, &stored, &err) < 0 || stored.has_ended)
        return;
    buf_free(&stored.attempt->failure);
    journal_fail(stored.attempt, "RUN_ABORTED", "The run was aborted.");
    if (store_transact(desk->places.store, save, stored.attempt, &err) < 0)
        notify(err.message);
}

static void tend(void)
{
    auto_buf struct buf ids = { 0 };
    auto_with(desk_give_back) struct desk *desk = NULL;
    struct error err;
    pthread_mutex_lock(&lock);
    buf_add_span(&ids, buf_span(&unfinished));
    pthread_mutex_unlock(&lock);
    buf_each(&ids, const struct run_id, id) {
        if (((desk ? 0 : desk_borrow(&desk, &err)) ?: advance(desk, id->text, &err)) >= 0)
            continue;
        notify(err.message);
        remember(id->text, false);
    }
}

static void *keep_tending(void *unused)
{
    for (bool goes_on = true; goes_on;) {
        poll(NULL, 0, 2 * MCP_LOOK_EVERY_MS);
        pthread_mutex_lock(&tending);
        if ((goes_on = !is_closed))
            tend();
        pthread_mutex_unlock(&tending);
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
    pthread_mutex_lock(&tending);
    is_closed = true;
    pthread_mutex_unlock(&tending);
    buf_free(&unfinished);
}
