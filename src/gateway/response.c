/* A server's response on its way to the guest: framed afresh, and with the secrets masked. */
#include "base/text.h"
#include "gateway/exchange.h"
#include "gateway/secrets.h"

#include <inttypes.h>

static void on_body(void *owner, struct span bytes)
{
    struct response *response = owner;
    if (response->is_compressed)
        buf_add_span(&response->inflater.input, bytes);
    else
        mask_add(&response->mask, bytes);
}

void response_start(struct guest_connection *connection)
{
    struct exchange *exchange = connection->exchange;
    struct response *response = &exchange->response;
    bool is_bare = span_is(exchange->request.head.method, "HEAD");
    response->mask = secrets_mask(&connection->to.host);
    http_reader_start(&response->reader, is_bare ? HTTP_A_BARE_RESPONSE : HTTP_A_RESPONSE, on_body,
                      response);
}

void response_free(struct response *response)
{
    inflater_free(&response->inflater);
    http_reader_free(&response->reader);
    mask_free(&response->mask);
}

/* It was asked not to compress, but a server may have the thing in no other form. */
static int choose_decoder(struct response *response, struct error *err)
{
    const struct http_head *head = &response->reader.head;
    struct span coding = span_of("");
    size_t count = http_find(head, "content-encoding", &coding);
    if (response->reader.is_complete ||
        (count <= 1 && (!coding.len || span_is_caseless(coding, "identity"))))
        return 0;
    if (count > 1 || head->status == 206 || !http_name_among(coding, "gzip x-gzip deflate"))
        return fail(err, -ENOTSUP, "it is compressed in a way that hides any secret in it");
    response->is_compressed = true;
    response->inflater.may_be_raw = span_is_caseless(coding, "deflate");
    return 0;
}

static void add_framing(struct exchange *exchange, struct buf *out)
{
    struct response *response = &exchange->response;
    const struct http_head *head = &response->reader.head, *request = &exchange->request.head;
    if (head->status == 101) {
        buf_add_str(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
        return;
    }
    response->closes = !request->keeps_alive || request->is_old || !exchange->request.is_complete;
    if (head->has_length && !response->is_compressed)
        buf_printf(out, "Content-Length: %" PRIu64 "\r\n", head->length);
    else if ((response->is_chunked = head->framing != HTTP_NO_BODY && !request->is_old))
        buf_add_str(out, "Transfer-Encoding: chunked\r\n");
    if (response->closes)
        buf_add_str(out, "Connection: close\r\n");
}

/* Asterisks that nothing explained would be taken for the server's fault. */
static void log_masking(struct guest_connection *connection, const struct mask *mask)
{
    struct exchange *exchange = connection->exchange;
    struct decision_subject attempt = exchange_attempt(connection);
    if (mask->has_masked && !exchange->has_logged_mask)
        log_outcome(&attempt, "mask", NULL, "its response had a secret");
    exchange->has_logged_mask |= mask->has_masked;
}

static int pass_head(struct guest_connection *connection, struct error *err)
{
    struct exchange *exchange = connection->exchange;
    struct response *response = &exchange->response;
    const struct http_head *head = &response->reader.head;
    struct span protocol;
    if (head->status == 101 &&
        (!exchange->view.opens_websocket || http_find(head, "upgrade", &protocol) != 1 ||
         !span_is_caseless(protocol, "websocket")))
        return fail(err, -EBADMSG, "it switches to a protocol that was not asked for");
    int rc = exchange->is_masking ? choose_decoder(response, err) : 0;
    if (rc < 0)
        return rc;

    auto_buf struct buf text = { 0 };
    buf_printf(&text, "%.*s\r\n", SPAN_ARGS(head->reason));
    buf_each(&head->fields, const struct http_field, field)
        if (!http_is_hop_header(field->name) &&
            !(response->is_compressed && span_is_caseless(field->name, "content-encoding")))
            http_add_field(&text, field->name, field->value);
    mask_add(&response->mask, buf_span(&text));
    buf_truncate(&text, 0);
    buf_printf(&text, "HTTP/1.1 %u ", head->status);
    buf_add_span(&text, mask_release(&response->mask, 0));
    add_framing(exchange, &text);
    buf_add_str(&text, "\r\n");
    if (text.failed || response->mask.text.failed)
        return fail_memory(err);
    log_masking(connection, &response->mask);
    side_write_buf(&connection->guest, &text);
    response->has_sent_head = true;
    exchange->websocket.data = exchange->websocket.control = secrets_mask(&connection->to.host);
    return 1;
}

/* Returns 1 if it may have more. */
static int decompress(struct response *response, struct error *err)
{
    struct span plain;
    int rc = inflater_read(&response->inflater, &plain, err);
    if (plain.len)
        mask_add(&response->mask, plain);
    return rc;
}

static int send_masked(struct guest_connection *connection, bool is_last, struct error *err)
{
    struct response *response = &connection->exchange->response;
    struct span bytes =
        mask_release(&response->mask, is_last ? 0 : mask_undecided(&response->mask));
    if (response->mask.text.failed)
        return fail_memory(err);
    log_masking(connection, &response->mask);
    side_write_body(&connection->guest, bytes, response->is_chunked, is_last);
    return 1;
}

int response_pass(struct guest_connection *connection, struct error *err)
{
    struct response *response = &connection->exchange->response;
    struct http_reader *reader = &response->reader;
    int rc = 1;
    while (rc > 0 && !side_is_full(&connection->guest)) {
        if (reader->has_head && reader->head.status < 200 && reader->head.status != 101)
            response_start(connection);
        if (reader->has_head && !response->has_sent_head) {
            rc = pass_head(connection, err);
            continue;
        }
        rc = decompress(response, err);
        if (rc == 0 && reader->is_complete)
            return inflater_is_whole(&response->inflater) ? send_masked(connection, true, err)
                                                          : fail(err, -EBADMSG, "it was cut short");
        if (rc == 0)
            rc = side_read_http(&connection->upstream->side, reader, err);
        if (rc > 0 && response->has_sent_head)
            rc = send_masked(connection, false, err);
    }
    return MIN(rc, 0);
}

bool exchange_pass_frames(struct guest_connection *connection)
{
    struct side *server = &connection->upstream->side;
    if (!connection->exchange->is_masking) {
        connection_pass_down(connection);
        return true;
    }
    for (struct span bytes; !side_is_full(&connection->guest) && (bytes = side_peek(server)).len;) {
        auto_buf struct buf frames = { 0 };
        if (!websocket_pass(&connection->exchange->websocket, bytes, &frames))
            return false;
        log_masking(connection, &connection->exchange->websocket.data);
        side_write_buf(&connection->guest, &frames);
        side_take(server, bytes.len);
    }
    return true;
}
