#include "channel/peer.h"

#include "channel/link.h"
#include "channel/message.h"

#include <sys/socket.h>

enum {
    READ_BYTES = 128 * 1024,
    FULL_BYTES = 256 * 1024
};

struct peer {
    int fd;
    const struct peer_handler *handler; /* NULL once its owner has let go. */
    void *owner;
    struct event *readable, *writable, *hung_up;
    struct evbuffer *output;
    bool input_ended, output_ended;
};

static size_t count;

size_t peer_count(void)
{
    return count;
}

/* Only ever from one of the peer's own events, so an owner's callback can do anything. */
static void peer_free(struct peer *peer)
{
    if (peer->handler)
        peer->handler->on_gone(peer->owner);
    event_clear(&peer->readable);
    event_clear(&peer->writable);
    event_clear(&peer->hung_up);
    bytes_free(&peer->output);
    close(peer->fd);
    free(peer);
    count--;
}

static void on_readable(int fd, short events, void *data)
{
    struct peer *peer = data;
    static char bytes[READ_BYTES];
    ssize_t len = read(fd, bytes, sizeof(bytes));
    if (len > 0) {
        peer->handler->on_input(peer->owner, (struct span){ bytes, (size_t)len });
    } else if (len == 0 && peer->handler->on_end) {
        peer->input_ended = true;
        event_del(peer->readable);
        peer->handler->on_end(peer->owner);
    } else if (len == 0 || errno != EAGAIN) {
        peer_free(peer);
    }
}

static void on_writable(int fd, short events, void *data)
{
    struct peer *peer = data;
    struct evbuffer *output = peer->output;
    if (evbuffer_get_length(output) && evbuffer_write(output, peer->fd) < 0 && errno != EAGAIN) {
        peer_free(peer);
        return;
    }
    if (evbuffer_get_length(output)) {
        event_add(peer->writable, NULL);
    } else if (!peer->handler) {
        peer_free(peer);
        return;
    } else if (peer->output_ended) {
        shutdown(peer->fd, SHUT_WR);
    }
    if (peer->handler && peer->handler->on_room && !peer_is_full(peer))
        peer->handler->on_room(peer->owner);
}

static void on_hung_up(int fd, short events, void *peer)
{
    peer_free(peer);
}

static void on_output_changed(struct evbuffer *output, const struct evbuffer_cb_info *change,
                              void *data)
{
    struct peer *peer = data;
    if (change->n_added && !event_pending(peer->writable, EV_WRITE, NULL))
        event_active(peer->writable, EV_WRITE, 0);
}

struct peer *peer_new(struct event_base *loop, int fd, const struct peer_handler *handler,
                      void *owner)
{
    struct peer *peer = calloc(1, sizeof(*peer));
    if (!peer) {
        close(fd);
        return NULL;
    }
    count++;
    peer->fd = fd;
    peer->readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, peer);
    peer->writable = event_new(loop, fd, EV_WRITE, on_writable, peer);
    peer->hung_up = event_new(loop, fd, EV_CLOSED, on_hung_up, peer);
    if (!peer->readable || !peer->writable || !peer->hung_up || !(peer->output = evbuffer_new()) ||
        !evbuffer_add_cb(peer->output, on_output_changed, peer) ||
        event_add(peer->readable, NULL) < 0) {
        peer_free(peer);
        return NULL;
    }
    peer_own(peer, handler, owner);
    return peer;
}

void peer_own(struct peer *peer, const struct peer_handler *handler, void *owner)
{
    peer->handler = handler;
    peer->owner = owner;
}

struct evbuffer *peer_output(struct peer *peer)
{
    return peer->output;
}

bool peer_is_full(const struct peer *peer)
{
    return evbuffer_get_length(peer->output) >= FULL_BYTES;
}

void peer_pause(struct peer *peer, bool paused)
{
    if (paused || peer->input_ended)
        event_del(peer->readable);
    else
        event_add(peer->readable, NULL);
    /* A client that dies behind input that nobody reads must still be noticed. */
    if (paused && peer->handler && !peer->handler->on_end)
        event_add(peer->hung_up, NULL);
    else
        event_del(peer->hung_up);
}

void peer_end(struct peer *peer, bool closes)
{
    peer->output_ended = true;
    if (closes) {
        peer->handler = NULL;
        peer_pause(peer, true);
    }
    event_active(peer->writable, EV_WRITE, 0);
}

void peer_abort(struct peer *peer)
{
    evbuffer_drain(peer->output, evbuffer_get_length(peer->output));
    setsockopt(peer->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    peer_end(peer, true);
}
