/* JSON-RPC, and the methods. A request is stateless if its _meta names a version. */
#include "api/mcp/tools.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "cordon.h"
#include "protocol/mcp.h"

#include <stdarg.h>
#include <stdio.h>

#define IDENTITY "{\"name\":\"cordon\",\"title\":\"Cordon\",\"version\":\"" CORDON_VERSION "\"}"
#define CAPABILITIES "\"capabilities\":{\"tools\":{}}"
/* An operator's restart can change the tools. */
#define CACHING "\"ttlMs\":60000,\"cacheScope\":\"private\""
/* The only one that has them. */
#define BATCH_VERSION "2025-03-26"

enum {
    MAX_ID_BYTES = 1024,
    MAX_VERSION_BYTES = 31,
    MAX_BATCH_COUNT = 32
};

static bool is_stateless(const struct mcp_call *call)
{
    return call->client.version && version_is_stateless(call->client.version);
}

static void open_response(struct mcp_call *call, const char *key)
{
    buf_free(&call->response);
    buf_add_str(&call->response, "{\"jsonrpc\":\"2.0\"");
    json_add_raw_member(&call->response, "id", call->id.json.len ? call->id.json : span_of("null"));
    json_add_raw_member(&call->response, key, span_of("{"));
}

static void open_error(struct mcp_call *call, enum mcp_error code, const char *message)
{
    call->error = code;
    open_response(call, "error");
    buf_printf(&call->response, "\"code\":%d", code);
    json_add_text_member(&call->response, "message", message);
}

int mcp_refuse(struct mcp_call *call, enum mcp_error code, const char *format, ...)
{
    struct error problem;
    va_list args;
    va_start(args, format);
    vsnprintf(problem.message, sizeof(problem.message), format, args);
    va_end(args);
    open_error(call, code, problem.message);
    buf_add_str(&call->response, "}}");
    return ERR_INVALID;
}

static void add_versions(struct buf *out, const char *key)
{
    json_add_raw_member(out, key, span_of("["));
    for (size_t i = 0; i < ARRAY_LEN(mcp_versions); i++)
        buf_printf(out, "%s\"%s\"", i ? "," : "", mcp_versions[i]);
    buf_add_char(out, ']');
}

int mcp_refuse_version(struct mcp_call *call, struct span requested)
{
    open_error(call, MCP_UNSUPPORTED_VERSION, "Unsupported protocol version");
    buf_add_str(&call->response, ",\"data\":{\"requested\":");
    json_add_string(&call->response, utf8_cut(requested, 100));
    add_versions(&call->response, "supported");
    buf_add_str(&call->response, "}}}");
    return ERR_INVALID;
}

static void close_result(struct mcp_call *call, const char *type)
{
    if (is_stateless(call)) {
        json_add_text_member(&call->response, "resultType", type);
        json_add_raw_member(&call->response, "_meta",
                            span_of("{\"" META_SERVER "\":" IDENTITY "}"));
    }
    buf_add_str(&call->response, "}}");
    if (call->response.failed)
        mcp_refuse(call, MCP_INTERNAL_ERROR, "out of memory");
}

/* One that names no mode has forms. */
static bool has_forms(const struct field *capabilities)
{
    struct field modes = field_of(capabilities, "elicitation");
    return field_is_object(&modes) &&
           (field_is_object(MEMBER(&modes, "form")) || !field_is_object(MEMBER(&modes, "url")));
}

static int initialize(struct mcp_call *call)
{
    struct handshake {
        char version[MAX_VERSION_BYTES + 1];
        struct field capabilities;
    } asked = { 0 };
    static const struct member members[] = {
        { "protocolVersion", CHARS_AT(struct handshake, version), .is_required = true },
        { "capabilities", FIELD_AT(struct handshake, capabilities) },
        { 0 },
    };
    if (members_read_known(&call->params, members, &asked, &call->err) < 0)
        return mcp_refuse(call, MCP_INVALID_PARAMS, "%s", call->err.message);

    const char *version = version_find(span_of(asked.version));
    call->client.version = version && !version_is_stateless(version) ? version : HANDSHAKE_VERSION;
    call->client.can_elicit = has_forms(&asked.capabilities);
    buf_printf(&call->response,
               "\"protocolVersion\":\"%s\"," CAPABILITIES ",\"serverInfo\":" IDENTITY,
               call->client.version);
    return 0;
}

static int discover(struct mcp_call *call)
{
    buf_add_str(&call->response, CAPABILITIES "," CACHING);
    add_versions(&call->response, "supportedVersions");
    return 0;
}

static int ping(struct mcp_call *call)
{
    return 0;
}

static int list_tools(struct mcp_call *call)
{
    if (field_is_set(MEMBER(&call->params, "cursor")))
        return mcp_refuse(call, MCP_INVALID_PARAMS, "there is only one page of tools");
    buf_add_str(&call->response, is_stateless(call) ? CACHING ",\"tools\":[" : "\"tools\":[");
    catalog_add_tools(&call->client, &call->response);
    buf_add_char(&call->response, ']');
    return 0;
}

/* Only the operator is told what is wrong with the host. */
static const char *explain_failure(const struct mcp_call *call, int rc)
{
    if (error_is_public(rc) || caller_may(call->client.caller, MAY_OPERATE))
        return call->err.message;
    log_message("error", "mcp", NULL, call->err.message);
    return "the server failed: its log says why";
}

struct tool_request {
    char name[128], handle[HANDLE_SIZE];
    struct field arguments, state;
    tool_fn *tool;
    const char *keys;
    bool goes_on; /* With the operation that has the handle. */
};

static int read_tool_request(struct mcp_call *call, struct tool_request *out)
{
    static const struct member members[] = {
        { "name", CHARS_AT(struct tool_request, name), .is_required = true },
        { "arguments", FIELD_AT(struct tool_request, arguments) },
        { "requestState", FIELD_AT(struct tool_request, state) },
        { 0 },
    };
    struct error *err = &call->err;
    if (members_read_known(&call->params, members, out, err) < 0 ||
        field_check_object(&out->arguments, NULL, err) < 0)
        return mcp_refuse(call, MCP_INVALID_PARAMS, "%s", err->message);
    /* The model knows them by their own names. */
    out->arguments.path[0] = '\0';

    out->tool = catalog_find(&call->client, out->name, &out->keys);
    if (!out->tool)
        return mcp_refuse(call, MCP_INVALID_PARAMS, "Unknown tool: %s", out->name);

    bool is_retry = is_stateless(call) && field_is_set(&out->state);
    if (is_retry && !operation_read_state(call, out->handle, &(uint64_t){ 0 }))
        return mcp_refuse(call, MCP_INVALID_PARAMS, "requestState is not one of this server's");
    if (call->is_resumed &&
        field_copy(MEMBER(&out->arguments, "handle"), out->handle, HANDLE_SIZE, err) < 0)
        return mcp_refuse(call, MCP_INVALID_PARAMS, "%s", err->message);
    out->goes_on = is_retry || call->is_resumed;
    return 0;
}

static int run_tool(struct mcp_call *call, const struct tool_request *request,
                    struct tool_result *out)
{
    if (request->goes_on)
        return operation_resume(call, request->handle, request->tool == tool_poll, out);

    int rc = field_check_object(&request->arguments, request->keys, &call->err);
    if (rc < 0)
        return rc;
    return request->tool(call, &request->arguments, out);
}

static int call_tool(struct mcp_call *call)
{
    struct tool_request request = { 0 };
    int rc = read_tool_request(call, &request);
    if (rc < 0)
        return rc;

    struct tool_result result = { 0 };
    rc = run_tool(call, &request, &result);
    if (rc < 0)
        result_add_text(&result, span_of(explain_failure(call, rc)));
    if (result.notice)
        result_add_text(&result, span_of(result.notice));
    auto_buf struct buf content = result.content;
    auto_buf struct buf requests = result.input_requests;
    struct buf *out = &call->response;
    out->failed |= content.failed || requests.failed;
    if (rc == 0 && requests.len) {
        buf_printf(out, "\"inputRequests\":{%s}", requests.data);
        json_add_text_member(out, "requestState", result.request_state);
        return 1;
    }
    buf_add_str(out, "\"content\":[");
    buf_add_span(out, buf_span(&content));
    buf_printf(out, "],\"isError\":%s", rc < 0 || result.is_error ? "true" : "false");
    return 0;
}

enum era {
    HANDSHAKE = 1,
    STATELESS = 2
};

/* Each adds the members of its result. With 1, that asks for input. */
static const struct mcp_method {
    const char *name;
    unsigned eras;
    int (*answer)(struct mcp_call *call);
} methods[] = {
    { "initialize", HANDSHAKE, initialize },
    { "ping", HANDSHAKE, ping },
    { "server/discover", STATELESS, discover },
    { "tools/list", HANDSHAKE | STATELESS, list_tools },
    { "tools/call", HANDSHAKE | STATELESS, call_tool },
};

static void answer(struct mcp_call *call)
{
    const struct mcp_method *it = methods;
    while (it < methods + ARRAY_LEN(methods) && strcmp(it->name, call->method) != 0)
        it++;
    if (it == methods + ARRAY_LEN(methods) ||
        !(it->eras & (is_stateless(call) ? STATELESS : HANDSHAKE))) {
        mcp_refuse(call, MCP_METHOD_NOT_FOUND, "Method not found: %s", call->method);
        return;
    }
    open_response(call, "result");
    int rc = it->answer(call);
    if (rc >= 0)
        close_result(call, rc ? "input_required" : "complete");
}

static int read_meta(struct mcp_call *call)
{
    struct request_meta {
        char version[101];
        struct field capabilities;
    } given = { 0 };
    static const struct member members[] = {
        { META_VERSION, CHARS_AT(struct request_meta, version), .is_required = true },
        { META_CAPABILITIES, FIELD_AT(struct request_meta, capabilities) },
        { 0 },
    };
    struct field meta = field_of(&call->params, "_meta");
    if (!field_of(&meta, META_VERSION).json.len && strcmp(call->method, "server/discover") != 0)
        return 0;
    if (members_read_known(&meta, members, &given, &call->err) < 0)
        return mcp_refuse(call, MCP_INVALID_PARAMS, "_meta needs " META_VERSION);

    const char *version = version_find(span_of(given.version));
    if (!version)
        return mcp_refuse_version(call, span_of(given.version));
    if (!version_is_stateless(version))
        return 0;
    call->client.version = version;
    call->client.can_elicit = has_forms(&given.capabilities);
    if (!field_is_object(&given.capabilities))
        return mcp_refuse(call, MCP_INVALID_PARAMS, "_meta needs " META_CAPABILITIES);
    return 0;
}

static bool is_id(struct span json)
{
    return json.len && json.len <= MAX_ID_BYTES && strchr("\"-0123456789", json.data[0]);
}

/* Returns 1 for a request. */
static int read_message(struct mcp_call *call)
{
    struct envelope {
        struct field version, id, method, params, outcome;
    } given = { .params.path = "params" };
    static const struct member members[] = {
        { "jsonrpc", FIELD_AT(struct envelope, version) },
        { "id", FIELD_AT(struct envelope, id), .takes_null = true },
        { "method", FIELD_AT(struct envelope, method), .takes_null = true },
        { "params", FIELD_AT(struct envelope, params) },
        { "result", FIELD_AT(struct envelope, outcome), .takes_null = true },
        { "error", FIELD_AT(struct envelope, outcome), .takes_null = true },
        { 0 },
    };
    if (!field_is_object(&call->message))
        return mcp_refuse(call, MCP_INVALID_REQUEST, "a message is a JSON object");
    if (members_read_known(&call->message, members, &given, &call->err) < 0)
        return mcp_refuse(call, MCP_INTERNAL_ERROR, "%s", call->err.message);
    if (!given.method.json.len && given.outcome.json.len) {
        question_answer(call);
        return 0;
    }

    bool is_request = given.id.json.len;
    if (is_request && !is_id(given.id.json))
        return mcp_refuse(call, MCP_INVALID_REQUEST, "id must be a string or a number");
    call->id = given.id;
    call->params = given.params;
    if (!span_is(given.version.json, "\"2.0\""))
        return mcp_refuse(call, MCP_INVALID_REQUEST, "jsonrpc must be \"2.0\"");
    if (!field_is_string(&given.method))
        return mcp_refuse(call, MCP_INVALID_REQUEST, "method must be a string");
    field_copy(&given.method, call->method, sizeof(call->method), &call->err);
    if (!is_request && strcmp(call->method, "notifications/cancelled") == 0)
        pending_cancel(call->client.scope, &MEMBER(&call->params, "requestId")->json);
    if (is_request && field_check_object(&call->params, NULL, &call->err) < 0)
        return mcp_refuse(call, MCP_INVALID_PARAMS, "%s", call->err.message);
    return is_request;
}

static bool begin_checked(struct mcp_call *call)
{
    const struct mcp_transport *transport = call->client.transport;
    call->started_us = monotonic_us();
    if (read_message(call) <= 0)
        return false;
    call->has_bad_meta = read_meta(call) < 0;
    if (call->has_bad_meta || (transport->check && transport->check(call) < 0))
        return false;
    if (strcmp(call->method, "tools/call") == 0)
        pending_add(call);
    else
        answer(call);
    return call->is_listed;
}

static bool is_batch(const struct mcp_call *call)
{
    struct field rest = call->message, item;
    size_t count = 0;
    while (count <= MAX_BATCH_COUNT && field_next_item(&rest, &item))
        count++;
    return count && count <= MAX_BATCH_COUNT &&
           span_is(span_of(call->client.version), BATCH_VERSION);
}

bool mcp_begin(struct mcp_call *call, struct span text)
{
    call->message.json = text_trim(text_skip_bom(text));
    int rc = value_check_plain(call->message.json, MAX_MCP_DEPTH, &call->err);
    if (rc < 0)
        mcp_refuse(call, rc == -EBADMSG ? MCP_PARSE_ERROR : MCP_INTERNAL_ERROR, "Parse error: %s",
                   call->err.message);
    return rc == 0 && (is_batch(call) || begin_checked(call));
}

static void answer_unless_cancelled(struct mcp_call *call)
{
    answer(call);
    if (call->is_cancelled)
        buf_free(&call->response);
}

void mcp_work(struct mcp_call *call)
{
    if (call->is_listed) {
        answer_unless_cancelled(call);
        return;
    }
    for (struct field rest = call->message, item; field_next_item(&rest, &item);) {
        auto_with(mcp_end) struct mcp_call part = {
            call->client, call->data, { item.json }, .is_in_batch = true
        };
        if (begin_checked(&part))
            answer_unless_cancelled(&part);
        if (part.response.len)
            buf_add_char(&call->response, call->response.len ? ',' : '[');
        buf_add_span(&call->response, buf_span(&part.response));
    }
    buf_add_str(&call->response, call->response.len ? "]" : "");
}

void mcp_end(struct mcp_call *call)
{
    pending_remove(call);
    buf_free(&call->response);
}
