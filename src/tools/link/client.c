/*
 * It offers the handshake first, which every server before 2026-07-28 and most after it answer.
 * One that refuses it is asked in the later way. The server gets no roots, sampling or elicitation.
 */
#include "tools/link/client.h"

#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "mcp/versions.h"
#include "tools/link.h"
#include "tools/link/failures.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

#define IDENTITY "{\"name\":\"cordon\",\"version\":\"" CORDON_VERSION "\"}"

enum {
    MAX_DEPTH = 900,
    /* For a message that needs no work. A server that takes longer has hung. */
    PROMPT_US = 1500000
};

static const struct transport *transport;
static pthread_mutex_t greeting_lock = PTHREAD_MUTEX_INITIALIZER;
static const char *_Atomic agreed_version;
static atomic_uint_fast64_t last_id, last_answer_us;

void client_use(const struct transport *chosen)
{
    transport = chosen;
}

static void query_free(struct query *query)
{
    buf_free(&query->answer);
}

#define auto_query auto_with(query_free)

/* `members` and `meta` are parts of objects, without their braces. */
static int send_query(struct query *query, struct span members, const char *meta, struct error *err)
{
    auto_buf struct buf json = { 0 };
    bool is_stateless = query->version && version_is_stateless(query->version);
    buf_printf(&json, "{\"jsonrpc\":\"2.0\",\"method\":\"%s\"", query->method);
    if (query->id)
        json_add_count_member(&json, "id", query->id);
    buf_printf(&json, ",\"params\":{%.*s", SPAN_ARGS(members));
    if (is_stateless || meta) {
        json_add_key(&json, "_meta");
        buf_printf(&json, "{%s", meta ?: "");
        json_add_text_member(&json, META_VERSION, is_stateless ? query->version : NULL);
        json_add_raw_member(&json, META_CLIENT, span_of(is_stateless ? IDENTITY : ""));
        json_add_raw_member(&json, META_CAPABILITIES, span_of(is_stateless ? "{}" : ""));
        buf_add_char(&json, '}');
    }
    buf_add_str(&json, "}}");
    query->json = buf_span(&json);
    buf_truncate(&query->answer, 0);
    return json.failed ? fail_memory(err) : transport->send(query, err);
}

static struct query prompt_query(const char *method, uint64_t id)
{
    return (struct query){ id, method, .version = agreed_version,
                           .deadline_us = monotonic_us() + PROMPT_US, .cancel_fd = -1 };
}

static struct query query_for(const struct job *job, const char *method)
{
    return (struct query){ ++last_id, method, .version = agreed_version,
                           .deadline_us = job->deadline_us, .cancel_fd = job->cancel_fd };
}

uint64_t client_receive(struct span json)
{
    struct error err;
    uint64_t number = 0;
    struct field message = { json }, id = field_of(&message, "id"),
                 method = field_of(&message, "method");
    /* Even of one that is not valid, so that its call need not wait for another. */
    if (!field_is_set(&method) && field_number(&id, 1, UINT32_MAX, &number, &err) == 0 && number)
        last_answer_us = monotonic_us();
    if (!field_is_set(&method) || value_check_plain(json, MAX_DEPTH, &err) < 0)
        return number;
    auto_buf struct buf reply = { 0 };
    auto_query struct query query = prompt_query("", 0);
    buf_printf(&reply, "{\"jsonrpc\":\"2.0\",\"id\":%.*s,%s}", SPAN_ARGS(id.json),
               span_is(method.json, "\"ping\"")
                   ? "\"result\":{}"
                   : "\"error\":{\"code\":-32601,\"message\":\"Method not found\"}");
    query.json = buf_span(&reply);
    if (field_is_set(&id) && !reply.failed)
        transport->send(&query, &err);
    return 0;
}

/* -EREMOTE, with its message, for an error. */
static int find_result(const struct query *query, struct field *out, struct error *err)
{
    struct field response = { buf_span(&query->answer) };
    auto_buf struct buf text = { 0 };
    if (value_check_plain(response.json, MAX_DEPTH, err) < 0)
        return fail(err, -EPROTO, "its answer is not valid JSON: %s", err->message);
    *out = field_of(&response, "result");
    if (span_starts(out->json, "{"))
        return 0;
    field_text(MEMBER(MEMBER(&response, "error"), "message"), SIZE_MAX, &text, err);
    return fail(err, -EREMOTE, "%s", text.len ? text.data : "it answered with no result");
}

static int greet_statelessly(const struct job *job, struct error *err)
{
    auto_query struct query query = query_for(job, "server/discover");
    struct field result, version;
    query.version = STATELESS_VERSION;
    int rc = send_query(&query, span_of(""), NULL, err);
    if (rc == 0)
        rc = find_result(&query, &result, err);
    if (rc < 0)
        return rc;
    for (struct field rest = field_of(&result, "supportedVersions");
         field_next_item(&rest, &version);)
        if (span_is(version.json, "\"" STATELESS_VERSION "\""))
            agreed_version = STATELESS_VERSION;
    return agreed_version ? 0 : fail(err, -EPROTO, "it speaks no version of MCP that Cordon does");
}

static int greet(const struct job *job, struct error *err)
{
    auto_query struct query query = query_for(job, "initialize");
    struct field result;
    struct error later;
    char version[32] = "";
    int rc = send_query(&query,
                        span_of("\"protocolVersion\":\"" HANDSHAKE_VERSION
                                "\",\"capabilities\":{},\"clientInfo\":" IDENTITY),
                        NULL, err);
    if (rc == 0)
        rc = find_result(&query, &result, err);
    if (rc == -EREMOTE && greet_statelessly(job, &later) == 0)
        return 0;
    if (rc < 0)
        return rc == -EREMOTE || rc == -ESTALE ? -EPROTO : rc;
    field_copy(MEMBER(&result, "protocolVersion"), version, sizeof(version), err);
    auto_query struct query notice = query_for(job, "notifications/initialized");
    notice.id = 0;
    if (!(notice.version = version_find(span_of(version))))
        return fail(err, -EPROTO, "it speaks MCP \"%s\", which Cordon does not", version);
    if ((rc = send_query(&notice, span_of(""), NULL, err)) == 0)
        agreed_version = notice.version;
    return rc;
}

static int be_greeted(const struct job *job, struct error *err)
{
    pthread_mutex_lock(&greeting_lock);
    int rc = agreed_version ? 0 : greet(job, err);
    pthread_mutex_unlock(&greeting_lock);
    if (rc < 0)
        link_retire();
    return rc;
}

/*
 * A server with one thread answers no ping while it works. So it counts as hung only once the
 * call's time is up, and if it has answered nothing in the second half of that.
 */
static void give_up_on(const struct job *job, const struct query *query)
{
    struct error err, members;
    auto_query struct query notice = prompt_query("notifications/cancelled", 0);
    auto_query struct query probe = prompt_query("ping", ++last_id);
    error_format(&members, 0, "\"requestId\":%" PRIu64, query->id);
    send_query(&notice, span_of(members.message), NULL, &err);
    probe.deadline_us = MAX(probe.deadline_us, job->deadline_us);
    if (send_query(&probe, span_of(""), NULL, &err) == -ETIMEDOUT &&
        last_answer_us < job->started_us + (job->deadline_us - job->started_us) / 2)
        link_retire();
}

static int request(const struct job *job, struct query *query, struct span members,
                   const char *meta, struct field *result, struct error *err)
{
    int rc = -ESTALE;
    for (int tries = 0; rc == -ESTALE && tries < 2; tries++) {
        if ((rc = be_greeted(job, err)) < 0)
            return rc;
        query->version = agreed_version;
        if ((rc = send_query(query, members, meta, err)) == -ESTALE)
            agreed_version = NULL;
    }
    if (rc == -ETIMEDOUT || rc == -ECANCELED)
        give_up_on(job, query);
    if (rc < 0)
        return rc;
    return find_result(query, result, err);
}

static uint8_t conclude(struct job *job, uint8_t type, const struct error *err)
{
    buf_free(&job->answer);
    buf_add_str(&job->answer, err->message);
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
uint8_t client_list(struct job *job)
{
    auto_buf struct buf members = { 0 };
    json_auto_t *names = json_object();
    json_auto_t *cursors = json_object();
    struct error err;
    buf_add_char(&job->answer, '[');
    while (job->answer.len < MAX_LINK_BYTES) {
        auto_query struct query query = query_for(job, "tools/list");
        struct field page;
        int rc = request(job, &query, buf_span(&members), NULL, &page, &err);
        if (rc == -EREMOTE && span_is(buf_span(&members), "\"cursor\":\"\""))
            break;
        if (rc < 0)
            return conclude(job, LINK_TROUBLE, &err);

        bool has_new_tool = add_page(&page, names, &job->answer);
        struct span cursor = field_of(&page, "nextCursor").json;
        if (!span_starts(cursor, "\""))
            break;
        bool has_new_cursor = add_to_set(cursors, cursor);
        if (!has_new_tool && !has_new_cursor)
            break;
        buf_truncate(&members, 0);
        buf_printf(&members, "\"cursor\":%.*s", SPAN_ARGS(cursor));
    }
    buf_add_char(&job->answer, ']');
    return LINK_VALUE;
}

/* How a call ends whose request has failed with `rc`. */
static uint8_t ending_of(const struct query *query, int rc)
{
    if (rc != -EREMOTE)
        return query->was_sent ? LINK_DOUBT : LINK_TROUBLE;
    struct field response = { buf_span(&query->answer) };
    return error_is_refusal(MEMBER(&response, "error")) ? LINK_REFUSAL : LINK_DOUBT;
}

uint8_t client_call(struct job *job, struct span body)
{
    auto_query struct query query = query_for(job, "tools/call");
    auto_buf struct buf members = { 0 };
    struct reader in = { body };
    struct error err = { "its request is damaged" }, meta;
    struct field result;
    struct span key;
    if (!read_field(&in, &query.name) || !read_field(&in, &query.arguments) ||
        !read_field(&in, &query.schema) || !read_field(&in, &key))
        return conclude(job, LINK_TROUBLE, &err);
    buf_add_str(&members, "\"name\":");
    json_add_string(&members, query.name);
    json_add_raw_member(&members, "arguments", query.arguments);
    error_format(&meta, 0, "\"cordon/idempotencyKey\":\"%.*s\"", SPAN_ARGS(key));
    int rc = members.failed ? fail_memory(&err)
                            : request(job, &query, buf_span(&members), meta.message, &result, &err);
    if (rc < 0)
        return conclude(job, ending_of(&query, rc), &err);
    return result_read(&result, &(struct field){ query.schema }, &job->answer);
}
