/* A server at a URL, by Streamable HTTP: a POST for each message, and JSON or events in return. */
#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "mcp/versions.h"
#include "tools/link.h"
#include "tools/link/secrets.h"
#include "tools/link/transport.h"
#include "tools/post.h"

#include <errno.h>
#include <pthread.h>

enum {
    MAX_HEADER_DEPTH = 16,
    MAX_HEADER_NAME_BYTES = 200,
    CLOSE_MS = 1000
};

static struct endpoint endpoint;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf session;

struct listener {
    struct query *query;
    struct buf data; /* Of the event so far. */
    bool is_stream;
};

static bool is_token(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] <= ' ' || text.data[i] > '~')
            return false;
    return text.len;
}

static void add_header(struct buf *out, const char *prefix, struct span name, struct span value)
{
    bool is_plain = !span_starts(value, "=?base64?") && text_trim(value).len == value.len;
    for (size_t i = 0; i < value.len; i++)
        is_plain &= value.data[i] >= ' ' && value.data[i] <= '~';
    buf_printf(out, "%s%.*s: ", prefix, SPAN_ARGS(name));
    if (is_plain && value.len) {
        buf_add_span(out, value);
    } else {
        buf_add_str(out, "=?base64?");
        base64_encode(out, value, BASE64_PADDED);
        buf_add_str(out, "?=");
    }
    buf_add_char(out, '\n');
}

/* The arguments that the schema marks with x-mcp-header. */
static void add_mirrors(struct buf *out, const struct field *schema, const struct field *value,
                        unsigned depth)
{
    auto_buf struct buf key = { 0 };
    auto_buf struct buf name = { 0 };
    auto_buf struct buf scratch = { 0 };
    struct field rest = field_of(schema, "properties"), property;
    struct span text;
    if (!field_is_set(value) || depth > MAX_HEADER_DEPTH)
        return;
    field_text(MEMBER(schema, "x-mcp-header"), MAX_HEADER_NAME_BYTES, &name, &(struct error){ 0 });
    if (is_token(buf_span(&name)) && !strchr(name.data, ':'))
        add_header(out, "Mcp-Param-", buf_span(&name),
                   json_read_string(&(struct reader){ value->json }, &scratch, &text)
                       ? text
                       : value->json);
    while (field_next_member(&rest, &key, &property))
        if (memmem(property.json.data, property.json.len, "x-mcp-header", strlen("x-mcp-header")))
            add_mirrors(out, &property, MEMBER(value, buf_span(&key).data), depth + 1);
}

/* Returns whether they name a session. */
static bool add_headers(const struct query *query, struct buf *out)
{
    if (query->version)
        buf_printf(out, "MCP-Protocol-Version: %s\n", query->version);
    if (query->version && version_is_stateless(query->version)) {
        buf_printf(out, "Mcp-Method: %s\n", query->method);
        if (query->name.len) {
            add_header(out, "Mcp-Name", span_of(""), query->name);
            add_mirrors(out, &(struct field){ query->schema }, &(struct field){ query->arguments },
                        0);
        }
    }
    pthread_mutex_lock(&lock);
    if (strcmp(query->method, "initialize") == 0)
        buf_truncate(&session, 0);
    bool has_session = session.len;
    if (has_session)
        buf_printf(out, "Mcp-Session-Id: %s\n", session.data);
    pthread_mutex_unlock(&lock);
    return has_session;
}

static void on_header(struct post *post, struct span name, struct span value)
{
    struct listener *listener = post->data;
    if (span_is_caseless(name, "content-type"))
        listener->is_stream = span_starts(value, "text/event-stream");
    if (!span_is_caseless(name, "mcp-session-id") || !is_token(value) ||
        strcmp(listener->query->method, "initialize") != 0)
        return;
    pthread_mutex_lock(&lock);
    buf_truncate(&session, 0);
    buf_add_span(&session, value);
    pthread_mutex_unlock(&lock);
}

static void take_message(struct query *query, struct span json)
{
    if (query->id && client_receive(json) == query->id && !query->answer.len)
        buf_add_span(&query->answer, json);
}

/* A stream may stay open after the response. */
static bool on_bytes(struct post *post, size_t count)
{
    struct listener *listener = post->data;
    struct span rest = buf_span(&post->answer), line;
    if (!listener->is_stream || !memchr(rest.data + rest.len - count, '\n', count))
        return true;
    while (span_cut(&rest, '\n', &line)) {
        if (span_starts(line, "data:")) {
            buf_printf(&listener->data, "%.*s\n", SPAN_ARGS(span_skip(line, strlen("data:"))));
        } else if (!text_trim(line).len) {
            take_message(listener->query, buf_span(&listener->data));
            buf_truncate(&listener->data, 0);
        }
    }
    buf_drop_front(&post->answer, post->answer.len - line.len);
    return !listener->query->answer.len && listener->data.len <= MAX_LINK_BYTES;
}

/* Those from a file or a command are known only now. */
static void note_secrets(struct span lines)
{
    for (struct span line, name; span_cut(&lines, '\n', &line);) {
        span_cut(&line, ':', &name);
        auto_free char *text = span_copy(name);
        if (!text || names_a_secret(text))
            secrets_add(line);
    }
}

static const char *hint_for(long status)
{
    return status / 100 == 3 ? ", and no redirect is followed: give the URL that it leads to"
           : status == 401 || status == 403 ? ": check its headers, since there is no OAuth"
           : status == 404 || status == 405
               ? ": give its URL for Streamable HTTP, which is often /mcp"
               : "";
}

static int remote_send(struct query *query, struct error *err)
{
    auto_buf struct buf headers = { 0 };
    struct listener listener = { query };
    bool has_session = add_headers(query, &headers);
    size_t own_bytes = headers.len;
    int rc = post_add_headers(&endpoint, &headers, err);
    note_secrets(span_skip(buf_span(&headers), own_bytes));
    uint64_t now_us = monotonic_us();
    auto_post struct post post = { endpoint.url,
                                   buf_span(&headers),
                                   query->json,
                                   (MAX(query->deadline_us, now_us) - now_us) / 1000 + 1,
                                   MAX_LINK_BYTES,
                                   .accept = "application/json, text/event-stream",
                                   .cancel_fd = &query->cancel_fd,
                                   .on_header = on_header,
                                   .on_bytes = on_bytes,
                                   .data = &listener };
    rc = rc ?: post_send(&post, err);
    buf_free(&listener.data);
    /* With a 4xx, the server has not acted on the message. */
    query->was_sent = post.was_sent && post.status / 100 != 4;
    if (rc == 0 && !listener.is_stream)
        take_message(query, buf_span(&post.answer));
    /* The protocol says 404 for that, and many servers 400. */
    if (rc == 0 && has_session && (post.status == 404 || post.status == 400))
        return fail(err, -ESTALE, "it answered %ld, and may have forgotten the session",
                    post.status);
    if (query->answer.len || (rc == 0 && !query->id && post.status / 100 == 2))
        return 0;
    /* An error need not carry the id, and one to the handshake calls for the other greeting. */
    bool is_refused_greeting = post.status / 100 == 4 && strcmp(query->method, "initialize") == 0;
    return rc
               ?: fail(err, is_refused_greeting ? -EREMOTE : -EPROTO, "it answered %ld%s",
                       post.status, hint_for(post.status));
}

static int remote_open(json_t *settings, struct error *err)
{
    return endpoint_read(settings, &endpoint, err) ?: post_set_up(err);
}

static void remote_close(void)
{
    auto_buf struct buf headers = { 0 };
    struct error ignored;
    if (!add_headers(&(struct query){ .method = "" }, &headers) ||
        post_add_headers(&endpoint, &headers, &ignored) < 0)
        return;
    auto_post struct post post = { endpoint.url, buf_span(&headers), span_of(""), CLOSE_MS,
                                   .method = "DELETE" };
    post_send(&post, &ignored);
}

const struct transport remote_transport = { remote_open, remote_send, remote_close };
