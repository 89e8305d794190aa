/*
 * Forms that clients with a handshake have been sent. One outlasts its request, since a person can
 * take longer than a client waits. Only the client that was asked can answer.
 */
#include "api/mcp/tools.h"

#include <pthread.h>
#include <stdio.h>

enum {
    /* Past this, the oldest is forgotten. Its approval is still in the inbox. */
    MAX_QUESTIONS = 4096
};

struct mcp_question {
    char scope[MCP_SCOPE_SIZE], approval[ID_SIZE], id[OBJECT_ID_SIZE];
    bool is_dismissed;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf questions;
static atomic_bool are_dropped;

/* Copies the one that has this approval or this id, and then forgets it if `takes`. */
static bool find(const char *scope, const char *key, bool takes, struct mcp_question *out)
{
    struct mcp_question *found = NULL;
    pthread_mutex_lock(&lock);
    buf_each(&questions, struct mcp_question, it)
        if (strcmp(it->scope, scope) == 0 &&
            (strcmp(it->approval, key) == 0 || strcmp(it->id, key) == 0))
            found = it;
    if (found)
        *out = *found;
    if (found && takes) {
        memmove(found, found + 1, (size_t)(questions.data + questions.len - (char *)(found + 1)));
        buf_truncate(&questions, questions.len - sizeof(*found));
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static void keep(const struct mcp_question *question)
{
    pthread_mutex_lock(&lock);
    if (buf_count(&questions, struct mcp_question) == MAX_QUESTIONS)
        buf_drop_front(&questions, sizeof(*question));
    buf_add(&questions, question, sizeof(*question));
    pthread_mutex_unlock(&lock);
}

int question_ask(struct mcp_call *call, const struct prompt *prompt, bool is_again)
{
    struct mcp_question question = { 0 };
    const char *scope = call->client.scope;
    if (are_dropped || !scope)
        return 0;
    if (find(scope, prompt->id, false, &question) && (is_again || !question.is_dismissed))
        return !question.is_dismissed;
    /* It has been answered just now, and is being decided. */
    if (is_again)
        return 1;
    if (call->is_disconnected)
        return 0;
    find(scope, prompt->id, true, &question);
    question = (struct mcp_question){ 0 };
    snprintf(question.scope, sizeof(question.scope), "%s", scope);
    memcpy(question.approval, prompt->id, sizeof(question.approval));
    int rc = object_id_new("ask", question.id, &call->err);
    if (rc < 0)
        return rc;
    auto_buf struct buf json = { 0 };
    buf_printf(&json, "{\"jsonrpc\":\"2.0\",\"id\":\"%s\"", question.id);
    elicit_add_request(prompt, &json);
    buf_add_char(&json, '}');
    keep(&question);
    rc = call->client.transport->send(call, &json);
    if (rc < 0)
        return rc;
    if (!call->is_disconnected)
        return 1;
    /* Nobody has seen the form, so a later request is to send it. */
    find(scope, question.id, true, &question);
    return 0;
}

void question_withdraw(struct mcp_call *call, const char *approval)
{
    struct mcp_question question;
    auto_buf struct buf json = { 0 };
    if (!approval[0] || !find(call->client.scope, approval, true, &question) ||
        question.is_dismissed)
        return;
    buf_printf(&json,
               "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\",\"params\":"
               "{\"requestId\":\"%s\"}}",
               question.id);
    struct error kept = call->err;
    call->client.transport->send(call, &json);
    call->err = kept;
}

void question_answer(struct mcp_call *call)
{
    char id[OBJECT_ID_SIZE] = "";
    struct mcp_question question;
    field_copy(MEMBER(&call->message, "id"), id, sizeof(id), &call->err);
    if (!call->client.scope || !span_starts(span_of(id), "ask_") ||
        !find(call->client.scope, id, true, &question))
        return;
    question.is_dismissed =
        elicit_apply(call, question.approval, MEMBER(&call->message, "result")) <= 0;
    if (question.is_dismissed)
        keep(&question);
}

void mcp_drop_questions(void)
{
    are_dropped = true;
}
