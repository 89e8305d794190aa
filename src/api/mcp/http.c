/*
 * Streamable HTTP. An MCP session is only a name, which counts together with the key: so none is
 * kept in memory, and each survives a restart. An agent's key is never asked to approve, because
 * whoever holds it can answer what it likes.
 */
#include "api/api.h"
#include "api/mcp/resumption.h"
#include "api/mcp/tools.h"
#include "api/reply.h"
#include "base/base64.h"
#include "protocol/mcp.h"
#include "service/sandboxes/machines.h"
#include "service/sandboxes/sandboxes.h"
#include "service/toolset.h"
#include "tools/tools.h"

#include <poll.h>

/* An MCP session's name says whether its client can elicit. */
#define ELICITING "mce"
#define SILENT "mcs"
/* The last one whose clients send no header to name it. */
#define UNNAMED_VERSION "2025-03-26"
/* The first whose clients expect an event with no message. */
#define PRIMING_VERSION "2025-11-25"
#define STREAM_TYPE "text/event-stream"

enum {
    /* So that a resumed request still has time to look at its operation. */
    MAX_ELAPSED_MS = MCP_PATIENCE_MS - 2 * MCP_LOOK_EVERY_MS
};

/* A request to /mcp. */
struct mcp_exchange {
    struct request *r;
    char session[OBJECT_ID_SIZE]; /* Empty if it has none. */
    char scope[MCP_SCOPE_SIZE];   /* Its key's id, and that. */
    bool has_gone;
};

static struct request *request_of(const struct mcp_call *call)
{
    return ((const struct mcp_exchange *)call->data)->r;
}

/* Passes a result of the request's on to the call. It is 0 where that outlasts a disconnect. */
static int pass_on(struct mcp_call *call, int rc)
{
    struct mcp_exchange *exchange = call->data;
    if (rc >= 0)
        return rc;
    call->err = exchange->r->err;
    if (rc != ERR_CALLER_GONE)
        return rc;

    /* Before 2026-07-28, only a notification cancels a request. From then on a disconnect does. */
    exchange->has_gone = true;
    call->is_disconnected = !version_is_stateless(call->client.version);
    return call->is_disconnected ? 0 : rc;
}

/* With no `json`, it only gives the client an id to resume from. */
static int send_event(const struct mcp_call *call, const struct buf *json)
{
    struct request *r = request_of(call);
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
    return event.failed ? fail_memory(&r->err) : reply_piece(r, buf_span(&event));
}

static int send_early(struct mcp_call *call, const struct buf *json)
{
    return call->is_disconnected ? 0 : pass_on(call, send_event(call, json));
}

/* Before the first wait for an operation, the client gets what it needs to come back to it. */
static bool needs_priming(const struct mcp_call *call)
{
    const struct request *r = request_of(call);
    struct span accepted = span_of("");
    http_find(r->head, "accept", &accepted);
    return call->handle[0] && !r->status && strcmp(call->client.version, PRIMING_VERSION) == 0 &&
           memmem(accepted.data, accepted.len, STREAM_TYPE, strlen(STREAM_TYPE));
}

static int wait_for(struct mcp_call *call, int fd, int timeout_ms)
{
    int rc = needs_priming(call) ? send_early(call, NULL) : 0;
    if (rc < 0)
        return rc;
    if (!call->is_disconnected)
        return pass_on(call, request_wait(request_of(call), fd, timeout_ms, false));

    bool is_readable = poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, timeout_ms) > 0;
    rc = pass_on(call, request_check_key(request_of(call)));
    return rc < 0 ? rc : is_readable;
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

static const char *find_wrong_header(struct mcp_call *call, const char *version)
{
    const struct request *r = request_of(call);
    if (strcmp(version, call->client.version) != 0)
        return "MCP-Protocol-Version";
    if (!has_header(r, "mcp-method", span_of(call->method)))
        return "Mcp-Method";
    if (strcmp(call->method, "tools/call") != 0)
        return NULL;

    auto_buf struct buf name = { 0 };
    field_text(MEMBER(&call->params, "name"), SIZE_MAX, &name, &call->err);
    return has_header(r, "mcp-name", buf_span(&name)) ? NULL : "Mcp-Name";
}

/* Whatever routes by the headers must see what the body says. */
static int check_headers(struct mcp_call *call)
{
    struct span named = span_of(UNNAMED_VERSION);
    http_find(request_of(call)->head, "mcp-protocol-version", &named);
    const char *version = version_find(named);
    if (!version)
        return strcmp(call->method, "initialize") == 0 ? 0 : mcp_refuse_version(call, named);
    if (!version_is_stateless(version) && !version_is_stateless(call->client.version))
        return 0;

    const char *wrong = find_wrong_header(call, version);
    if (!wrong)
        return 0;
    return mcp_refuse(call, MCP_HEADER_MISMATCH, "the header %s does not match the body", wrong);
}

struct sandbox_key {
    char text[MCP_SCOPE_SIZE + NAME_SIZE];
};

static struct sandbox_key sandbox_key(const struct mcp_exchange *exchange, const char *name)
{
    struct sandbox_key key;
    snprintf(key.text, sizeof(key.text), "%s %s", exchange->scope, name);
    return key;
}

static int open_machine(struct mcp_call *call, const char *name, bool starts, struct machine *out)
{
    const struct mcp_client *client = &call->client;
    struct sandbox_key key = sandbox_key(call->data, name);
    return scratch_open(client->service, client->caller, key.text, starts, out, &call->err);
}

static const struct mcp_transport transport = { check_headers, send_early, wait_for, open_machine };

static int read_session(struct request *r, struct mcp_exchange *out)
{
    struct span name;
    if (http_find(r->head, "mcp-session-id", &name)) {
        bool has_prefix = span_starts(name, ELICITING "_") || span_starts(name, SILENT "_");
        if (name.len != sizeof(out->session) - 1 || !has_prefix)
            return fail(&r->err, ERR_NOT_FOUND, "there is no such session");
        COPY_SPAN(out->session, name);
    }
    snprintf(out->scope, sizeof(out->scope), "%s %s", r->caller.key.id, out->session);
    return 0;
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
    char session[OBJECT_ID_SIZE];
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

static struct mcp_client describe_client(const struct mcp_exchange *exchange, struct span functions)
{
    struct request *r = exchange->r;
    struct span named = span_of("");
    http_find(r->head, "mcp-protocol-version", &named);
    const char *version = version_find(named);
    bool has_session = exchange->session[0];
    return (struct mcp_client){
        .transport = &transport,
        .service = r->service,
        .caller = &r->caller,
        .decider = &r->caller,
        .scope = has_session ? exchange->scope : NULL,
        .functions = functions,
        .may_decide = caller_may(&r->caller, MAY_DECIDE),
        .has_sandboxes = machines_are_available(r->service, &r->err) == 0,
        .names_sandboxes = !has_session,
        /* Only a request's _meta makes it stateless. */
        .version = version && !version_is_stateless(version) ? version : UNNAMED_VERSION,
        .can_elicit = span_starts(span_of(exchange->session), ELICITING),
    };
}

/* `elapsed_ms` is NULL unless this goes on with an earlier request, which began that long ago. */
static int serve(struct request *r, struct span message, const uint64_t *elapsed_ms)
{
    struct mcp_exchange exchange = { r };
    int rc = read_session(r, &exchange);
    if (rc < 0)
        return rc;

    auto_toolset struct toolset *toolset = toolset_acquire(r->service);
    auto_buf struct buf functions = tools_for_tenant(toolset->tools, r->caller.tenant.name);
    if (functions.failed)
        return fail_memory(&r->err);

    auto_with(mcp_end) struct mcp_call call = { describe_client(&exchange, buf_span(&functions)),
                                                &exchange, .is_resumed = elapsed_ms != NULL };
    if (mcp_begin(&call, message)) {
        uint64_t earlier_ms = elapsed_ms ? MIN(*elapsed_ms, (uint64_t)MAX_ELAPSED_MS) : 0;
        call.started_us -= MIN(earlier_ms * 1000, call.started_us);
        mcp_work(&call);
    }
    if (exchange.has_gone)
        return fail(&r->err, ERR_CALLER_GONE, "the client has gone");
    return respond(r, &call);
}

static int post_message(struct request *r)
{
    int rc = request_read_body(r, MAX_MCP_BYTES);
    if (rc < 0)
        return rc;
    return serve(r, buf_span(&r->json), NULL);
}

static int resume_stream(struct request *r)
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
        return fail_memory(&r->err);
    return serve(r, buf_span(&message), &elapsed_ms);
}

static int end_session(struct request *r)
{
    struct mcp_exchange exchange = { r };
    int rc = read_session(r, &exchange);
    if (rc < 0)
        return rc;
    if (!exchange.session[0])
        return fail(&r->err, ERR_INVALID, "name the session in Mcp-Session-Id");

    pending_cancel(exchange.scope, NULL);
    struct sandbox_key key = sandbox_key(&exchange, "");
    rc = scratch_remove(r->service, &r->caller, key.text, &r->err);
    if (rc < 0)
        return rc;
    return reply(r, 200, JSON_TYPE, span_of("{}\n"));
}

static const struct route routes[] = {
    { "POST", "/mcp", MAY_WORK, post_message },
    { "GET", "/mcp", MAY_WORK, resume_stream },
    { "DELETE", "/mcp", MAY_WORK, end_session },
    { 0 },
};

const struct api mcp_api = { routes };
