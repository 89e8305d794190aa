/* A server at a URL, by Streamable HTTP: a POST for each message, and JSON or events in return. */
#include "base/io.h"
#include "base/text.h"
#include "base/time.h"
#include "protocol/mcp.h"
#include "tools/link.h"
#include "tools/link/events.h"
#include "tools/link/failures.h"
#include "tools/link/headers.h"
#include "tools/link/sse.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>

enum {
    CLOSE_MS = 1000,
    DEFAULT_RETRY_MS = 250,
    MIN_RETRY_MS = 20,
    /* In a row. A server that only closes its streams early is asked until the deadline. */
    MAX_FAILED_RECONNECTIONS = 5
};

static struct endpoint endpoint;
static atomic_bool speaks_sse;

/* A message and what has come back for it, over one connection or several. */
struct link_exchange {
    struct rpc *rpc;
    struct post post;
    struct events events;
    bool has_mcp_session, is_stream, is_too_long;
};

static void exchange_free(struct link_exchange *exchange)
{
    post_free(&exchange->post);
    events_free(&exchange->events);
}

static bool is_handshake(const struct rpc *rpc)
{
    return strcmp(rpc->method, "initialize") == 0;
}

static void on_header(struct post *post, struct span name, struct span value)
{
    struct link_exchange *exchange = post->data;
    if (span_is_caseless(name, "content-type"))
        exchange->is_stream = span_starts(value, EVENT_STREAM_TYPE);
    if (span_is_caseless(name, "mcp-session-id") && is_handshake(exchange->rpc))
        headers_set_mcp_session(value);
}

static void take_message(struct rpc *rpc, struct span json)
{
    if (rpc->id && client_receive(json) == rpc->id && !rpc->answer.len)
        buf_add_span(&rpc->answer, json);
}

static void on_event(void *rpc, struct span type, struct span text)
{
    take_message(rpc, text);
}

/* A stream may stay open after the response. */
static bool on_bytes(struct post *post)
{
    struct link_exchange *exchange = post->data;
    if (!exchange->is_stream)
        return true;
    exchange->is_too_long =
        !events_read(&exchange->events, buf_span(&post->answer), MAX_LINK_BYTES);
    buf_truncate(&post->answer, 0);
    return !exchange->rpc->answer.len && !exchange->is_too_long;
}

/* Sends the message. Once the server has named an event, it asks for what follows that instead. */
static int transfer(struct link_exchange *exchange, struct error *err)
{
    struct rpc *rpc = exchange->rpc;
    struct span last_id = buf_span(&exchange->events.last_id);
    auto_buf struct buf headers = { 0 };
    /* A handshake's own headers would end the MCP session that its answer has begun. */
    struct rpc resumption = { .method = "", .version = rpc->version };
    exchange->has_mcp_session = headers_add_protocol(last_id.len ? &resumption : rpc, &headers);
    if (last_id.len)
        buf_printf(&headers, "Last-Event-ID: %.*s\n", SPAN_ARGS(last_id));

    post_free(&exchange->post);
    exchange->is_stream = false;
    events_restart(&exchange->events);
    exchange->post = (struct post){
        .url = endpoint.url,
        .method = last_id.len ? "GET" : NULL,
        .accept = "application/json, " EVENT_STREAM_TYPE,
        .on_header = on_header,
        .on_bytes = on_bytes,
        .data = exchange,
    };
    int rc = headers_send(&endpoint, rpc, &headers, &exchange->post, err);
    if (exchange->is_too_long)
        return fail(err, ERR_TOO_LARGE, "its answer is too long");
    if (rc == 0 && !exchange->is_stream)
        take_message(rpc, buf_span(&exchange->post.answer));
    return rc;
}

static bool can_resume(const struct link_exchange *exchange, int rc)
{
    const struct rpc *rpc = exchange->rpc;
    bool is_stateless = rpc->version && version_is_stateless(rpc->version);
    return rpc->id && !rpc->answer.len && exchange->events.last_id.len && !is_stateless &&
           (rc == 0 || rc == ERR_TRANSFER_FAILED);
}

static int await_reconnection(const struct link_exchange *exchange, struct error *err)
{
    const struct rpc *rpc = exchange->rpc;
    uint64_t pause_ms = MAX(exchange->events.retry_ms, (uint64_t)MIN_RETRY_MS);
    uint64_t until_us = MIN(monotonic_us() + pause_ms * 1000, rpc->deadline_us);
    if (io_wait(rpc->cancel_fd, POLLIN, until_us) != -ETIMEDOUT)
        return fail(err, ERR_CALLER_GONE, "it was cancelled");
    if (until_us == rpc->deadline_us)
        return fail(err, ERR_TIMED_OUT, "it did not answer in time");
    return 0;
}

/* The server goes on with a request whose stream has broken. So that is never sent again. */
static int resume(struct link_exchange *exchange, struct error *err)
{
    for (int failures = 0; failures < MAX_FAILED_RECONNECTIONS;) {
        int rc = await_reconnection(exchange, err);
        if (rc < 0)
            return rc;
        rc = transfer(exchange, err);
        if (exchange->rpc->answer.len)
            return 0;
        if (rc < 0 && !can_resume(exchange, rc))
            return rc;
        long status = exchange->post.status;
        if (!can_resume(exchange, rc) || (status_is_refusal(status) && status != 429))
            break;
        failures = status == 200 && exchange->is_stream ? 0 : failures + 1;
    }
    return fail(err, ERR_PEER_FAILED,
                "its stream broke before the answer, and could not be resumed");
}

/* The protocol says 404 for that, and many servers 400. Any other response stands. */
static bool has_forgotten_mcp_session(const struct link_exchange *exchange)
{
    const struct buf *answer = &exchange->rpc->answer;
    if (!exchange->has_mcp_session ||
        (exchange->post.status != 404 && exchange->post.status != 400))
        return false;
    if (!answer->len)
        return true;
    struct field response = { buf_span(answer) };
    auto_free char *message = span_copy(field_of(MEMBER(&response, "error"), "message").json);
    return message && strcasestr(message, "session");
}

/* A server of 2024 takes no POST at its URL. One of today would say why in JSON-RPC. */
static bool may_speak_sse(const struct link_exchange *exchange)
{
    long status = exchange->post.status;
    struct field body = { buf_span(&exchange->post.answer) };
    return is_handshake(exchange->rpc) && (status == 400 || status == 404 || status == 405) &&
           !field_is_set(MEMBER(&body, "jsonrpc"));
}

static const char *hint_for(long status)
{
    if (status / 100 == 3)
        return ", and only a 307 or 308 within its origin is followed: give the URL that it leads "
               "to";
    if (status == 401 || status == 403)
        return ": check its headers, since there is no OAuth";
    if (status == 404 || status == 405)
        return ": check its URL, which often ends in /mcp or /sse";
    return "";
}

static int streamable_send(struct rpc *rpc, struct error *err)
{
    if (speaks_sse)
        return sse_send(&endpoint, rpc, err);
    auto_with(exchange_free) struct link_exchange exchange = {
        .rpc = rpc,
        .events = { .on_event = on_event, .data = rpc, .retry_ms = DEFAULT_RETRY_MS },
    };
    int rc = transfer(&exchange, err);
    long status = exchange.post.status;
    rpc->was_sent = exchange.post.was_sent && !status_is_refusal(status);
    if (rc == 0 && has_forgotten_mcp_session(&exchange))
        return fail(err, ERR_TRY_AGAIN, "it answered %ld, and may have forgotten the session",
                    status);
    if (rpc->answer.len)
        return 0;
    if (status == 200 && can_resume(&exchange, rc))
        return resume(&exchange, err);
    if (rc < 0)
        return rc;
    if (status / 100 == 2)
        return rpc->id ? fail(err, ERR_PEER_FAILED, "it answered %ld, but with no response", status)
                       : 0;

    if (may_speak_sse(&exchange) && sse_connect(&endpoint, rpc, &(struct error){ 0 }) == 0) {
        speaks_sse = true;
        return sse_send(&endpoint, rpc, err);
    }
    /* An error need not carry the id, and one to the handshake calls for the stateless one. */
    bool is_refused_handshake = status / 100 == 4 && is_handshake(rpc);
    return fail(err, is_refused_handshake ? ERR_PEER_REFUSED : ERR_PEER_FAILED, "it answered %ld%s",
                status, hint_for(status));
}

static int streamable_open(const struct link_settings *settings, struct error *err)
{
    speaks_sse = span_is(span_of(settings->type), "sse");
    int rc = endpoint_read(buf_span(&settings->json), &endpoint, err);
    if (rc < 0)
        return rc;
    return post_set_up(err);
}

static void streamable_close(void)
{
    auto_buf struct buf headers = { 0 };
    auto_post struct post post = { endpoint.url, .timeout_ms = CLOSE_MS, .method = "DELETE" };
    if (headers_add_protocol(&(struct rpc){ .method = "" }, &headers))
        headers_send(&endpoint, NULL, &headers, &post, &(struct error){ 0 });
}

const struct link_transport http_transport = { streamable_open, streamable_send, streamable_close };
