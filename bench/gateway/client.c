#include "client.h"

#include "../measure.h"
#include "channel/peer.h"
#include "gateway/side.h"
#include "origin.h"
#include "policy/address.h"
#include "protocol/egress.h"

#include <err.h>
#include <netinet/tcp.h>

struct client {
    const struct client_spec *spec;
    struct side side;
    struct http_reader response;
    size_t asked_count, answered_count, received_bytes;
};

static void on_body(void *owner, struct span bytes)
{
    struct client *client = owner;
    client->received_bytes += bytes.len;
}

static void ask(struct client *client)
{
    auto_buf struct buf request = { 0 };
    buf_printf(&request, "GET /%zu HTTP/1.1\r\nHost: 10.77.0.2:%d\r\n\r\n",
               client->spec->body_bytes, ORIGIN_PORT);
    side_write_buf(&client->side, &request);
    http_reader_start(&client->response, HTTP_A_RESPONSE, on_body, client);
    client->asked_count++;
}

static void speak_http(struct client *client)
{
    struct error error;
    int rc = client->asked_count ? 1 : side_handshake(&client->side, &error);
    while (rc > 0 && client->answered_count < client->spec->request_count) {
        if (client->asked_count == client->answered_count)
            ask(client);
        rc = side_read_http(&client->side, &client->response, &error);
        if (client->response.is_complete && client->response.head.status != 200)
            errx(1, "the status is %u", client->response.head.status);
        client->answered_count += client->response.is_complete;
    }
    if (rc < 0)
        errx(1, "%s", error.message);
}

static void on_input(void *owner, struct span bytes)
{
    struct client *client = owner;
    if (!client->side.tls) {
        on_body(client, bytes);
        return;
    }
    evbuffer_add(client->side.received, bytes.data, bytes.len);
    speak_http(client);
}

static void on_closed(void *owner)
{
    struct client *client = owner;
    client->side.has_ended = true;
}

static struct stream *open_stream(struct client *client)
{
    static const struct stream_handler handler = { on_input, on_closed, .on_close = on_closed };
    struct stream *stream = channel_open(client->spec->channel);
    auto_buf struct buf header = { 0 };
    egress_header_encode(&header, address_from_v4(client->spec->address).bytes, client->spec->port);
    stream_own(stream, &handler, client);
    client->side.output = stream_output(stream);
    side_write_buf(&client->side, &header);
    return stream;
}

static struct peer *open_socket(struct client *client)
{
    static const struct peer_handler handler = { on_input, on_closed, .on_gone = on_closed };
    const struct client_spec *spec = client->spec;
    struct sockaddr_in to = { AF_INET, htons(spec->port), { htonl(spec->address) } };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&to, sizeof(to)) < 0)
        err(1, "cannot connect to nginx");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    evutil_make_socket_nonblocking(fd);
    struct peer *peer = peer_new(spec->loop, fd, &handler, client);
    client->side.output = peer_output(peer);
    return peer;
}

static void start_tls(struct client *client)
{
    static SSL_CTX *context;
    context = context ?: SSL_CTX_new(TLS_client_method());
    if (!context || !SSL_CTX_set_ciphersuites(context, CIPHER_SUITE) ||
        !side_start_tls(&client->side, SSL_new(context)))
        errx(1, "cannot start TLS");
    SSL_set_connect_state(client->side.tls);
    speak_http(client);
}

double client_run(const struct client_spec *spec)
{
    struct client client = { spec, { evbuffer_new() } };
    double start_ms = now_ms();
    struct stream *stream = spec->channel ? open_stream(&client) : NULL;
    struct peer *peer = spec->channel ? NULL : open_socket(&client);
    if (spec->request_count)
        start_tls(&client);
    else
        side_write(&client.side, (struct span){ "", 1 });
    size_t wanted_bytes =
        spec->request_count ? spec->request_count * spec->body_bytes : DOWNLOAD_BYTES;
    while (client.received_bytes < wanted_bytes && !client.side.has_ended)
        event_base_loop(spec->loop, EVLOOP_ONCE);
    double ms = now_ms() - start_ms;
    if (client.received_bytes != wanted_bytes)
        errx(1, "it got %zu bytes of %zu", client.received_bytes, wanted_bytes);
    stream_close(stream);
    if (peer)
        peer_abort(peer);
    http_reader_free(&client.response);
    side_free(&client.side);
    return ms;
}
