/*
 * Streamable HTTP. A session is only a name, which counts together with the key: so none is kept in
 * memory, and each survives a restart. An agent's key is never asked to approve, because whoever
 * holds it can answer what it likes.
 */
#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "mcp/versions.h"
#include "server/mcp/resumption.h"
#include "server/mcp/visitor.h"
#include "server/routes.h"
#include "server/sandboxes/service.h"

#include <stdio.h>

/* A session's name says whether its client can elicit. */
#define ELICITING "mce"
#define SILENT "mcs"
/* The last one whose clients send no header to name it. */
#define UNNAMED_VERSION "2025-03-26"
/* The first whose clients expect an event with no message. */
#define PRIMING_VERSION "2025-11-25"
#define STREAM_TYPE "text/event-stream"

enum {
    /* So that a resumed request still has time to look at its job. */
    MAX_ELAPSED_MS = MCP_PATIENCE_MS - 2 * MCP_LOOK_EVERY_MS
};

/* With no `json`, it only gives the client an id to resume from. */
static int send_event(const struct mcp_call *call, const struct buf *json)
{
    struct request *r = ((const struct visitor *)call->data)->r;
    auto_buf struct buf event = { 0 };
    if (!r->status) {
        buf_add_str(&r->headers, "X-Accel-Buffering: no\r\n");
        reply_begin(r, STREAM_TYPE);
    }
    resumption_add_id(call, json == &call->response, &event);
    if (json) {
        buf_add_str(&event, "event: message\ndata: ");
        reply_add_line(&event, json);
    } else {
        buf_add_str(&event, "data:\n");
    }
    buf_add_char(&event, '\n');
    return event.failed ? fail(&r->err, -ENOMEM, "out of memory")
                        : reply_piece(r, buf_span(&event));
}

static int send_early(struct mcp_call *call, const struct buf *json)
{
    if (call->is_disconnected)
        return 0;
    return visitor_outlast_disconnect(call, send_event(call, json));
}

/* Before the first wait for a job, the client gets what it needs to come back for the result. */
static int prime_and_wait(struct mcp_call *call, int fd, int timeout_ms)
{
    const struct request *r = ((const struct visitor *)call->data)->r;
    struct span accepted = span_of("");
    http_find(r->head, "accept", &accepted);
    if (call->handle[0] && !r->status && strcmp(call->client.version, PRIMING_VERSION) == 0 &&
        memmem(accepted.data, accepted.len, STREAM_TYPE, strlen(STREAM_TYPE))) {
        int rc = send_early(call, NULL);
        if (rc < 0)
            return rc;
    }
    return visitor_wait(call, fd, timeout_ms);
}

static bool has_header(const struct request *r, const char *name, struct span wanted)
{
    auto_buf struct buf decoded = { 0 };
    struct span value;
    size_t start = strlen("=?base64?"), end = strlen("?=");
    if (http_find(r->head, name, &value) != 1)
        return false;
    if (span_starts(value, "=?base64?") && value.len >= start + end &&
        base64_decode(&decoded, (struct span){ value.data + start, value.len - start - end },
                      BASE64_PADDED))
        value = buf_span(&decoded);
    return span_equal(value, wanted);
}

/* Whatever routes by the headers must see what the body says. */
static int vet(struct mcp_call *call)
{
    const struct request *r = ((const struct visitor *)call->data)->r;
    auto_buf struct buf name = { 0 };
    struct span named = span_of(UNNAMED_VERSION);
    http_find(r->head, "mcp-protocol-version", &named);
    const char *version = version_find(named);
    if (!version)
        return strcmp(call->method, "initialize") == 0 ? 0 : mcp_refuse_version(call, named);
    if (!version_is_stateless(version) && !version_is_stateless(call->client.version))
        return 0;
    field_text(MEMBER(&call->params, "name"), SIZE_MAX, &name, &call->err);
    const char *wrong =
        strcmp(version, call->client.version) != 0            ? "MCP-Protocol-Version"
        : !has_header(r, "mcp-method", span_of(call->method)) ? "Mcp-Method"
        : strcmp(call->method, "tools/call") == 0 && !has_header(r, "mcp-name", buf_span(&name))
            ? "Mcp-Name"
            : NULL;
    return wrong ? mcp_refuse(call, MCP_HEADER_MISMATCH, "the header %s does not match the body",
                              wrong)
                 : 0;
}

static const struct mcp_host host = { vet,
                                      send_early,
                                      prime_and_wait,
                                      visitor_find_store,
                                      visitor_start_run,
                                      visitor_await_run,
                                      visitor_cancel_run,
                                      visitor_open_machine };

static int read_session(struct request *r, struct visitor *visitor)
{
    struct span name;
    if (http_find(r->head, "mcp-session-id", &name)) {
        snprintf(visitor->session, sizeof(visitor->session), "%.*s", SPAN_ARGS(name));
        if (name.len != SESSION_SIZE - 1 ||
            !(span_starts(name, ELICITING "_") || span_starts(name, SILENT "_")))
            return refuse(r, 404, "not_found", "there is no such session");
    }
    snprintf(visitor->scope, sizeof(visitor->scope), "%s %s", r->key.id, visitor->session);
    return 0;
}

static int read_body(struct request *r, struct buf *out)
{
    struct span piece = span_of("");
    int rc;
    do {
        if (MAX(out->len + piece.len, r->head->length) > MAX_MCP_BYTES)
            return refuse(r, 413, "too_large", "a message has at most %d bytes", MAX_MCP_BYTES);
        buf_add_span(out, piece);
    } while ((rc = request_read(r, &piece)) == 0 && piece.len);
    return rc == 0 && out->failed ? fail(&r->err, -ENOMEM, "out of memory") : rc;
}

static unsigned status_of(const struct mcp_call *call)
{
    bool is_stateless = version_is_stateless(call->client.version);
    switch (call->error) {
    case MCP_PARSE_ERROR:
    case MCP_INVALID_REQUEST:
    case MCP_HEADER_MISMATCH:
    case MCP_UNSUPPORTED_VERSION:
        return 400;
    case MCP_METHOD_NOT_FOUND:
        return is_stateless ? 404 : 200;
    case MCP_INVALID_PARAMS:
        return call->has_bad_meta ? 400 : 200;
    default:
        return 200;
    }
}

static int respond(struct request *r, const struct mcp_call *call)
{
    char session[SESSION_SIZE];
    if (r->status || call->is_cancelled || call->is_resumed) {
        if (!r->status)
            reply_begin(r, STREAM_TYPE);
        int rc = call->response.len ? send_event(call, &call->response) : 0;
        return rc < 0 ? rc : reply_end(r);
    }
    if (!call->response.len)
        return reply(r, 202, "text/plain", span_of(""));
    if (strcmp(call->method, "initialize") == 0 && !call->error) {
        int rc = object_id_new(call->client.can_elicit ? ELICITING : SILENT, session, &r->err);
        if (rc < 0)
            return rc;
        buf_printf(&r->headers, "Mcp-Session-Id: %s\r\n", session);
    }
    return reply_json(r, status_of(call), &call->response);
}

/* `elapsed_ms` is NULL unless the message goes on with an earlier request, which began that long
 * ago. */
static int serve(struct request *r, struct span message, const uint64_t *elapsed_ms)
{
    auto_with(visitor_unwatch) struct visitor visitor = { r };
    auto_buf struct buf functions = tools_for_tenant(&server.tools, r->tenant.name);
    struct span named = span_of("");
    if (functions.failed)
        return fail(&r->err, -ENOMEM, "out of memory");
    int rc = read_session(r, &visitor);
    if (rc < 0)
        return rc;
    http_find(r->head, "mcp-protocol-version", &named);
    const char *version = version_find(named);
    bool has_session = visitor.session[0];
    auto_with(mcp_end) struct mcp_call call = {
        { &host, has_session ? visitor.scope : NULL, r->tenant.name, r->actor, buf_span(&functions),
          .may_decide = role_named(r->key.role) & DECIDERS, .has_sandboxes = !boxes_refusal(),
          .names_sandboxes = !has_session,
          /* Only a request's _meta makes it stateless. */
          .version = version && !version_is_stateless(version) ? version : UNNAMED_VERSION,
          .can_elicit = span_starts(span_of(visitor.session), ELICITING) },
        &visitor,
        .is_resumed = elapsed_ms != NULL,
    };
    if (mcp_begin(&call, message)) {
        if (elapsed_ms)
            call.started_us -=
                MIN(MIN(*elapsed_ms, (uint64_t)MAX_ELAPSED_MS) * 1000, call.started_us);
        mcp_work(&call);
    }
    if (call.is_disconnected)
        return refuse(r, 499, "gone", "the client has gone");
    return r->refusal_status == 499 ? -EINVAL : respond(r, &call);
}

int mcp_post(struct request *r)
{
    auto_buf struct buf body = { 0 };
    int rc = read_body(r, &body);
    if (rc < 0)
        return rc;
    return serve(r, buf_span(&body), NULL);
}

int mcp_get(struct request *r)
{
    auto_buf struct buf message = { 0 };
    struct span last_id = span_of("");
    uint64_t elapsed_ms;
    http_find(r->head, "last-event-id", &last_id);
    if (!resumption_read_id(last_id, &message, &elapsed_ms)) {
        buf_add_str(&r->headers, "Allow: POST, DELETE\r\n");
        return refuse(r, 405, "method_not_allowed", "a GET only resumes a stream that has broken");
    }
    if (message.failed)
        return fail(&r->err, -ENOMEM, "out of memory");
    return serve(r, buf_span(&message), &elapsed_ms);
}

int mcp_delete(struct request *r)
{
    struct visitor visitor = { r };
    int rc = read_session(r, &visitor);
    if (rc < 0)
        return rc;
    if (!visitor.session[0])
        return refuse(r, 400, "bad_request", "name the session in Mcp-Session-Id");
    mcp_cancel_all(visitor.scope);
    rc = visitor_remove_sandbox(&visitor);
    if (rc < 0)
        return rc;
    return reply(r, 200, JSON_TYPE, span_of("{}\n"));
}
