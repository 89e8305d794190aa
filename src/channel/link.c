#include "channel/link.h"

#include <errno.h>

enum {
    READ_BYTES = 256 * 1024
};

struct link {
    int fd;
    struct channel *channel;
    struct event *readable, *writable;
    void (*on_fault)(void *data, int code, const char *message);
    void *data;
    char input[READ_BYTES];
};

static void give_up(struct link *link, int code, const char *message)
{
    channel_set_waker(link->channel, NULL, NULL);
    event_del(link->readable);
    event_del(link->writable);
    link->on_fault(link->data, code, message);
}

static void on_readable(int fd, short events, void *data)
{
    struct link *link = data;
    struct error err;
    /* A virtio port gives one page for each read, and all that follows costs as much for 64. */
    size_t len = 0;
    ssize_t count;
    while (len < sizeof(link->input) &&
           (count = read(link->fd, link->input + len, sizeof(link->input) - len)) > 0)
        len += (size_t)count;
    if (!len && (count == 0 || errno != EAGAIN))
        give_up(link, -EPIPE, "the channel closed");
    else if (len && channel_receive(link->channel, (struct span){ link->input, len }, &err) < 0)
        give_up(link, -EPROTO, err.message);
}

static void on_writable(int fd, short events, void *data)
{
    struct link *link = data;
    struct evbuffer *output;
    struct error err;
    for (;;) {
        if (channel_output(link->channel, &output, &err) < 0) {
            give_up(link, -EPROTO, err.message);
            return;
        }
        if (!evbuffer_get_length(output))
            return;
        if (evbuffer_write(output, link->fd) < 0)
            break;
    }
    if (errno != EAGAIN || event_add(link->writable, NULL) < 0)
        give_up(link, -EPIPE, "the channel closed");
}

static void wake(void *data)
{
    struct link *link = data;
    /* Not while the descriptor is full, when the loop will call anyway. */
    if (!event_pending(link->writable, EV_WRITE, NULL))
        event_active(link->writable, EV_WRITE, 0);
}

struct link *link_new(struct event_base *loop, int fd, struct channel *channel,
                      void (*on_fault)(void *data, int code, const char *message), void *data)
{
    struct link *link = calloc(1, sizeof(*link));
    if (!link)
        return NULL;
    link->fd = fd;
    link->channel = channel;
    link->on_fault = on_fault;
    link->data = data;
    link->readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, link);
    link->writable = event_new(loop, fd, EV_WRITE, on_writable, link);
    if (!link->readable || !link->writable || event_add(link->readable, NULL) < 0) {
        link_free(link);
        return NULL;
    }
    channel_set_waker(channel, wake, link);
    return link;
}

void link_free(struct link *link)
{
    if (!link)
        return;
    channel_set_waker(link->channel, NULL, NULL);
    if (link->readable)
        event_free(link->readable);
    if (link->writable)
        event_free(link->writable);
    free(link);
}
