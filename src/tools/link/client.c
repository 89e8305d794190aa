/*
 * The client tries `initialize` first, which every server before MCP 2026-07-28 and most after it
 * answer. If a server refuses that, the client tries the stateless `server/discover`. The server
 * gets no roots, sampling or elicitation.
 */
#include "tools/link/client.h"

#include "base/json.h"
#include "base/time.h"
#include "base/value_check.h"
#include "protocol/mcp.h"
#include "tools/link.h"
#include "tools/link/failures.h"

#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

#define IDENTITY "{\"name\":\"cordon\",\"version\":\"" CORDON_VERSION "\"}"

enum {
    MAX_DEPTH = 900,
    /* For a message that needs no work. A server that takes longer has hung. */
    QUICK_ANSWER_US = 1500000
};

static pthread_mutex_t handshake_lock = PTHREAD_MUTEX_INITIALIZER;
static const char *_Atomic agreed_version;
static atomic_uint_fast64_t last_id, last_answer_us;

static void rpc_free(struct rpc *rpc)
{
    buf_free(&rpc->answer);
}

#define auto_rpc auto_with(rpc_free)

/* `members` and `meta` are parts of objects, without their braces. */
static int send_rpc(struct rpc *rpc, struct span members, const char *meta, struct error *err)
{
    auto_buf struct buf json = { 0 };
    bool is_stateless = rpc->version && version_is_stateless(rpc->version);
    buf_printf(&json, "{\"jsonrpc\":\"2.0\",\"method\":\"%s\"", rpc->method);
    if (rpc->id)
        json_add_count_member(&json, "id", rpc->id);
    buf_printf(&json, ",\"params\":{%.*s", SPAN_ARGS(members));
    if (is_stateless || meta) {
        json_add_key(&json, "_meta");
        buf_printf(&json, "{%s", meta ?: "");
        json_add_text_member(&json, META_VERSION, is_stateless ? rpc->version : NULL);
        json_add_raw_member(&json, META_CLIENT, span_of(is_stateless ? IDENTITY : ""));
        json_add_raw_member(&json, META_CAPABILITIES, span_of(is_stateless ? "{}" : ""));
        buf_add_char(&json, '}');
    }
    buf_add_str(&json, "}}");
    rpc->json = buf_span(&json);
    buf_truncate(&rpc->answer, 0);
    return json.failed ? fail_memory(err) : transport->send(rpc, err);
}

static struct rpc quick_rpc(const char *method, uint64_t id)
{
    return (struct rpc){ id, method, .version = agreed_version,
                         .deadline_us = monotonic_us() + QUICK_ANSWER_US, .cancel_fd = -1 };
}

static struct rpc rpc_for(const struct link_request *request, const char *method)
{
    return (struct rpc){ ++last_id, method, .version = agreed_version,
                         .deadline_us = request->deadline_us, .cancel_fd = request->cancel_fd };
}

uint64_t client_receive(struct span json)
{
    struct error err;
    uint64_t number = 0;
    struct field message = { json }, id = field_of(&message, "id"),
                 method = field_of(&message, "method");
    /* The id is taken even from an invalid response, so that its call does not wait for another. */
    if (!field_is_set(&method) && field_number(&id, 1, UINT32_MAX, &number, &err) == 0 && number)
        last_answer_us = monotonic_us();
    if (!field_is_set(&method) || value_check_plain(json, MAX_DEPTH, &err) < 0)
        return number;
    auto_buf struct buf reply = { 0 };
    auto_rpc struct rpc rpc = quick_rpc("", 0);
    buf_printf(&reply, "{\"jsonrpc\":\"2.0\",\"id\":%.*s,%s}", SPAN_ARGS(id.json),
               span_is(method.json, "\"ping\"")
                   ? "\"result\":{}"
                   : "\"error\":{\"code\":-32601,\"message\":\"Method not found\"}");
    rpc.json = buf_span(&reply);
    if (field_is_set(&id) && !reply.failed)
        transport->send(&rpc, &err);
    return 0;
}

/* ERR_PEER_REFUSED, with its message, for an error. */
static int find_result(const struct rpc *rpc, struct field *out, struct error *err)
{
    struct field response = { buf_span(&rpc->answer) };
    auto_buf struct buf text = { 0 };
    if (value_check_plain(response.json, MAX_DEPTH, err) < 0)
        return fail(err, ERR_PEER_FAILED, "its answer is not valid JSON: %s", err->message);
    *out = field_of(&response, "result");
    if (span_starts(out->json, "{"))
        return 0;
    field_text(MEMBER(MEMBER(&response, "error"), "message"), SIZE_MAX, &text, err);
    return fail(err, ERR_PEER_REFUSED, "%s", text.len ? text.data : "it answered with no result");
}

static int initialize_statelessly(const struct link_request *request, struct error *err)
{
    auto_rpc struct rpc rpc = rpc_for(request, "server/discover");
    struct field result, version;
    rpc.version = STATELESS_VERSION;
    int rc = send_rpc(&rpc, span_of(""), NULL, err);
    if (rc == 0)
        rc = find_result(&rpc, &result, err);
    if (rc < 0)
        return rc;
    for (struct field rest = field_of(&result, "supportedVersions");
         field_next_item(&rest, &version);)
        if (span_is(version.json, "\"" STATELESS_VERSION "\""))
            agreed_version = STATELESS_VERSION;
    return agreed_version
               ? 0
               : fail(err, ERR_PEER_FAILED, "it speaks no version of MCP that Cordon does");
}

static int initialize(const struct link_request *request, struct error *err)
{
    auto_rpc struct rpc rpc = rpc_for(request, "initialize");
    struct field result;
    struct error later;
    char version[32] = "";
    int rc = send_rpc(&rpc,
                      span_of("\"protocolVersion\":\"" HANDSHAKE_VERSION
                              "\",\"capabilities\":{},\"clientInfo\":" IDENTITY),
                      NULL, err);
    if (rc == 0)
        rc = find_result(&rpc, &result, err);
    if (rc == ERR_PEER_REFUSED && initialize_statelessly(request, &later) == 0)
        return 0;
    if (rc < 0)
        return rc == ERR_PEER_REFUSED || rc == ERR_TRY_AGAIN ? ERR_PEER_FAILED : rc;
    field_copy(MEMBER(&result, "protocolVersion"), version, sizeof(version), err);
    auto_rpc struct rpc notice = rpc_for(request, "notifications/initialized");
    notice.id = 0;
    if (!(notice.version = version_find(span_of(version))))
        return fail(err, ERR_PEER_FAILED, "it speaks MCP \"%s\", which Cordon does not", version);
    if ((rc = send_rpc(&notice, span_of(""), NULL, err)) == 0)
        agreed_version = notice.version;
    return rc;
}

static int ensure_initialized(const struct link_request *request, struct error *err)
{
    pthread_mutex_lock(&handshake_lock);
    int rc = agreed_version ? 0 : initialize(request, err);
    pthread_mutex_unlock(&handshake_lock);
    if (rc < 0)
        link_stop_accepting();
    return rc;
}

/*
 * A server with one thread answers no ping while it works. So it counts as hung only once the
 * call's time is up, and if it has answered nothing in the second half of that.
 */
static void give_up_on(const struct link_request *request, const struct rpc *rpc)
{
    struct error err, members;
    auto_rpc struct rpc notice = quick_rpc("notifications/cancelled", 0);
    auto_rpc struct rpc probe = quick_rpc("ping", ++last_id);
    error_format(&members, 0, "\"requestId\":%" PRIu64, rpc->id);
    send_rpc(&notice, span_of(members.message), NULL, &err);
    probe.deadline_us = MAX(probe.deadline_us, request->deadline_us);
    if (send_rpc(&probe, span_of(""), NULL, &err) == ERR_TIMED_OUT &&
        last_answer_us < request->started_us + (request->deadline_us - request->started_us) / 2)
        link_stop_accepting();
}

static int exchange_with_server(const struct link_request *request, struct rpc *rpc,
                                struct span members, const char *meta, struct field *result,
                                struct error *err)
{
    int rc = ERR_TRY_AGAIN;
    for (int tries = 0; rc == ERR_TRY_AGAIN && tries < 2; tries++) {
        if ((rc = ensure_initialized(request, err)) < 0)
            return rc;
        rpc->version = agreed_version;
        if ((rc = send_rpc(rpc, members, meta, err)) == ERR_TRY_AGAIN)
            agreed_version = NULL;
    }
    if (rc == ERR_TIMED_OUT || rc == ERR_CALLER_GONE)
        give_up_on(request, rpc);
    if (rc < 0)
        return rc;
    return find_result(rpc, result, err);
}

static uint8_t answer_with_error(struct link_request *request, uint8_t type,
                                 const struct error *err)
{
    buf_free(&request->answer);
    buf_add_str(&request->answer, err->message);
    return type;
}

/* Returns whether `text` was new to the set. */
static bool add_to_set(json_t *set, struct span text)
{
    if (json_object_getn(set, text.data, text.len))
        return false;
    json_object_setn_new_nocheck(set, text.data, text.len, json_true());
    return true;
}

/* Returns whether the page had a tool that was not listed before. */
static bool add_page(const struct field *page, json_t *names, struct buf *out)
{
    bool has_new = false;
    for (struct field rest = field_of(page, "tools"), tool; field_next_item(&rest, &tool);) {
        if (!add_to_set(names, field_of(&tool, "name").json))
            continue;
        json_add_separator(out);
        buf_add_span(out, tool.json);
        has_new = true;
    }
    return has_new;
}

/*
 * An empty cursor is a cursor, so its page is asked for. A server that meant it as the end refuses
 * that, or starts its list again. Either ends the listing.
 */
uint8_t client_list(struct link_request *request)
{
    auto_buf struct buf members = { 0 };
    json_auto_t *names = json_object();
    json_auto_t *cursors = json_object();
    struct error err;
    buf_add_char(&request->answer, '[');
    while (request->answer.len < MAX_LINK_BYTES) {
        auto_rpc struct rpc rpc = rpc_for(request, "tools/list");
        struct field page;
        int rc = exchange_with_server(request, &rpc, buf_span(&members), NULL, &page, &err);
        if (rc == ERR_PEER_REFUSED && span_is(buf_span(&members), "\"cursor\":\"\""))
            break;
        if (rc < 0)
            return answer_with_error(request, LINK_NOT_STARTED, &err);

        bool has_new_tool = add_page(&page, names, &request->answer);
        struct span cursor = field_of(&page, "nextCursor").json;
        if (!span_starts(cursor, "\""))
            break;
        bool has_new_cursor = add_to_set(cursors, cursor);
        if (!has_new_tool && !has_new_cursor)
            break;
        buf_truncate(&members, 0);
        buf_printf(&members, "\"cursor\":%.*s", SPAN_ARGS(cursor));
    }
    buf_add_char(&request->answer, ']');
    return LINK_VALUE;
}

/* How a call ends whose request has failed with `rc`. */
static uint8_t ending_of(const struct rpc *rpc, int rc)
{
    if (rc != ERR_PEER_REFUSED)
        return rpc->was_sent ? LINK_OUTCOME_UNKNOWN : LINK_NOT_STARTED;
    struct field response = { buf_span(&rpc->answer) };
    return error_is_refusal(MEMBER(&response, "error")) ? LINK_TOOL_ERROR : LINK_OUTCOME_UNKNOWN;
}

uint8_t client_call(struct link_request *request, struct span body)
{
    auto_rpc struct rpc rpc = rpc_for(request, "tools/call");
    auto_buf struct buf members = { 0 };
    struct reader in = { body };
    struct error err = { "its request is damaged" }, meta;
    struct field result;
    struct span key;
    if (!read_field(&in, &rpc.name) || !read_field(&in, &rpc.arguments) ||
        !read_field(&in, &rpc.schema) || !read_field(&in, &key))
        return answer_with_error(request, LINK_NOT_STARTED, &err);
    buf_add_str(&members, "\"name\":");
    json_add_string(&members, rpc.name);
    json_add_raw_member(&members, "arguments", rpc.arguments);
    error_format(&meta, 0, "\"cordon/idempotencyKey\":\"%.*s\"", SPAN_ARGS(key));
    int rc = members.failed ? fail_memory(&err)
                            : exchange_with_server(request, &rpc, buf_span(&members), meta.message,
                                                   &result, &err);
    if (rc < 0)
        return answer_with_error(request, ending_of(&rpc, rc), &err);
    return result_read(&result, &(struct field){ rpc.schema }, &request->answer);
}
