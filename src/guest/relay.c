/* Each connection that the kernel has redirected, and each DNS query, becomes a stream. */
#include "base/reader.h"
#include "channel/peer.h"
#include "guest/containers.h"
#include "guest/network.h"
#include "guest/port.h"
#include "protocol/egress.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

enum {
    /* Half of the agent's descriptors. The gateway's own limit is lower, and says why. */
    MAX_STREAMS = 2048,
    /* SO_ORIGINAL_DST and its IPv6 twin, whose headers clash with the C library's. */
    ORIGINAL_DESTINATION = 80
};

union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static struct {
    struct event_base *loop;
    struct port port;
    struct event *listeners[8];
    struct channel *channel;
    struct channel_link *link;
    size_t stream_count;
} relay;

/* Open connections are reset. New ones wait in the kernel's queue. */
static void on_disconnect(void)
{
    link_free(take_pointer(&relay.link));
    channel_free(take_pointer(&relay.channel));
    for (size_t i = 0; i < ARRAY_LEN(relay.listeners); i++)
        if (relay.listeners[i])
            event_del(relay.listeners[i]);
}

/* With no listener left, programs are refused at once. */
static void on_fault(void *data, int code, const char *message)
{
    on_disconnect();
    for (size_t i = 0; i < ARRAY_LEN(relay.listeners); i++)
        event_close(&relay.listeners[i]);
}

/* The first byte on the channel is what makes the host start a gateway that has no policy. */
static struct stream *open_stream(const union endpoint *to, struct span first)
{
    if (!relay.channel)
        relay.channel = channel_new(NULL);
    if (relay.channel && !relay.link)
        relay.link = link_new(relay.loop, relay.port.fd, relay.channel, on_fault, NULL);
    struct stream *stream =
        relay.link && relay.stream_count < MAX_STREAMS ? channel_open(relay.channel) : NULL;
    uint8_t address[16] = { [10] = 0xff, 0xff };
    if (to->any.sa_family == AF_INET)
        memcpy(address + 12, &to->v4.sin_addr, sizeof(to->v4.sin_addr));
    else
        memcpy(address, &to->v6.sin6_addr, sizeof(address));
    auto_buf struct buf bytes = { 0 };
    egress_header_encode(&bytes, address, ntohs(to->v4.sin_port));
    buf_add_span(&bytes, first);
    if (!stream || bytes.failed || evbuffer_add(stream_output(stream), bytes.data, bytes.len) < 0) {
        stream_close(stream);
        return NULL;
    }
    relay.stream_count++;
    return stream;
}

struct relayed_connection {
    struct peer *peer;
    struct stream *stream; /* NULL once it has gone. */
    bool has_ended;        /* The gateway has sent all, so that its going is no reset. */
};

static void connection_free(void *owner)
{
    struct relayed_connection *connection = owner;
    stream_close(connection->stream);
    relay.stream_count--;
    free(connection);
}

static void connection_abort(struct relayed_connection *connection)
{
    peer_abort(connection->peer);
    connection_free(connection);
}

static void regulate(void *owner)
{
    struct relayed_connection *connection = owner;
    peer_pause(connection->peer, !connection->stream || stream_is_full(connection->stream));
    if (connection->stream) {
        stream_pause(connection->stream, peer_is_full(connection->peer));
    } else if (!evbuffer_get_length(peer_output(connection->peer))) {
        if (connection->has_ended)
            peer_end(connection->peer, true);
        else
            peer_abort(connection->peer);
        connection_free(connection);
    }
}

static void pass(struct relayed_connection *connection, struct evbuffer *to, struct span bytes)
{
    if (evbuffer_add(to, bytes.data, bytes.len) < 0)
        connection_abort(connection);
    else
        regulate(connection);
}

static void on_program_input(void *owner, struct span bytes)
{
    struct relayed_connection *connection = owner;
    pass(connection, stream_output(connection->stream), bytes);
}

static void on_program_end(void *owner)
{
    const struct relayed_connection *connection = owner;
    stream_end(connection->stream);
}

static void on_gateway_data(void *owner, struct span bytes)
{
    struct relayed_connection *connection = owner;
    pass(connection, peer_output(connection->peer), bytes);
}

static void on_gateway_end(void *owner)
{
    struct relayed_connection *connection = owner;
    connection->has_ended = true;
    peer_end(connection->peer, false);
}

static void on_gateway_close(void *owner)
{
    struct relayed_connection *connection = owner;
    connection->stream = NULL;
    regulate(connection);
}

static bool find_destination(int fd, int family, union endpoint *out)
{
    socklen_t len = family == AF_INET ? sizeof(out->v4) : sizeof(out->v6);
    if (getsockopt(fd, family == AF_INET ? SOL_IP : SOL_IPV6, ORIGINAL_DESTINATION, out, &len) < 0)
        return false;
    /* One that was made to the relay's own port was going nowhere else. */
    union endpoint own = { 0 };
    if (getsockname(fd, &own.any, &len) < 0)
        return false;
    return family == AF_INET ? out->v4.sin_addr.s_addr != own.v4.sin_addr.s_addr
                             : !IN6_ARE_ADDR_EQUAL(&out->v6.sin6_addr, &own.v6.sin6_addr);
}

static void on_connection(int listen_fd, short events, void *data)
{
    static const struct peer_handler program = { on_program_input, on_program_end, regulate,
                                                 connection_free };
    static const struct stream_handler gateway = { on_gateway_data, on_gateway_end, regulate,
                                                   on_gateway_close };
    union endpoint from = { 0 }, to;
    auto_close int fd =
        accept4(listen_fd, &from.any, &(socklen_t){ sizeof(from) }, SOCK_NONBLOCK | SOCK_CLOEXEC);
    auto_free struct relayed_connection *connection = calloc(1, sizeof(*connection));
    if (fd < 0 || !connection || !find_destination(fd, from.any.sa_family, &to) ||
        !(connection->stream = open_stream(&to, span_of("")))) {
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    stream_own(connection->stream, &gateway, connection);
    connection->peer = peer_new(relay.loop, take_fd(&fd), &program, connection);
    struct relayed_connection *owned = take_pointer(&connection);
    if (!owned->peer)
        connection_free(owned);
}

struct dns_query {
    int fd;
    union endpoint sender;
    socklen_t sender_len;
    struct stream *stream;
    struct buf answer;
};

static void dns_query_free(void *owner)
{
    struct dns_query *query = owner;
    stream_close(query->stream);
    relay.stream_count--;
    buf_free(&query->answer);
    free(query);
}

static void on_dns_answer(void *owner, struct span bytes)
{
    struct dns_query *query = owner;
    buf_add_span(&query->answer, bytes);
    struct reader in = { buf_span(&query->answer) };
    struct span answer;
    uint16_t len;
    if (!read_bytes(&in, &len, sizeof(len)) || !read_span(&in, ntohs(len), &answer))
        return;
    sendto(query->fd, answer.data, answer.len, 0, &query->sender.any, query->sender_len);
    dns_query_free(query);
}

/* Whichever server it was meant for. */
static void on_dns_query(int fd, short events, void *data)
{
    static const struct stream_handler handler = { on_dns_answer, dns_query_free, NULL,
                                                   dns_query_free };
    union endpoint resolver = { .v4 = { AF_INET, htons(DNS_PORT), { htonl(RESOLVER_ADDRESS) } } };
    struct {
        uint16_t len;
        char bytes[MAX_DNS_BYTES];
    } packet;
    struct dns_query received = { fd, .sender_len = sizeof(received.sender) };
    ssize_t len = recvfrom(fd, packet.bytes, sizeof(packet.bytes), 0, &received.sender.any,
                           &received.sender_len);
    packet.len = htons((uint16_t)len);
    auto_free struct dns_query *query = len > 0 ? malloc(sizeof(*query)) : NULL;
    struct span framed = { (const char *)&packet, sizeof(packet.len) + (size_t)len };
    if (!query || !(received.stream = open_stream(&resolver, framed)))
        return;
    *query = received;
    stream_own(received.stream, &handler, take_pointer(&query));
}

struct listen_place {
    union endpoint address;
    bool is_for_containers;
};

static int open_socket(const struct listen_place *place, bool is_tcp)
{
    int family = place->address.any.sa_family;
    int type = (is_tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC;
    if (place->is_for_containers)
        return containers_open_socket(family, type);
    int fd = socket(family, type, 0);
    return fd < 0 ? -errno : fd;
}

static int open_listener(const struct listen_place *place, bool is_tcp, struct event **out)
{
    auto_close int fd = open_socket(place, is_tcp);
    if (fd < 0)
        return fd;
    /* Connections from before a reconnection may linger on the port. */
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ is_tcp }, sizeof(int));
    if (place->address.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 1 }, sizeof(int));
    if (bind(fd, &place->address.any, sizeof(place->address)) < 0 ||
        (is_tcp && listen(fd, SOMAXCONN) < 0))
        return -errno;
    *out = event_new(relay.loop, fd, EV_READ | EV_PERSIST, is_tcp ? on_connection : on_dns_query,
                     NULL);
    if (!*out)
        return -ENOMEM;
    take_fd(&fd);
    return 0;
}

static int start_listening(void)
{
    const struct listen_place places[] = {
        { { .v4 = { AF_INET, htons(RELAY_PORT), { htonl(INADDR_LOOPBACK) } } } },
        { { .v6 = { AF_INET6, htons(RELAY_PORT), .sin6_addr = IN6ADDR_LOOPBACK_INIT } } },
        { { .v4 = { AF_INET, htons(RELAY_PORT) } }, .is_for_containers = true },
        { { .v6 = { AF_INET6, htons(RELAY_PORT) } }, .is_for_containers = true },
    };
    for (size_t i = 0; i < ARRAY_LEN(relay.listeners); i++) {
        struct event **listener = &relay.listeners[i];
        int rc = *listener ? 0 : open_listener(&places[i / 2], i % 2, listener);
        if (rc < 0)
            return rc;
        if (event_add(*listener, NULL) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* If a program has taken the relay's port meanwhile, the guest has no network. */
static void on_connect(void)
{
    start_listening();
}

int relay_start(struct event_base *loop, struct error *err)
{
    int rc = containers_create_namespace(err);
    if (rc < 0)
        return rc;
    int fd = port_open(EGRESS_PORT_NAME, EGRESS_VSOCK_PORT, err);
    if (fd < 0)
        return fd;
    relay.loop = loop;
    relay.port =
        (struct port){ EGRESS_PORT_NAME, EGRESS_VSOCK_PORT, on_disconnect, on_connect, fd };
    rc = start_listening();
    if (rc < 0)
        return fail_errno(err, rc, "open the relay's port");
    return port_watch(loop, &relay.port, err);
}
