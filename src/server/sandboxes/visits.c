/*
 * Published ports, on subdomains. The guest is hostile, and a proxy in front may use one connection
 * for many visitors. So each connection carries one request, and both heads are written afresh.
 */
#include "base/text.h"
#include "base/time.h"
#include "policy/host.h"
#include "server/sandboxes/sandbox.h"
#include "server/sandboxes/service.h"

#include <poll.h>
#include <sys/socket.h>

enum {
    READ_BYTES = 64 * 1024,
    IDLE_MS = 15 * 60 * 1000
};

static struct host domain;

int visits_check_url(const char *url, struct error *err)
{
    struct span text = span_of(url), host, port;
    bool is_valid = (span_starts(text, "https://") || span_starts(text, "http://")) &&
                    authority_split(span_of(strchr(url, '/') + 2), &host, &port) &&
                    host_parse(host, &domain) && !domain.is_address &&
                    (!port.len || port_parse(port, &(uint16_t){ 0 }));
    return is_valid ? 0
                    : fail(err, -EINVAL,
                           "--ports-url must be like https://sandboxes.example.net, with no path");
}

struct visit {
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

static void write_request(struct visit *visit)
{
    const struct request *r = visit->r;
    buf_printf(&visit->up,
               "%.*s %.*s%.*s HTTP/1.1\r\nX-Forwarded-Proto: %s\r\nX-Forwarded-For: %s\r\n",
               SPAN_ARGS(r->head->method), SPAN_ARGS(r->view.path), SPAN_ARGS(r->view.query),
               request_is_secure(r) ? "https" : "http", r->connection->peer);
    add_fields(&visit->up, r->head, "x-forwarded-proto", r->head->framing == HTTP_CHUNKED,
               r->view.opens_websocket);
}

static bool wants_input(const struct visit *visit)
{
    return !visit->up.len && (visit->is_upgraded || !visit->r->connection->reader.is_complete);
}

static int take_input(struct visit *visit)
{
    struct request *r = visit->r;
    struct connection *connection = r->connection;
    bool is_chunked = r->head->framing == HTTP_CHUNKED;
    if (!connection->input.len) {
        char bytes[READ_BYTES];
        ssize_t count = wire_read(&connection->wire, bytes, sizeof(bytes));
        if (count <= 0)
            return count == -EAGAIN ? 0 : refuse(r, 499, "gone", "the client has gone");
        buf_add(&connection->input, bytes, (size_t)count);
    }
    ssize_t taken = visit->is_upgraded
                        ? (ssize_t)connection->input.len
                        : http_read(&connection->reader, buf_span(&connection->input), &r->err);
    if (taken < 0)
        return refuse(r, 400, "bad_request", "the request is refused: %s", r->err.message);
    struct span bytes = buf_span(visit->is_upgraded ? &connection->input : &connection->body);
    if (bytes.len)
        add_piece(&visit->up, bytes, is_chunked && !visit->is_upgraded);
    if (is_chunked && !visit->is_upgraded && connection->reader.is_complete)
        add_piece(&visit->up, span_of(""), true);
    visit->up.failed |= connection->input.failed || connection->body.failed;
    buf_drop_front(&connection->input, (size_t)taken);
    buf_truncate(&connection->body, 0);
    return 0;
}

/* A guest that has stopped reading may still have an answer. */
static void give_input(struct visit *visit)
{
    ssize_t count = send(visit->fd, visit->up.data, visit->up.len, MSG_DONTWAIT);
    if (count >= 0 || errno != EAGAIN)
        buf_drop_front(&visit->up, count < 0 ? visit->up.len : (size_t)count);
}

static void on_body(void *owner, struct span bytes)
{
    struct visit *visit = owner;
    if (bytes.len)
        add_piece(&visit->r->connection->output, bytes, visit->is_chunked);
}

static void await_response(struct visit *visit)
{
    http_reader_start(&visit->response,
                      span_is(visit->r->head->method, "HEAD") ? HTTP_A_BARE_RESPONSE
                                                              : HTTP_A_RESPONSE,
                      on_body, visit);
}

static int refuse_guest(struct request *r, const char *why)
{
    return refuse(r, 502, "bad_gateway", "the sandbox gave no valid answer: %s", why);
}

static int pass_head(struct visit *visit)
{
    struct request *r = visit->r;
    const struct http_head *head = &visit->response.head;
    visit->is_upgraded = head->status == 101;
    if (visit->is_upgraded && !r->view.opens_websocket)
        return refuse_guest(r, "it switched protocols unasked");
    if (head->status < 200 && !visit->is_upgraded) {
        await_response(visit);
        return 0;
    }
    visit->is_chunked = !head->has_length && head->framing != HTTP_NO_BODY && !visit->is_upgraded &&
                        !r->head->is_old;
    http_add_status_line(&r->connection->output, r->status = head->status);
    add_fields(&r->connection->output, head, "", visit->is_chunked, visit->is_upgraded);
    return 0;
}

/* Returns 1 at the answer's end. */
static int pass_output(struct visit *visit)
{
    struct request *r = visit->r;
    char room[READ_BYTES];
    ssize_t count = read(visit->fd, room, sizeof(room));
    if (count <= 0 && !visit->is_upgraded && http_read_end(&visit->response, &r->err) < 0)
        return refuse_guest(r, "it closed the connection");
    struct span bytes = { room, (size_t)MAX(count, 0) };
    while (bytes.len && !visit->is_upgraded && !visit->response.is_complete) {
        ssize_t taken = http_read(&visit->response, bytes, &r->err);
        int rc = taken < 0                                ? refuse_guest(r, r->err.message)
                 : visit->response.has_head && !r->status ? pass_head(visit)
                                                          : 0;
        if (rc < 0)
            return rc;
        bytes = span_skip(bytes, (size_t)taken);
    }
    bool is_over = visit->is_upgraded ? count <= 0 : visit->response.is_complete;
    if (visit->is_upgraded || (is_over && visit->is_chunked))
        add_piece(&r->connection->output, visit->is_upgraded ? bytes : span_of(""),
                  visit->is_chunked);
    return reply_flush(r) ?: is_over;
}

static int relay(struct visit *visit)
{
    struct request *r = visit->r;
    int rc = request_begin_body(r);
    while (rc == 0 && !visit->up.failed) {
        bool has_input = wants_input(visit) && r->connection->input.len;
        struct pollfd fds[] = { { r->connection->wire.fd, wants_input(visit) ? POLLIN : POLLRDHUP,
                                  0 },
                                { visit->fd, visit->up.len ? POLLIN | POLLOUT : POLLIN, 0 },
                                { visit->is_upgraded ? server.stopping_fd : -1, POLLIN, 0 } };
        if (poll(fds, ARRAY_LEN(fds), has_input ? 0 : IDLE_MS) == 0 && !has_input)
            return refuse(r, 504, "timeout", "nothing has passed for too long");
        if (fds[2].revents || (fds[0].revents && !wants_input(visit) && !visit->up.len))
            return refuse(r, 499, "gone", "the client has gone, or the server is stopping");
        if (fds[1].revents & POLLOUT)
            give_input(visit);
        else if (fds[0].revents && visit->up.len)
            return refuse(r, 499, "gone", "the client has gone");
        else if (fds[0].revents || has_input)
            rc = take_input(visit);
        if (rc == 0 && fds[1].revents & ~POLLOUT)
            rc = pass_output(visit);
    }
    return rc ? MIN(rc, 0) : fail(&r->err, -ENOMEM, "out of memory");
}

static int refuse_address(struct request *r)
{
    return refuse(r, 404, "not_found", "no sandbox has published this address");
}

/* The route's two parameters are its box and its port. */
static int serve(struct request *r)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    uint64_t port = 0;
    int rc = boxes_find_by_id(r->places->store, r->parameters[0], &it.box, &r->err)
                 ?: sandbox_complete(r->places, &it, &r->err);
    if (rc == -ENOENT ||
        (rc == 0 && !(span_to_number(span_of(r->parameters[1]), UINT16_MAX, &port) &&
                      ports_find(it.box.ports, (uint32_t)port, &(uint32_t){ 0 }))))
        return refuse_address(r);
    if (rc < 0 || !box_is_running(r->places, &it))
        return rc ?: refuse(r, 410, "sandbox_stopped", "the sandbox has stopped");
    request_rest(r);
    auto_close int fd = machine_connect(&it.machine, (uint32_t)port, &r->err);
    if (fd < 0)
        return refuse(r, 502, "bad_gateway", "nothing in the sandbox took the connection");
    struct visit visit = { r, fd };
    write_request(&visit);
    await_response(&visit);
    rc = relay(&visit);
    buf_free(&visit.up);
    http_reader_free(&visit.response);
    return rc;
}

/* "PORT-KEY.DOMAIN" */
static int find_box(struct request *r, struct box *out)
{
    struct span value = span_of(""), text, port, label;
    struct host host;
    http_find(r->head, "host", &value);
    if (!authority_split(value, &text, &port) || !host_parse(text, &host))
        return -ENOENT;
    text = span_of(host.text);
    if (!span_cut(&text, '.', &label) || !span_is(text, domain.text) ||
        !span_cut(&label, '-', &port))
        return -ENOENT;
    memcpy(r->parameters[1], port.data, port.len);
    return request_wake(r) ?: boxes_find_by_route(r->places->store, label, out, &r->err);
}

static int admit(struct request *r)
{
    struct box box;
    r->connection->closes = r->hides_path = true;
    int rc =
        refuse_on(r, http_request_read(&r->view, r->head, &r->err), EBADMSG, 400, "bad_request")
            ?: find_box(r, &box);
    if (rc < 0)
        return rc == -ENOENT ? refuse_address(r) : rc;
    memcpy(r->parameters[0], box.id, sizeof(box.id));
    return tenants_find(r->places->store, box.tenant, &r->tenant, &r->err)
               ?: dispatch_admitted(r, (struct load){ .visits = 1 }, serve);
}

void visits_dispatch(struct connection *connection)
{
    dispatch_with(connection, admit);
}
