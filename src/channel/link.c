#include "channel/link.h"

#include <sys/uio.h>

enum {
    PORT_WRITE_BYTES = 32 * 1024,
    MAX_WRITE_PARTS = 64,
    READ_BYTES = 256 * 1024,
    /* Several times what a socket and a virtio queue can hold. */
    MAX_STALE_BYTES = 16 * 1024 * 1024,
    MAX_HANDSHAKE_READS_PER_TURN = 1024
};

struct channel_link {
    int fd;
    struct channel *channel;
    struct event *readable, *writable;
    void (*on_fault)(void *data, int code, const char *message);
    void *data;
    char input[READ_BYTES];
};

static void report_fault(struct channel_link *link, int code, const char *message)
{
    channel_set_waker(link->channel, NULL, NULL);
    event_del(link->readable);
    event_del(link->writable);
    link->on_fault(link->data, code, message);
}

static void on_readable(int fd, short events, void *data)
{
    struct channel_link *link = data;
    struct error err;
    /* A virtio port gives one page for each read, and all that follows costs as much for 64. */
    size_t len = 0;
    ssize_t count;
    while (len < sizeof(link->input) &&
           (count = read(link->fd, link->input + len, sizeof(link->input) - len)) > 0)
        len += (size_t)count;
    if (!len) {
        if (count == 0 || errno != EAGAIN)
            report_fault(link, -EPIPE, "the channel closed");
        return;
    }
    int rc = channel_receive(link->channel, (struct span){ link->input, len }, &err);
    if (rc < 0)
        report_fault(link, rc, err.message);
}

/* In parts that a virtio port takes whole, since a writev() ends at one that is cut short. */
static int write_output(struct evbuffer *output, int fd)
{
    struct evbuffer_iovec pieces[MAX_WRITE_PARTS];
    struct iovec parts[MAX_WRITE_PARTS];
    int piece_count =
        MIN(evbuffer_peek(output, -1, NULL, pieces, MAX_WRITE_PARTS), MAX_WRITE_PARTS);
    int count = 0;
    for (int i = 0; i < piece_count; i++) {
        for (size_t done = 0; done < pieces[i].iov_len && count < MAX_WRITE_PARTS; count++) {
            parts[count] =
                (struct iovec){ (char *)pieces[i].iov_base + done,
                                MIN(pieces[i].iov_len - done, (size_t)PORT_WRITE_BYTES) };
            done += parts[count].iov_len;
        }
    }

    ssize_t len = writev(fd, parts, count);
    return len < 0 ? -1 : evbuffer_drain(output, (size_t)len);
}

static void on_writable(int fd, short events, void *data)
{
    struct channel_link *link = data;
    struct evbuffer *output;
    struct error err;
    for (;;) {
        int rc = channel_output(link->channel, &output, &err);
        if (rc < 0) {
            report_fault(link, rc, err.message);
            return;
        }
        if (!evbuffer_get_length(output))
            return;
        if (write_output(output, link->fd) < 0)
            break;
    }
    if (errno != EAGAIN || event_add(link->writable, NULL) < 0)
        report_fault(link, -EPIPE, "the channel closed");
}

static void wake(void *data)
{
    struct channel_link *link = data;
    /* Not while the descriptor is full, when the loop will call anyway. */
    if (!event_pending(link->writable, EV_WRITE, NULL))
        event_active(link->writable, EV_WRITE, 0);
}

struct channel_link *link_new(struct event_base *loop, int fd, struct channel *channel,
                              void (*on_fault)(void *data, int code, const char *message),
                              void *data)
{
    struct channel_link *link = calloc(1, sizeof(*link));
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

void link_free(struct channel_link *link)
{
    if (!link)
        return;
    channel_set_waker(link->channel, NULL, NULL);
    event_clear(&link->readable);
    event_clear(&link->writable);
    free(link);
}

struct handshake {
    struct handshake_texts texts;
    size_t opened, matched, closed; /* How far each text has got. */
    size_t received_bytes;
    struct event *readable, *writable;
    void (*on_done)(void *data, int code);
    void *data;
};

static int send_text(struct handshake *handshake, int fd, const char *text, size_t *done)
{
    while (text[*done]) {
        ssize_t count = write(fd, text + *done, strlen(text + *done));
        if (count < 0 && errno == EAGAIN && event_add(handshake->writable, NULL) == 0)
            return -EAGAIN;
        if (count < 0)
            return -EPIPE;
        *done += (size_t)count;
    }
    return 0;
}

/* No read is longer than the rest of the text, so none takes a byte of the new connection. */
static int skip_to_text(struct handshake *handshake, int fd)
{
    const char *text = handshake->texts.awaited;
    for (int reads = 0; text[handshake->matched] && reads < MAX_HANDSHAKE_READS_PER_TURN; reads++) {
        char bytes[HANDSHAKE_TEXT_SIZE];
        ssize_t count = read(fd, bytes, strlen(text + handshake->matched));
        if (count < 0 && errno == EAGAIN)
            break;
        if (count <= 0)
            return -EPIPE;
        handshake->received_bytes += (size_t)count;
        if (handshake->received_bytes > MAX_STALE_BYTES)
            return -EPROTO;
        for (ssize_t i = 0; i < count; i++) {
            if (bytes[i] != text[handshake->matched])
                handshake->matched = 0;
            if (bytes[i] == text[handshake->matched])
                handshake->matched++;
        }
    }
    if (!text[handshake->matched])
        return 0;
    return event_add(handshake->readable, NULL) == 0 ? -EAGAIN : -EPIPE;
}

static void on_handshake_ready(int fd, short events, void *data)
{
    struct handshake *handshake = data;
    int rc = send_text(handshake, fd, handshake->texts.opening, &handshake->opened);
    if (rc == 0)
        rc = skip_to_text(handshake, fd);
    if (rc == 0)
        rc = send_text(handshake, fd, handshake->texts.closing, &handshake->closed);
    if (rc != -EAGAIN)
        handshake->on_done(handshake->data, rc);
}

struct handshake *handshake_new(struct event_base *loop, int fd,
                                const struct handshake_texts *texts,
                                void (*on_done)(void *data, int code), void *data)
{
    struct handshake *handshake = malloc(sizeof(*handshake));
    if (!handshake)
        return NULL;
    *handshake = (struct handshake){ .texts = *texts, .on_done = on_done, .data = data };
    handshake->readable = event_new(loop, fd, EV_READ, on_handshake_ready, handshake);
    handshake->writable = event_new(loop, fd, EV_WRITE, on_handshake_ready, handshake);
    if (!handshake->readable || !handshake->writable) {
        handshake_free(handshake);
        return NULL;
    }
    event_active(handshake->writable, EV_WRITE, 0);
    return handshake;
}

void handshake_free(struct handshake *handshake)
{
    if (!handshake)
        return;
    event_clear(&handshake->readable);
    event_clear(&handshake->writable);
    free(handshake);
}
