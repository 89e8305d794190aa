/*
 * The guest is hostile, and a proxy in front may use one connection for many clients. So each
 * connection carries one request, and both heads are written afresh.
 */
#include "server/port_proxy.h"

#include "api/dispatch.h"
#include "api/reply.h"
#include "base/text.h"
#include "policy/host.h"
#include "service/sandboxes/sandboxes.h"

#include <poll.h>
#include <sys/socket.h>

enum {
    READ_BYTES = 64 * 1024,
    IDLE_MS = 15 * 60 * 1000
};

static struct host domain;

int port_proxy_set_up(const char *url, struct error *err)
{
    struct span text = span_of(url), host, port;
    bool is_valid = (span_starts(text, "https://") || span_starts(text, "http://")) &&
                    authority_split(span_of(strchr(url, '/') + 2), &host, &port) &&
                    host_parse(host, &domain) && !domain.is_address &&
                    (!port.len || port_parse(port, &(uint16_t){ 0 }));
    if (!is_valid)
        return fail(err, ERR_INVALID,
                    "--ports-url must be like https://sandboxes.example.net, with no path");
    return 0;
}

struct proxy_exchange {
    struct request *r;
    int fd;
    struct buf up; /* On its way to the guest. */
    struct http_reader response;
    bool is_chunked, is_upgraded;
};

static void add_piece(struct buf *out, struct span bytes, bool is_chunked)
{
    if (is_chunked)
        buf_printf(out, "%zx\r\n", bytes.len);
    buf_add_span(out, bytes);
    buf_add_str(out, is_chunked ? "\r\n" : "");
}

static void add_fields(struct buf *out, const struct http_head *head, const char *left_out,
                       bool is_chunked, bool upgrades)
{
    buf_each(&head->fields, const struct http_field, field)
        if (!http_is_hop_header(field->name) && !http_name_among(field->name, left_out))
            http_add_field(out, field->name, field->value);
    if (head->has_length && !upgrades)
        buf_printf(out, "Content-Length: %llu\r\n", (unsigned long long)head->length);
    buf_add_str(out, is_chunked ? "Transfer-Encoding: chunked\r\n" : "");
    buf_add_str(out, upgrades ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                              : "Connection: close\r\n\r\n");
}

static void write_request(struct proxy_exchange *exchange)
{
    const struct request *r = exchange->r;
    buf_printf(&exchange->up,
               "%.*s %.*s%.*s HTTP/1.1\r\nX-Forwarded-Proto: %s\r\nX-Forwarded-For: %s\r\n",
               SPAN_ARGS(r->head->method), SPAN_ARGS(r->view.path), SPAN_ARGS(r->view.query),
               request_is_secure(r) ? "https" : "http", r->connection->peer);
    add_fields(&exchange->up, r->head, "x-forwarded-proto", r->head->framing == HTTP_CHUNKED,
               r->view.opens_websocket);
}

static bool wants_input(const struct proxy_exchange *exchange)
{
    return !exchange->up.len &&
           (exchange->is_upgraded || !exchange->r->connection->reader.is_complete);
}

static int take_input(struct proxy_exchange *exchange)
{
    struct request *r = exchange->r;
    struct connection *connection = r->connection;
    bool is_chunked = r->head->framing == HTTP_CHUNKED;
    if (!connection->input.len) {
        char bytes[READ_BYTES];
        ssize_t count = transport_read(&connection->transport, bytes, sizeof(bytes));
        if (count <= 0)
            return count == -EAGAIN ? 0 : fail(&r->err, ERR_CALLER_GONE, "the client has gone");
        buf_add(&connection->input, bytes, (size_t)count);
    }
    ssize_t taken = exchange->is_upgraded
                        ? (ssize_t)connection->input.len
                        : http_read(&connection->reader, buf_span(&connection->input), &r->err);
    if (taken < 0)
        return fail(&r->err, ERR_INVALID, "the request is refused: %s", r->err.message);
    struct span bytes = buf_span(exchange->is_upgraded ? &connection->input : &connection->body);
    if (bytes.len)
        add_piece(&exchange->up, bytes, is_chunked && !exchange->is_upgraded);
    if (is_chunked && !exchange->is_upgraded && connection->reader.is_complete)
        add_piece(&exchange->up, span_of(""), true);
    exchange->up.failed |= connection->input.failed || connection->body.failed;
    buf_drop_front(&connection->input, (size_t)taken);
    buf_truncate(&connection->body, 0);
    return 0;
}

/* A guest that has stopped reading may still have an answer. */
static void give_input(struct proxy_exchange *exchange)
{
    ssize_t count = send(exchange->fd, exchange->up.data, exchange->up.len, MSG_DONTWAIT);
    if (count >= 0 || errno != EAGAIN)
        buf_drop_front(&exchange->up, count < 0 ? exchange->up.len : (size_t)count);
}

static void on_body(void *owner, struct span bytes)
{
    struct proxy_exchange *exchange = owner;
    if (bytes.len)
        add_piece(&exchange->r->connection->output, bytes, exchange->is_chunked);
}

static void await_response(struct proxy_exchange *exchange)
{
    http_reader_start(&exchange->response,
                      span_is(exchange->r->head->method, "HEAD") ? HTTP_A_BARE_RESPONSE
                                                                 : HTTP_A_RESPONSE,
                      on_body, exchange);
}

static int refuse_guest(struct request *r, const char *why)
{
    return refuse(r, 502, "bad_gateway", "the sandbox gave no valid answer: %s", why);
}

static int pass_head(struct proxy_exchange *exchange)
{
    struct request *r = exchange->r;
    const struct http_head *head = &exchange->response.head;
    exchange->is_upgraded = head->status == 101;
    if (exchange->is_upgraded && !r->view.opens_websocket)
        return refuse_guest(r, "it switched protocols unasked");
    if (head->status < 200 && !exchange->is_upgraded) {
        await_response(exchange);
        return 0;
    }
    exchange->is_chunked = !head->has_length && head->framing != HTTP_NO_BODY &&
                           !exchange->is_upgraded && !r->head->is_old;
    http_add_status_line(&r->connection->output, r->status = head->status);
    add_fields(&r->connection->output, head, "", exchange->is_chunked, exchange->is_upgraded);
    return 0;
}

/* Returns 1 at the answer's end. */
static int pass_output(struct proxy_exchange *exchange)
{
    struct request *r = exchange->r;
    char room[READ_BYTES];
    ssize_t count = read(exchange->fd, room, sizeof(room));
    if (count <= 0 && !exchange->is_upgraded && http_read_end(&exchange->response, &r->err) < 0)
        return refuse_guest(r, "it closed the connection");
    struct span bytes = { room, (size_t)MAX(count, 0) };
    while (bytes.len && !exchange->is_upgraded && !exchange->response.is_complete) {
        ssize_t taken = http_read(&exchange->response, bytes, &r->err);
        if (taken < 0)
            return refuse_guest(r, r->err.message);

        int rc = exchange->response.has_head && !r->status ? pass_head(exchange) : 0;
        if (rc < 0)
            return rc;
        bytes = span_skip(bytes, (size_t)taken);
    }
    bool is_over = exchange->is_upgraded ? count <= 0 : exchange->response.is_complete;
    if (exchange->is_upgraded || (is_over && exchange->is_chunked))
        add_piece(&r->connection->output, exchange->is_upgraded ? bytes : span_of(""),
                  exchange->is_chunked);

    int rc = reply_flush(r);
    return rc < 0 ? rc : is_over;
}

static int relay(struct proxy_exchange *exchange)
{
    struct request *r = exchange->r;
    int rc = request_begin_body(r);
    while (rc == 0 && !exchange->up.failed) {
        bool has_input = wants_input(exchange) && r->connection->input.len;
        struct pollfd fds[] = {
            { r->connection->transport.fd, wants_input(exchange) ? POLLIN : POLLRDHUP, 0 },
            { exchange->fd, exchange->up.len ? POLLIN | POLLOUT : POLLIN, 0 },
            { exchange->is_upgraded ? service_shutdown_fd(r->service) : -1, POLLIN, 0 }
        };
        if (poll(fds, ARRAY_LEN(fds), has_input ? 0 : IDLE_MS) == 0 && !has_input)
            return refuse(r, 504, "timeout", "nothing has passed for too long");
        if (fds[2].revents || (fds[0].revents && !wants_input(exchange) && !exchange->up.len))
            return fail(&r->err, ERR_CALLER_GONE, "the client has gone, or the server is stopping");
        if (fds[1].revents & POLLOUT)
            give_input(exchange);
        else if (fds[0].revents && exchange->up.len)
            return fail(&r->err, ERR_CALLER_GONE, "the client has gone");
        else if (fds[0].revents || has_input)
            rc = take_input(exchange);
        if (rc == 0 && fds[1].revents & ~POLLOUT)
            rc = pass_output(exchange);
    }
    return rc ? MIN(rc, 0) : fail_memory(&r->err);
}

static int pass_request(struct request *r, int fd)
{
    struct proxy_exchange exchange = { r, fd };
    write_request(&exchange);
    await_response(&exchange);
    int rc = relay(&exchange);
    buf_free(&exchange.up);
    http_reader_free(&exchange.response);
    return rc;
}

/* From "PORT-KEY.DOMAIN". The key is in `host`. */
static bool read_address(const struct request *r, struct host *host, uint64_t *port,
                         struct span *key)
{
    struct span value = span_of(""), text, digits;
    http_find(r->head, "host", &value);
    if (!authority_split(value, &text, &digits) || !host_parse(text, host))
        return false;

    text = span_of(host->text);
    return span_cut(&text, '.', key) && span_is(text, domain.text) && span_cut(key, '-', &digits) &&
           span_to_number(digits, UINT16_MAX, port);
}

static int serve(struct request *r)
{
    r->connection->closes = r->hides_path = true;
    int rc = request_read_target(r);
    if (rc < 0)
        return rc;

    struct host host;
    struct span key;
    uint64_t port;
    if (!read_address(r, &host, &port, &key))
        return fail(&r->err, ERR_NOT_FOUND, "no sandbox has published this address");

    auto_with(port_socket_close) struct port_socket socket = NO_PORT_SOCKET;
    rc = sandboxes_connect_port(r->service, key, (uint32_t)port, &socket, &r->err);
    COPY_TEXT(r->caller.tenant.name, socket.tenant);
    if (rc == ERR_GUEST_FAILED)
        return refuse(r, 502, "bad_gateway", "%s", r->err.message);
    if (rc < 0)
        return rc;
    return pass_request(r, socket.fd);
}

void port_proxy_serve(struct connection *connection)
{
    dispatch_with(connection, serve);
}
