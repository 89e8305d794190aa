#include "api/reply.h"

#include "api/api.h"
#include "base/io.h"
#include "base/json.h"
#include "base/time.h"

#include <inttypes.h>

enum {
    /* In units of the server's patience: a reader may have slow work to do on each piece. */
    WRITE_PATIENCE = 6,
    FULL_PAGE_BYTES = 2 * 1024 * 1024
};

static void add_head(struct buf *out, unsigned status, const char *type, struct span more,
                     bool closes)
{
    http_add_status_line(out, status);
    buf_printf(out,
               "Content-Type: %s\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
               "Cross-Origin-Resource-Policy: same-origin\r\n%.*s%s",
               type, SPAN_ARGS(more), closes ? "Connection: close\r\n" : "");
}

static void begin(struct request *r, unsigned status, const char *type)
{
    struct connection *connection = r->connection;
    connection->closes |= !r->head->keeps_alive || r->head->is_old ||
                          !connection->reader.is_complete || service_is_shutting_down(r->service);
    r->status = status;
    add_head(&connection->output, status, type, buf_span(&r->headers), connection->closes);
}

/* Returns whether the body is to follow. */
static bool begin_with_length(struct request *r, unsigned status, const char *type, uint64_t length)
{
    begin(r, status, type);
    buf_printf(&r->connection->output, "Content-Length: %" PRIu64 "\r\n\r\n", length);
    return !span_is(r->head->method, "HEAD");
}

int reply(struct request *r, unsigned status, const char *type, struct span body)
{
    struct buf *out = &r->connection->output;
    if (begin_with_length(r, status, type, body.len))
        buf_add_span(out, body);
    return out->failed ? fail_memory(&r->err) : 0;
}

void reply_add_line(struct buf *out, const struct buf *json)
{
    json_add_visible(out, buf_span(json));
    buf_add_char(out, '\n');
    out->failed |= json->failed;
}

static bool needs_spool(const struct request *r, const struct buf *json)
{
    return r->stream.is_large && json->len > SPOOL_PIECE_BYTES;
}

int reply_spool_json(struct request *r, struct buf *json)
{
    if (!needs_spool(r, json))
        return 0;

    struct span all_but_last = { json->data, json->len - 1 };
    int rc = spool_add_json(&r->stream.spool, r->service, all_but_last, &r->err);
    buf_drop_front(json, all_but_last.len);
    return rc;
}

static int reply_from_spool(struct request *r, unsigned status, const struct buf *last_part)
{
    struct spool *spool = &r->stream.spool;
    if (last_part->failed)
        return fail_memory(&r->err);

    int rc = spool_add_json(spool, r->service, buf_span(last_part), &r->err);
    if (rc < 0)
        return rc;

    rc = spool_add(spool, span_of("\n"), &r->err);
    if (rc < 0)
        return rc;

    if (!begin_with_length(r, status, JSON_TYPE, spool->size))
        spool_clear(spool);
    return r->connection->output.failed ? fail_memory(&r->err) : 0;
}

int reply_json(struct request *r, unsigned status, const struct buf *json)
{
    if (r->stream.spool.has_file || needs_spool(r, json))
        return reply_from_spool(r, status, json);

    auto_buf struct buf line = { 0 };
    reply_add_line(&line, json);
    return line.failed ? fail_memory(&r->err) : reply(r, status, JSON_TYPE, buf_span(&line));
}

static void add_error(struct buf *out, const struct api *api, const char *code, const char *message)
{
    buf_add_char(out, '{');
    if (api && api->add_error_members)
        api->add_error_members(out, message);
    json_add_raw_member(out, "error", span_of("{"));
    json_add_text_member(out, "code", code);
    json_add_text_member(out, "message", message);
    buf_add_str(out, "}}");
}

void reply_failure(struct request *r, int error)
{
    struct status status = request_explain(r, error);
    spool_clear(&r->stream.spool);
    if (status.http_status == 429)
        buf_add_str(&r->headers, "Retry-After: 1\r\n");

    auto_buf struct buf json = { 0 };
    add_error(&json, r->api, status.code, status.message);
    if (r->status || reply_json(r, status.http_status, &json) < 0)
        r->connection->closes = true;
}

void reply_add_lone_error(struct buf *out, unsigned status, const char *code, const char *message)
{
    auto_buf struct buf json = { 0 };
    add_error(&json, NULL, code, message);
    add_head(out, status, JSON_TYPE, span_of(""), true);
    buf_printf(out, "Content-Length: %zu\r\n\r\n%s\n", json.len + 1, buf_span(&json).data);
}

uint64_t connection_write_patience_us(const struct connection *connection)
{
    return WRITE_PATIENCE * connection->server->patience_ms * 1000;
}

static int write_output(struct connection *connection)
{
    struct transport *transport = &connection->transport;
    uint64_t patience_us = connection_write_patience_us(connection);
    for (;;) {
        int rc = transport_flush(transport, &connection->output);
        if (rc != -EAGAIN)
            return rc;

        rc = io_wait(transport->fd, transport->wanted, monotonic_us() + patience_us);
        if (rc < 0)
            return rc;
    }
}

bool connection_flush(struct connection *connection)
{
    if (write_output(connection) == 0)
        return true;
    buf_free(&connection->output);
    connection->closes = true;
    return false;
}

int reply_flush(struct request *r)
{
    if (r->stream.type)
        return r->connection->output.failed ? fail_memory(&r->err) : 0;
    if (!connection_flush(r->connection))
        return fail(&r->err, ERR_CALLER_GONE, "the client has gone, or has stopped reading");
    return 0;
}

void reply_begin(struct request *r, const char *type)
{
    begin(r, 200, type);
    buf_add_str(&r->connection->output,
                r->head->is_old ? "\r\n" : "Transfer-Encoding: chunked\r\n\r\n");
}

static int send_chunk(struct request *r, struct span bytes)
{
    struct buf *out = &r->connection->output;
    if (!r->head->is_old)
        buf_printf(out, "%zx\r\n", bytes.len);
    buf_add_span(out, bytes);
    buf_add_str(out, r->head->is_old ? "" : "\r\n");
    return reply_flush(r);
}

int reply_piece(struct request *r, struct span bytes)
{
    return bytes.len ? send_chunk(r, bytes) : reply_flush(r);
}

int reply_line(struct request *r, const struct buf *json)
{
    auto_buf struct buf line = { 0 };
    reply_add_line(&line, json);
    return line.failed ? fail_memory(&r->err) : reply_piece(r, buf_span(&line));
}

int reply_end(struct request *r)
{
    return send_chunk(r, span_of(""));
}

int reply_end_with(struct request *r, const struct buf *json)
{
    int rc = reply_line(r, json);
    if (rc < 0)
        return rc;
    return reply_end(r);
}

int listing_begin(struct request *r, const char *key, struct listing *listing, struct page *page)
{
    int rc = query_page(r, page);
    listing->limit = page->limit++;
    buf_printf(&listing->json, "{\"%s\":[", key);
    return rc;
}

bool listing_admit(struct listing *listing, struct span cursor)
{
    listing->has_more = listing->count == listing->limit || listing->json.len > FULL_PAGE_BYTES;
    if (listing->has_more)
        return false;
    listing->count++;
    snprintf(listing->last, sizeof(listing->last), "%.*s", SPAN_ARGS(cursor));
    json_add_separator(&listing->json);
    return true;
}

int reply_listing(struct request *r, struct listing *listing)
{
    struct buf *json = &listing->json;
    buf_add_str(json, "],\"pagination\":{");
    json_add_count_member(json, "count", listing->count);
    if (listing->has_more)
        json_add_text_member(json, "next", listing->last);
    else
        json_add_raw_member(json, "next", span_of("null"));
    buf_add_str(json, "}}");
    return reply_json(r, 200, json);
}

void listing_free(struct listing *listing)
{
    buf_free(&listing->json);
}
