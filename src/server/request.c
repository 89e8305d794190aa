#include "server/request.h"

#include "base/io.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "server/reply.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>

enum {
    READ_BYTES = 64 * 1024,
    /* Each byte of a body earns it this much more time, so 16 KB/s is fast enough. */
    US_FOR_BYTE = 60,
    CHECK_KEY_EVERY_US = 1000000,
    MAX_JSON_DEPTH = 1000,
    DEFAULT_PAGE = 20,
    MAX_PAGE = 100
};

int refuse_on(struct request *r, int rc, int errno_value, unsigned status, const char *code)
{
    if ((rc == -errno_value || (rc == ERR_INVALID && errno_value == EINVAL)) && !r->refusal_code) {
        r->refusal_status = status;
        r->refusal_code = code;
    }
    return rc;
}

void request_rest(struct request *r)
{
    places_give_back(&r->places);
}

int request_wake(struct request *r)
{
    return r->places ? 0 : places_borrow(&r->places, &r->err);
}

static int receive(struct request *r)
{
    struct connection *connection = r->connection;
    char *room = buf_reserve(&connection->input, READ_BYTES);
    if (!room)
        return fail(&r->err, -ENOMEM, "out of memory");
    /* Time that we took over the last piece is not held against the client. */
    uint64_t start_us = monotonic_us();
    ssize_t len;
    while ((len = wire_read(&connection->wire, room, READ_BYTES)) == -EAGAIN)
        if (io_wait(connection->wire.fd, connection->wire.wanted, start_us + r->read_allowance_us) <
            0)
            return refuse(r, 408, "timeout", "the request's body came too slowly");
    if (len <= 0)
        return refuse(r, 400, "bad_request", "the request's body was cut short");
    buf_commit(&connection->input, (size_t)len);
    r->read_allowance_us -= MIN(r->read_allowance_us, monotonic_us() - start_us);
    r->read_allowance_us = MIN(r->read_allowance_us + (uint64_t)len * US_FOR_BYTE + 1,
                               server.settings.patience_ms * 1000);
    return 0;
}

int request_begin_body(struct request *r)
{
    struct span expectation;
    r->read_allowance_us = server.settings.patience_ms * 1000;
    if (r->connection->reader.is_complete || r->head->is_old ||
        !http_find(r->head, "expect", &expectation) ||
        !span_is_caseless(expectation, "100-continue"))
        return 0;
    buf_add_str(&r->connection->output, "HTTP/1.1 100 Continue\r\n\r\n");
    return reply_flush(r);
}

int request_read(struct request *r, struct span *bytes)
{
    struct connection *connection = r->connection;
    int rc = r->read_allowance_us ? 0 : request_begin_body(r);
    buf_truncate(&connection->body, 0);
    while (rc == 0 && !connection->body.len && !connection->reader.is_complete) {
        if (!connection->input.len && (rc = receive(r)) < 0)
            break;
        ssize_t taken = http_read(&connection->reader, buf_span(&connection->input), &r->err);
        if (taken < 0)
            return refuse(r, 400, "bad_request", "the request is refused: %s", r->err.message);
        buf_drop_front(&connection->input, (size_t)taken);
        rc = connection->body.failed ? fail(&r->err, -ENOMEM, "out of memory") : 0;
    }
    *bytes = buf_span(&connection->body);
    return rc;
}

int request_read_json(struct request *r, size_t max_bytes)
{
    struct span piece = span_of("");
    int rc = 0;
    do {
        if (MAX(r->json.len + piece.len, r->head->length) > max_bytes)
            return refuse(r, 413, "too_large", "the request's body exceeds %zu bytes", max_bytes);
        buf_add_span(&r->json, piece);
    } while ((rc = request_read(r, &piece)) == 0 && piece.len);
    buf_drop_front(&r->json, r->json.len - text_skip_bom(buf_span(&r->json)).len);
    buf_add_str(&r->json, r->json.len ? "" : "{}");
    if (rc < 0 || r->json.failed)
        return rc ?: fail(&r->err, -ENOMEM, "out of memory");
    rc = value_check(buf_span(&r->json), MAX_JSON_DEPTH, &r->err);
    if (rc == -EBADMSG)
        return refuse(r, 400, "bad_request", "the body is not valid JSON: %s", r->err.message);
    if (rc == 0 && json_peek(&(struct reader){ buf_span(&r->json) }) != '{')
        return refuse(r, 400, "bad_request", "the body must be a JSON object");
    return rc;
}

int request_read_object(struct request *r, size_t max_bytes, const char *keys)
{
    int rc = request_read_json(r, max_bytes);
    return rc
               ?: or_bad_request(
                      r, field_check_object(&(struct field){ buf_span(&r->json) }, keys, &r->err));
}

struct span query_text(const struct request *r, const char *name)
{
    buf_each(&r->view.parameters, const struct http_field, field)
        if (span_is(field->name, name))
            return field->value;
    return span_of("");
}

int query_number(struct request *r, const char *name, uint64_t min, uint64_t max, uint64_t *out)
{
    struct span text = query_text(r, name);
    if (text.len && (!span_to_number(text, max, out) || *out < min))
        return refuse(r, 400, "bad_request",
                      "%s must be a whole number from %" PRIu64 " to %" PRIu64, name, min, max);
    return 0;
}

int query_choice(struct request *r, const char *name, const char *choices, struct span *out)
{
    struct span text = query_text(r, name);
    if (text.len && !text_among(text, choices))
        return refuse(r, 400, "bad_request", "%s must be one of: %s", name, choices);
    *out = text.len ? text : *out;
    return 0;
}

int query_flag(struct request *r, const char *name, bool *out)
{
    struct span text = span_of(*out ? "true" : "false");
    int rc = query_choice(r, name, "true false", &text);
    *out = span_is(text, "true");
    return rc;
}

int query_page(struct request *r, struct page *out)
{
    *out = (struct page){ query_text(r, "cursor"), DEFAULT_PAGE };
    return query_number(r, "limit", 1, MAX_PAGE, &out->limit);
}

int request_check_key(struct request *r)
{
    if (!r->key_checked_us || monotonic_us() < r->key_checked_us + CHECK_KEY_EVERY_US)
        return 0;
    bool was_resting = !r->places;
    struct key key;
    r->key_checked_us = monotonic_us();
    int rc = request_wake(r) ?: keys_find(r->places->store, NULL, r->key.id, &key, &r->err);
    if (was_resting)
        request_rest(r);
    return rc == 0 && key.revoked_ms ? refuse(r, 401, "unauthorized", "the key has been revoked")
                                     : rc;
}

int request_wait(struct request *r, int fd, int timeout_ms, bool yields)
{
    struct pollfd fds[] = { { fd, POLLIN, 0 },
                            { r->connection->wire.fd, POLLRDHUP, 0 },
                            { yields ? server.stopping_fd : -1, POLLIN, 0 } };
    poll(fds, ARRAY_LEN(fds), timeout_ms);
    r->connection->closes |= fds[1].revents || fds[2].revents;
    if (fds[1].revents)
        return refuse(r, 499, "gone", "the client has gone");
    if (fds[2].revents)
        return refuse(r, 503, "stopping", "the server is stopping");
    return request_check_key(r) ?: fds[0].revents != 0;
}

bool request_is_secure(const struct request *r)
{
    struct span scheme;
    return r->connection->wire.tls ||
           (http_find(r->head, "x-forwarded-proto", &scheme) && span_is(scheme, "https"));
}

int request_audit(struct request *r, const char *action, const char *subject, const char *detail)
{
    return audit_add(r->places->store,
                     &(struct audit_entry){ r->tenant.name, r->actor, action, subject, detail },
                     &r->err);
}
