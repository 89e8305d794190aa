/* A script from /mcp is a run like any other, with the same quotas, timeline and inbox. */
#include "base/json.h"
#include "base/log.h"
#include "mcp/versions.h"
#include "server/mcp/visitor.h"
#include "server/runs/runner.h"
#include "server/runs/submit.h"

#include <poll.h>
#include <stdio.h>

int visitor_fail(struct mcp_call *call, int rc)
{
    struct request *r = ((struct visitor *)call->data)->r;
    if (rc >= 0)
        return rc;
    if (!r->refusal_code)
        log_message("error", "mcp", NULL, r->err.message);
    error_format(&call->err, 0, "%s",
                 r->refusal_code ? r->err.message : "the server failed: its log says why");
    if (r->refusal_status == 499)
        return -ECANCELED;
    r->refusal_code = NULL;
    return rc;
}

/* Before 2026-07-28, only a notification cancels a request. From then on a disconnect does. */
int visitor_outlast_disconnect(struct mcp_call *call, int rc)
{
    struct request *r = ((struct visitor *)call->data)->r;
    if (rc >= 0 || r->refusal_status != 499 || version_is_stateless(call->client.version))
        return visitor_fail(call, rc);
    call->is_disconnected = true;
    r->refusal_status = 0;
    r->refusal_code = NULL;
    return 0;
}

int visitor_wait(struct mcp_call *call, int fd, int timeout_ms)
{
    struct request *r = ((struct visitor *)call->data)->r;
    request_rest(r);
    if (!call->is_disconnected)
        return visitor_outlast_disconnect(call, request_wait(r, fd, timeout_ms, false));
    bool is_readable = poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, timeout_ms) > 0;
    int rc = visitor_fail(call, request_check_key(r));
    return rc < 0 ? rc : is_readable;
}

int visitor_find_store(struct mcp_call *call, struct cordon_store **out)
{
    struct request *r = ((struct visitor *)call->data)->r;
    int rc = visitor_fail(call, request_wake(r));
    if (rc == 0)
        *out = r->places->store;
    return rc;
}

void visitor_unwatch(struct visitor *visitor)
{
    if (visitor->run[0])
        watch_end(&visitor->watch);
    visitor->run[0] = '\0';
}

static int watch(struct visitor *visitor, const char *id)
{
    visitor_unwatch(visitor);
    snprintf(visitor->run, sizeof(visitor->run), "%s", id);
    return watch_start(&visitor->watch, visitor->run, &visitor->r->err);
}

static int await_change(struct mcp_call *call)
{
    struct visitor *visitor = call->data;
    int rc = mcp_wait(call, visitor->watch.fd);
    watch_clear(&visitor->watch);
    if (rc >= 0 && visitor->watch.has_failure)
        return fail(&call->err, -EIO, "the run could not be stored: the server's log says why");
    return MIN(rc, 0);
}

static bool stop_at_once(const struct served_run *row, void *data)
{
    return false;
}

int visitor_start_run(struct mcp_call *call, struct span source_json, struct run_report *out)
{
    struct visitor *visitor = call->data;
    struct request *r = visitor->r;
    struct cordon_store *store;
    auto_buf struct buf order = { 0 };
    auto_attempt struct attempt *attempt = attempt_new(&r->tenant);
    buf_add_char(&order, '{');
    json_add_raw_member(&order, "source", source_json);
    buf_add_char(&order, '}');
    if (!attempt || order.failed)
        return fail(&call->err, -ENOMEM, "out of memory");
    int rc = visitor_fail(call, request_wake(r) ?: or_bad_request(r, run_order_read(buf_span(&order), &r->tenant, &attempt->order, &r->err))
                                    ?: object_id_new("run", attempt->id, &r->err) ?: watch(visitor, attempt->id)
                                    ?: runs_submit(r, &order, &attempt));
    if (rc < 0)
        return rc;
    memcpy(out->id, visitor->run, sizeof(out->id));
    while ((rc = await_change(call) ?: visitor_find_store(call, &store)) == 0 &&
           (rc = served_runs_find(store, r->tenant.name, out->id, false, stop_at_once, NULL,
                                  &call->err)) == -ENOENT)
        ;
    return rc;
}

int visitor_await_run(struct mcp_call *call, const char *id)
{
    struct visitor *visitor = call->data;
    runner_nudge();
    /* It may have changed before it was watched, so the store is looked at once more first. */
    return strcmp(visitor->run, id) == 0 ? await_change(call)
                                         : visitor_fail(call, watch(visitor, id));
}

void visitor_cancel_run(struct mcp_call *call, const char *id)
{
    runner_cancel(call->client.tenant, id, call->client.actor);
}
