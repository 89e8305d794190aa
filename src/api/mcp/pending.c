/* Requests that are under way, so that another message can cancel one. */
#include "api/mcp/tools.h"
#include "base/json.h"
#include "base/time.h"

#include <pthread.h>

enum {
    PROGRESS_EVERY_US = 10000000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mcp_call) calls;

void pending_add(struct mcp_call *call)
{
    call->is_listed = true;
    call->next_progress_us = call->started_us + PROGRESS_EVERY_US;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&calls, call, link);
    pthread_mutex_unlock(&lock);
}

void pending_remove(struct mcp_call *call)
{
    pthread_mutex_lock(&lock);
    if (call->is_listed)
        LIST_REMOVE(call, link);
    pthread_mutex_unlock(&lock);
    call->is_listed = false;
}

void pending_cancel(const char *scope, const struct span *id)
{
    struct mcp_call *call;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(call, &calls, link)
        if (scope && span_is(span_of(call->client.scope), scope) &&
            (!id || span_equal(call->id.json, *id)))
            call->is_cancelled = true;
    pthread_mutex_unlock(&lock);
}

int mcp_tick(struct mcp_call *call)
{
    uint64_t now_us = monotonic_us();
    if (call->is_cancelled)
        return fail(&call->err, ERR_CALLER_GONE, "the request was cancelled");
    if (now_us < call->next_progress_us)
        return 0;
    call->next_progress_us = now_us + PROGRESS_EVERY_US;
    struct field token = field_of(MEMBER(&call->params, "_meta"), "progressToken");
    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\",\"params\":{");
    json_add_raw_member(&json, "progressToken", token.json);
    json_add_count_member(&json, "progress", (now_us - call->started_us) / 1000000);
    buf_add_str(&json, "}}");
    return field_is_set(&token) ? call->client.transport->send(call, &json) : 0;
}

int mcp_wait(struct mcp_call *call, int fd)
{
    int rc = mcp_tick(call);
    if (rc < 0)
        return rc;
    return call->client.transport->wait(call, fd, MCP_LOOK_EVERY_MS);
}

int mcp_await(void *call, int fd)
{
    int rc = 0;
    while (rc == 0)
        rc = mcp_wait(call, fd);
    return MIN(rc, 0);
}
