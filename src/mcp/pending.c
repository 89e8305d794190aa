/* How one message reaches the thread that is at work on another. */
#include "base/json.h"
#include "base/time.h"
#include "mcp/tools.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>

enum {
    PROGRESS_EVERY_US = 10000000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mcp_call) calls;
static LIST_HEAD(, question) questions;
static bool has_dropped_questions;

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

void pending_cancel(const char *scope, struct span id)
{
    struct mcp_call *call;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(call, &calls, link)
        if (scope && span_is(span_of(call->client.scope), scope) && span_equal(call->id.json, id))
            call->is_cancelled = true;
    pthread_mutex_unlock(&lock);
}

void pending_answer(const char *scope, const struct field *response)
{
    char id[OBJECT_ID_SIZE] = "";
    struct question *question;
    field_copy(MEMBER(response, "id"), id, sizeof(id), &(struct error){ 0 });
    pthread_mutex_lock(&lock);
    LIST_FOREACH(question, &questions, link) {
        if (!scope || !question->scope || strcmp(question->scope, scope) != 0 ||
            strcmp(question->id, id) != 0)
            continue;
        buf_add_span(&question->result, field_of(response, "result").json);
        question->scope = NULL;
        eventfd_write(question->fd, 1);
    }
    pthread_mutex_unlock(&lock);
}

void mcp_drop_questions(void)
{
    struct question *question;
    pthread_mutex_lock(&lock);
    has_dropped_questions = true;
    LIST_FOREACH(question, &questions, link)
        eventfd_write(question->fd, 1);
    pthread_mutex_unlock(&lock);
}

int question_start(struct question *question, const char *scope, struct error *err)
{
    *question = (struct question){ .scope = scope };
    int rc = object_id_new("ask", question->id, err);
    pthread_mutex_lock(&lock);
    if ((question->fd = eventfd(has_dropped_questions, EFD_CLOEXEC)) < 0)
        rc = fail_errno(err, -errno, "cannot wait for an answer");
    LIST_INSERT_HEAD(&questions, question, link);
    pthread_mutex_unlock(&lock);
    return rc;
}

void question_end(struct question *question)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(question, link);
    pthread_mutex_unlock(&lock);
    close_fd(&question->fd);
    buf_free(&question->result);
}

int mcp_tick(struct mcp_call *call)
{
    uint64_t now_us = monotonic_us();
    if (call->is_cancelled)
        return fail(&call->err, -ECANCELED, "the request was cancelled");
    if (now_us < call->next_progress_us)
        return 0;
    call->next_progress_us = now_us + PROGRESS_EVERY_US;
    struct field token = field_of(MEMBER(&call->params, "_meta"), "progressToken");
    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\",\"params\":{");
    json_add_raw_member(&json, "progressToken", token.json);
    json_add_count_member(&json, "progress", (now_us - call->started_us) / 1000000);
    buf_add_str(&json, "}}");
    return field_is_set(&token) ? call->client.host->send(call, &json) : 0;
}

int mcp_wait(struct mcp_call *call, int fd)
{
    return mcp_tick(call) ?: call->client.host->wait(call, fd, MCP_LOOK_EVERY_MS);
}
