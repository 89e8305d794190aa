/* A guest's port on the host's loopback. Each connection is a stream, so no packet is passed on. */
#include "channel/message.h"
#include "sandbox/supervisor/client.h"
#include "sandbox/supervisor/clocks.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

enum {
    MAX_CONNECTIONS = 128
};

struct published_port {
    struct event *listener; /* NULL for a free slot. */
    uint32_t host_port, guest_port;
};

struct port_connection {
    LIST_ENTRY(port_connection) link;
    struct peer *peer;
    struct agent_call *call;
    uint32_t guest_port;
    bool is_by_request; /* It came by ASK_CONNECT, and so is told when it is open. */
};

static struct published_port ports[MAX_PUBLISHED_PORTS];
static size_t connection_count;
static bool are_deferred;
static LIST_HEAD(, port_connection) connections;

/* Past the limit, new connections wait in the kernel's queue. */
static void regulate_listeners(void)
{
    for (size_t i = 0; i < MAX_PUBLISHED_PORTS; i++)
        if (ports[i].listener && connection_count < MAX_CONNECTIONS && !are_deferred)
            event_add(ports[i].listener, NULL);
        else if (ports[i].listener)
            event_del(ports[i].listener);
}

static void connection_free(void *owner)
{
    struct port_connection *connection = owner;
    call_close(connection->call);
    LIST_REMOVE(connection, link);
    free(connection);
    connection_count--;
    regulate_listeners();
    clocks_end_activity(ACTIVITY_CLIENT);
}

static void connection_abort(struct port_connection *connection)
{
    peer_abort(connection->peer);
    connection_free(connection);
}

static void regulate(void *owner)
{
    struct port_connection *connection = owner;
    /* After the guest's end, it still counts until its peer has taken the last byte. */
    if (!connection->call) {
        if (!evbuffer_get_length(peer_output(connection->peer))) {
            peer_end(connection->peer, true);
            connection_free(connection);
        }
        return;
    }
    struct stream *stream = call_stream(connection->call);
    stream_pause(stream, peer_is_full(connection->peer));
    peer_pause(connection->peer, stream_is_full(stream));
}

static void on_reply(void *owner, const struct reply *reply)
{
    struct port_connection *connection = owner;
    if (reply->type == REPLY_STDOUT)
        supervisor.port_bytes[1] += reply->bytes.len;
    if (reply->type == REPLY_STARTED && connection->is_by_request) {
        if (!message_add(peer_output(connection->peer), ANSWER_DONE, span_of("")))
            connection_abort(connection);
    } else if (reply->type == REPLY_DONE) {
        connection->call = NULL;
        regulate(connection);
    } else if (reply->type == REPLY_STDOUT_END) {
        peer_end(connection->peer, false);
    } else if (reply->type == REPLY_FAILED ||
               evbuffer_add(peer_output(connection->peer), reply->bytes.data, reply->bytes.len) <
                   0) {
        connection_abort(connection);
    } else {
        regulate(connection);
    }
}

static void on_input(void *owner, struct span bytes)
{
    struct port_connection *connection = owner;
    supervisor.port_bytes[0] += bytes.len;
    if (connection->call &&
        evbuffer_add(stream_output(call_stream(connection->call)), bytes.data, bytes.len) < 0)
        connection_abort(connection);
    else
        regulate(connection);
}

static void on_input_end(void *owner)
{
    const struct port_connection *connection = owner;
    if (connection->call)
        stream_end(call_stream(connection->call));
}

static const struct peer_handler handler = { on_input, on_input_end, regulate, connection_free };

static void connection_open(struct port_connection *connection, uint32_t guest_port)
{
    LIST_INSERT_HEAD(&connections, connection, link);
    connection_count++;
    regulate_listeners();
    clocks_begin_activity(ACTIVITY_CLIENT);
    uint32_t body = htole32(connection->guest_port = guest_port);
    connection->call = call_open(supervisor.channel, REQUEST_CONNECT,
                                 (struct span){ (const char *)&body, sizeof(body) }, on_reply,
                                 regulate, connection);
    if (!connection->call)
        connection_abort(connection);
}

static void on_accept(int listen_fd, short events, void *data)
{
    const struct published_port *port = data;
    struct port_connection *connection = calloc(1, sizeof(*connection));
    int fd = connection ? accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (fd < 0 || !(connection->peer = peer_new(supervisor.loop, fd, &handler, connection)))
        free(connection);
    else
        connection_open(connection, port->guest_port);
}

bool ports_connect(struct supervisor_client *client, struct reader *in)
{
    uint32_t guest_port;
    if (!read_u32(in, &guest_port))
        return false;
    struct port_connection *connection =
        connection_count < MAX_CONNECTIONS ? malloc(sizeof(*connection)) : NULL;
    if (!connection)
        return client_fail(client, FAILURE_BUSY,
                           "the sandbox has too many connections to its ports");
    *connection = (struct port_connection){ .peer = client_release(client), .is_by_request = true };
    peer_own(connection->peer, &handler, connection);
    connection_open(connection, guest_port);
    return true;
}

void ports_defer(bool is_deferred)
{
    are_deferred = is_deferred;
    regulate_listeners();
}

void ports_list(struct port_list *out)
{
    out->count = 0;
    for (const struct published_port *port = ports; port < ports + MAX_PUBLISHED_PORTS; port++)
        if (port->listener)
            out->ports[out->count++] = (struct listed_port){ port->host_port, port->guest_port,
                                                             event_get_fd(port->listener) };
}

int ports_adopt(const struct listed_port *listed, struct error *err)
{
    auto_close int fd = listed->fd;
    if (fd < 0)
        return fail_errno(err, fd, "cannot listen on 127.0.0.1:%u", listed->host_port);

    struct published_port *port = ports;
    while (port < ports + MAX_PUBLISHED_PORTS && port->listener)
        port++;
    if (port == ports + MAX_PUBLISHED_PORTS)
        return fail(err, ERR_OVER_QUOTA, "the sandbox has %d published ports, which is the limit",
                    MAX_PUBLISHED_PORTS);

    port->listener = event_new(supervisor.loop, fd, EV_READ | EV_PERSIST, on_accept, port);
    if (!port->listener)
        return fail_memory(err);

    take_fd(&fd);
    port->host_port = listed->host_port;
    port->guest_port = listed->guest_port;
    regulate_listeners();
    return 0;
}

/* As it is after a wake. */
static bool is_published(const struct listed_port *wanted)
{
    for (const struct published_port *port = ports; port < ports + MAX_PUBLISHED_PORTS; port++)
        if (port->listener && port->host_port == wanted->host_port &&
            port->guest_port == wanted->guest_port)
            return true;
    return false;
}

bool ports_publish(struct supervisor_client *client, struct reader *in)
{
    struct listed_port wanted;
    if (!read_u32(in, &wanted.host_port) || !read_u32(in, &wanted.guest_port))
        return false;

    struct error err;
    if (!is_published(&wanted)) {
        wanted.fd = port_listen(&wanted.host_port);
        if (ports_adopt(&wanted, &err) < 0)
            return client_fail(client, FAILURE_OURS, "%s", err.message);
    }
    uint32_t body = htole32(wanted.host_port);
    client_finish(client, ANSWER_DONE, (struct span){ (const char *)&body, sizeof(body) });
    return true;
}

void ports_close(uint32_t guest_port)
{
    for (struct published_port *port = ports; port < ports + MAX_PUBLISHED_PORTS; port++) {
        if (!guest_port || port->guest_port == guest_port)
            event_close(&port->listener);
    }
    for (struct port_connection *each = LIST_FIRST(&connections), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (!guest_port || each->guest_port == guest_port)
            connection_abort(each);
    }
}

bool ports_unpublish(struct supervisor_client *client, struct reader *in)
{
    uint32_t guest_port;
    if (!read_u32(in, &guest_port))
        return false;
    ports_close(guest_port);
    client_done(client);
    return true;
}
