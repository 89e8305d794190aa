#include "api/request.h"

#include "api/reply.h"
#include "base/io.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "service/tenants/keys.h"

#include <inttypes.h>
#include <poll.h>

enum {
    READ_BYTES = 64 * 1024,
    LARGE_BODY_BYTES = 128 * 1024,
    /* Each byte of a body earns it this much more time, so 16 KB/s is fast enough. */
    US_FOR_BYTE = 60,
    CHECK_KEY_EVERY_MS = 1000,
    /* So that a client cannot hold back a body, and have it acted on after its key has lapsed. */
    CHECK_KEY_IN_BODY_MS = 10,
    MAX_JSON_DEPTH = 1000,
    DEFAULT_PAGE = 20,
    MAX_PAGE = 100
};

int request_read_target(struct request *r)
{
    int rc = http_request_read(&r->view, r->head, &r->err);
    return rc == -EBADMSG ? ERR_INVALID : rc;
}

static int receive(struct request *r)
{
    struct connection *connection = r->connection;
    struct transport *transport = &connection->transport;
    char *room = buf_reserve(&connection->input, READ_BYTES);
    if (!room)
        return fail_memory(&r->err);

    /* Time that we took over the last piece is not held against the client. */
    uint64_t start_us = monotonic_us();
    ssize_t len;
    while ((len = transport_read(transport, room, READ_BYTES)) == -EAGAIN)
        if (io_wait(transport->fd, transport->wanted, start_us + r->read_allowance_us) < 0)
            return refuse(r, 408, "timeout", "the request's body came too slowly");
    if (len <= 0)
        return fail(&r->err, ERR_INVALID, "the request's body was cut short");

    buf_commit(&connection->input, (size_t)len);
    r->read_allowance_us -= MIN(r->read_allowance_us, monotonic_us() - start_us);
    r->read_allowance_us += (uint64_t)len * US_FOR_BYTE + 1;
    r->read_allowance_us = MIN(r->read_allowance_us, r->server->patience_ms * 1000);
    return 0;
}

int request_begin_body(struct request *r)
{
    struct span expectation;
    r->read_allowance_us = r->server->patience_ms * 1000;
    if (r->connection->reader.is_complete || r->head->is_old ||
        !http_find(r->head, "expect", &expectation) ||
        !span_is_caseless(expectation, "100-continue"))
        return 0;
    buf_add_str(&r->connection->output, "HTTP/1.1 100 Continue\r\n\r\n");
    return reply_flush(r);
}

static int read_more(struct request *r)
{
    struct connection *connection = r->connection;
    int rc = connection->input.len ? 0 : receive(r);
    if (rc < 0)
        return rc;

    ssize_t taken = http_read(&connection->reader, buf_span(&connection->input), &r->err);
    if (taken < 0)
        return fail(&r->err, ERR_INVALID, "the request is refused: %s", r->err.message);
    buf_drop_front(&connection->input, (size_t)taken);
    return connection->body.failed ? fail_memory(&r->err) : 0;
}

static int check_key_if_older(struct request *r, uint64_t age_ms)
{
    uint64_t now_us = monotonic_us();
    if (!r->key_checked_us || now_us < r->key_checked_us + age_ms * 1000)
        return 0;
    r->key_checked_us = now_us;
    return keys_recheck(r->service, r->caller.key.id, &r->err);
}

int request_read(struct request *r, struct span *bytes)
{
    struct connection *connection = r->connection;
    int rc = r->read_allowance_us ? 0 : request_begin_body(r);
    buf_truncate(&connection->body, 0);
    while (rc == 0 && !connection->body.len && !connection->reader.is_complete)
        rc = read_more(r);
    *bytes = buf_span(&connection->body);
    if (rc < 0)
        return rc;
    return check_key_if_older(r, CHECK_KEY_IN_BODY_MS);
}

/* A large body stays in the network's buffers until its tenant has few enough others in memory. */
static int admit_body(struct request *r, uint64_t bytes, size_t max_bytes)
{
    if (bytes > max_bytes)
        return fail(&r->err, ERR_TOO_LARGE, "the request's body exceeds %zu bytes", max_bytes);
    if (bytes <= LARGE_BODY_BYTES || r->admission.holds[RESOURCE_LARGE_BODY])
        return 0;
    return admission_await_large_body(&r->admission, connection_write_patience_us(r->connection),
                                      &r->err);
}

int request_read_body(struct request *r, size_t max_bytes)
{
    struct span piece = span_of("");
    do {
        int rc = admit_body(r, MAX(r->json.len + piece.len, r->head->length), max_bytes);
        if (rc < 0)
            return rc;
        buf_add_span(&r->json, piece);

        rc = request_read(r, &piece);
        if (rc < 0)
            return rc;
    } while (piece.len);
    return r->json.failed ? fail_memory(&r->err) : 0;
}

int request_read_json(struct request *r, size_t max_bytes)
{
    int rc = request_read_body(r, max_bytes);
    if (rc < 0)
        return rc;

    buf_drop_front(&r->json, r->json.len - text_skip_bom(buf_span(&r->json)).len);
    if (!r->json.len)
        buf_add_str(&r->json, "{}");
    if (r->json.failed)
        return fail_memory(&r->err);

    rc = value_check(buf_span(&r->json), MAX_JSON_DEPTH, &r->err);
    if (rc == -EBADMSG)
        return fail(&r->err, ERR_INVALID, "the body is not valid JSON: %s", r->err.message);
    if (rc == 0 && json_peek(&(struct reader){ buf_span(&r->json) }) != '{')
        return fail(&r->err, ERR_INVALID, "the body must be a JSON object");
    return rc;
}

int request_read_members(struct request *r, size_t max_bytes, const struct member *members,
                         void *out)
{
    int rc = request_read_json(r, max_bytes);
    if (rc < 0)
        return rc;
    return members_read(REQUEST_BODY(r), members, out, &r->err);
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
        return fail(&r->err, ERR_INVALID, "%s must be a whole number from %" PRIu64 " to %" PRIu64,
                    name, min, max);
    return 0;
}

int query_choice(struct request *r, const char *name, const char *choices, unsigned *out)
{
    struct span text = query_text(r, name), rest = span_of(choices), choice;
    if (!text.len)
        return 0;

    for (unsigned index = 0; rest.len; index++) {
        span_cut(&rest, ' ', &choice);
        if (span_equal(choice, text)) {
            *out = index;
            return 0;
        }
    }
    return fail(&r->err, ERR_INVALID, "%s must be one of: %s", name, choices);
}

int query_flag(struct request *r, const char *name, bool *out)
{
    unsigned is_false = !*out;
    int rc = query_choice(r, name, "true false", &is_false);
    *out = !is_false;
    return rc;
}

int query_refuse_others(struct request *r, const char *names)
{
    /* A program that builds a query in steps may leave a spare "&" in it. */
    buf_each(&r->view.parameters, const struct http_field, field)
        if (field->name.len && !text_among(field->name, names))
            return fail(&r->err, ERR_INVALID, "the query may have only these: %s", names);
    return 0;
}

int query_page(struct request *r, struct page *out)
{
    *out = (struct page){ query_text(r, "cursor"), DEFAULT_PAGE };
    return query_number(r, "limit", 1, MAX_PAGE, &out->limit);
}

int request_check_key(struct request *r)
{
    return check_key_if_older(r, CHECK_KEY_EVERY_MS);
}

int request_wait(struct request *r, int fd, int timeout_ms, bool yields)
{
    struct pollfd fds[] = { { fd, POLLIN, 0 },
                            { r->connection->transport.fd, POLLRDHUP, 0 },
                            { yields ? service_shutdown_fd(r->service) : -1, POLLIN, 0 } };
    poll(fds, ARRAY_LEN(fds), timeout_ms);
    r->connection->closes |= fds[1].revents || fds[2].revents;
    if (fds[1].revents)
        return fail(&r->err, ERR_CALLER_GONE, "the client has gone");
    if (fds[2].revents)
        return fail(&r->err, ERR_SHUTTING_DOWN, "the server is stopping");

    int rc = request_check_key(r);
    return rc < 0 ? rc : fds[0].revents != 0;
}

int request_await(void *request, int fd)
{
    int rc = 0;
    while (rc == 0)
        rc = request_wait(request, fd, CHECK_KEY_EVERY_MS, false);
    return MIN(rc, 0);
}

bool request_is_secure(const struct request *r)
{
    struct span scheme;
    return r->connection->transport.tls ||
           (http_find(r->head, "x-forwarded-proto", &scheme) && span_is(scheme, "https"));
}
