#include "guest/forwarder.h"

#include "base/io.h"
#include "channel/message.h"
#include "guest/cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

struct forwarder_list forwarders;

static void watched_close(struct watched_fd *watched)
{
    event_clear(&watched->event);
    close_fd(&watched->fd);
}

static void watched_enable(struct watched_fd *watched, bool watching)
{
    if (watched->event && watching)
        event_add(watched->event, NULL);
    else if (watched->event)
        event_del(watched->event);
}

static bool watched_open(struct watched_fd *watched, struct event_base *loop, short events,
                         event_callback_fn callback, struct forwarder *forwarder)
{
    return watched->fd < 0 ||
           (fcntl(watched->fd, F_SETFL, O_NONBLOCK) == 0 &&
            (watched->event =
                 event_new(loop, watched->fd, (short)(events | EV_PERSIST), callback, forwarder)));
}

static void watch_outputs(struct forwarder *forwarder)
{
    for (size_t i = 0; i < ARRAY_LEN(forwarder->outputs); i++)
        watched_enable(&forwarder->outputs[i],
                       !forwarder->stream ||
                           (forwarder->started && !stream_is_full(forwarder->stream)));
}

void forwarder_reply(struct forwarder *forwarder, enum reply_type type, struct span body)
{
    if (forwarder->stream)
        message_add(stream_output(forwarder->stream), (uint8_t)type, body);
}

void reply_failure(struct stream *stream, const char *message)
{
    char body[MAX_REASON_BYTES + 2];
    snprintf(body, sizeof(body), "%c%.*s", FAILURE_OURS, MAX_REASON_BYTES, message);
    message_add(stream_output(stream), REPLY_FAILED, span_of(body));
}

/* What a command left running may hold its output open, and is not to die of a broken pipe. */
static void free_if_done(struct forwarder *forwarder)
{
    if (forwarder->stream || forwarder->pid || forwarder->outputs[0].fd >= 0 ||
        forwarder->outputs[1].fd >= 0)
        return;
    LIST_REMOVE(forwarder, link);
    bytes_free(&forwarder->pending_input);
    shared_pipe_free(forwarder->input_pipe ?: forwarder->output_pipe);
    free(forwarder);
}

void forwarder_release(struct forwarder *forwarder)
{
    static const struct stream_handler ignore;
    if (forwarder->stream)
        stream_own(take_pointer(&forwarder->stream), &ignore, NULL);
    watched_close(&forwarder->status);
    watched_close(&forwarder->input);
    if (forwarder->is_connection || !forwarder->started)
        for (size_t i = 0; i < ARRAY_LEN(forwarder->outputs); i++)
            watched_close(&forwarder->outputs[i]);
    watch_outputs(forwarder);
    free_if_done(forwarder);
}

void forwarder_fail(struct forwarder *forwarder, int code, const char *what)
{
    struct error err;
    error_format(&err, -code, "cannot %s", what);
    reply_failure(forwarder->stream, err.message);
    forwarder_release(forwarder);
}

static void finish_connection_if_done(struct forwarder *forwarder)
{
    if (!forwarder->is_connection || forwarder->input.fd >= 0 || forwarder->outputs[0].fd >= 0)
        return;
    forwarder_reply(forwarder, REPLY_DONE, span_of(""));
    forwarder_release(forwarder);
}

static ssize_t write_input(struct forwarder *forwarder, struct span bytes)
{
    return forwarder->input_pipe ? shared_pipe_write(forwarder->input_pipe, bytes)
                                 : write(forwarder->input.fd, bytes.data, bytes.len);
}

/* False if the other side has closed. */
static bool write_pending_input(struct forwarder *forwarder)
{
    struct evbuffer_iovec first;
    while (evbuffer_peek(forwarder->pending_input, -1, NULL, &first, 1) > 0 && first.iov_len) {
        ssize_t count = write_input(forwarder, (struct span){ first.iov_base, first.iov_len });
        if (count < 0)
            return errno == EAGAIN;
        evbuffer_drain(forwarder->pending_input, (size_t)count);
    }
    return true;
}

void forwarder_flush_input(struct forwarder *forwarder)
{
    struct evbuffer *pending = forwarder->pending_input;
    if (forwarder->is_connection && !forwarder->started) {
        stream_pause(forwarder->stream, true);
        return;
    }
    bool is_broken = forwarder->input.fd < 0 || !write_pending_input(forwarder);
    if (is_broken)
        evbuffer_drain(pending, evbuffer_get_length(pending));
    bool is_waiting = evbuffer_get_length(pending) > 0;
    watched_enable(&forwarder->input, is_waiting);
    /* Once nobody reads, the host need send no more. A connection's peer must get to its end. */
    stream_pause(forwarder->stream, is_waiting || (is_broken && !forwarder->is_connection));
    if (!is_broken && (is_waiting || !forwarder->input_ended))
        return;
    if (forwarder->input_pipe && forwarder->input.fd >= 0)
        shared_pipe_flush(forwarder->input_pipe);
    if (forwarder->is_connection)
        shutdown(forwarder->input.fd, SHUT_WR);
    else if (forwarder->has_terminal)
        io_write(forwarder->input.fd, span_of("\4"));
    watched_close(&forwarder->input);
    finish_connection_if_done(forwarder);
}

static void on_input(void *owner, struct span bytes)
{
    struct forwarder *forwarder = owner;
    if (forwarder->started && forwarder->input.fd >= 0 &&
        !evbuffer_get_length(forwarder->pending_input)) {
        ssize_t count = write_input(forwarder, bytes);
        bytes = span_skip(bytes, (size_t)MAX(count, 0));
    }
    if (!bytes.len)
        return;
    if (evbuffer_add(forwarder->pending_input, bytes.data, bytes.len) == 0) {
        forwarder_flush_input(forwarder);
        return;
    }
    if (forwarder->pid)
        cgroup_kill(forwarder->id);
    forwarder_fail(forwarder, -ENOMEM, "hold the input");
}

static void on_input_end(void *owner)
{
    struct forwarder *forwarder = owner;
    forwarder->input_ended = true;
    forwarder_flush_input(forwarder);
}

static void on_input_room(int fd, short events, void *forwarder)
{
    forwarder_flush_input(forwarder);
}

static void on_stream_room(void *owner)
{
    struct forwarder *forwarder = owner;
    watch_outputs(forwarder);
    /* No event comes for what is left in a shared pipe's slot. */
    if (forwarder->output_pipe && forwarder->started && forwarder->outputs[0].event)
        event_active(forwarder->outputs[0].event, EV_READ, 0);
}

static void on_stream_close(void *owner)
{
    struct forwarder *forwarder = owner;
    if (forwarder->pid)
        cgroup_kill(forwarder->id);
    forwarder_release(forwarder);
}

/*
 * A copy is slow in an emulated guest, so most bytes are sent from where they are. The channel
 * keeps the last window of what it has sent, so those that no window is sure to follow are copied,
 * or their slot would never be free.
 */
static bool add_shared_output(struct shared_pipe *pipe, struct evbuffer *output, struct span bytes)
{
    void *loan = shared_pipe_borrow(pipe, STREAM_WINDOW_BYTES);
    if (!loan)
        return message_add(output, REPLY_STDOUT, bytes);
    if (message_add_reference(output, REPLY_STDOUT, bytes, shared_pipe_return, loan))
        return true;
    shared_pipe_return(bytes.data, bytes.len, loan);
    return false;
}

static ssize_t read_output(struct forwarder *forwarder, size_t index)
{
    static char dropped[16384];
    int fd = forwarder->outputs[index].fd;
    if (!forwarder->stream)
        return read(fd, dropped, sizeof(dropped));
    struct evbuffer *output = stream_output(forwarder->stream);
    if (index || !forwarder->output_pipe)
        return message_add_read(output, index ? REPLY_STDERR : REPLY_STDOUT, fd, MAX_OUTPUT_BYTES);
    struct span bytes;
    ssize_t count = shared_pipe_read(forwarder->output_pipe, MAX_OUTPUT_BYTES, &bytes);
    return count > 0 && !add_shared_output(forwarder->output_pipe, output, bytes) ? 0 : count;
}

/* Returns how much it passed on. */
static size_t pass_output(struct forwarder *forwarder, size_t index)
{
    struct watched_fd *watched = &forwarder->outputs[index];
    if (watched->fd < 0)
        return 0;
    ssize_t count = read_output(forwarder, index);
    /* A terminal ends with EIO, and a connection can end with a reset. */
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != ENOMEM))
        watched_close(watched);
    return (size_t)MAX(count, 0);
}

/* All that there is, because each turn of its writer costs an emulated guest dearly. */
void forwarder_drain_output(struct forwarder *forwarder, size_t index)
{
    size_t total = 0, count;
    while ((count = pass_output(forwarder, index)) && (total += count) < MAX_PIPE_BYTES)
        ;
}

static void on_output(int fd, short events, void *data)
{
    struct forwarder *forwarder = data;
    forwarder_drain_output(forwarder, fd == forwarder->outputs[1].fd);
    watch_outputs(forwarder);
    if (forwarder->is_connection && forwarder->outputs[0].fd < 0) {
        forwarder_reply(forwarder, REPLY_STDOUT_END, span_of(""));
        finish_connection_if_done(forwarder);
    } else {
        free_if_done(forwarder);
    }
}

void forwarder_confirm_start(struct forwarder *forwarder)
{
    watched_close(&forwarder->status);
    forwarder->started = true;
    forwarder_reply(forwarder, REPLY_STARTED, span_of(""));
    watch_outputs(forwarder);
}

struct forwarder *forwarder_new(struct stream *stream, struct span input)
{
    static const struct stream_handler handler = { on_input, on_input_end, on_stream_room,
                                                   on_stream_close };
    struct forwarder *forwarder = calloc(1, sizeof(*forwarder));
    auto_bytes struct evbuffer *pending = evbuffer_new();
    if (!forwarder || !pending || evbuffer_add(pending, input.data, input.len) < 0) {
        free(forwarder);
        reply_failure(stream, "the guest is out of memory");
        return NULL;
    }
    forwarder->stream = stream;
    forwarder->pending_input = take_pointer(&pending);
    forwarder->status.fd = forwarder->input.fd = forwarder->outputs[0].fd =
        forwarder->outputs[1].fd = -1;
    LIST_INSERT_HEAD(&forwarders, forwarder, link);
    stream_own(stream, &handler, forwarder);
    return forwarder;
}

bool forwarder_watch_fds(struct forwarder *forwarder, struct event_base *loop,
                         event_callback_fn on_status)
{
    return watched_open(&forwarder->status, loop, forwarder->is_connection ? EV_WRITE : EV_READ,
                        on_status, forwarder) &&
           watched_open(&forwarder->input, loop, forwarder->input_pipe ? EV_READ : EV_WRITE,
                        on_input_room, forwarder) &&
           watched_open(&forwarder->outputs[0], loop, EV_READ, on_output, forwarder) &&
           watched_open(&forwarder->outputs[1], loop, EV_READ, on_output, forwarder) &&
           event_add(forwarder->status.event, NULL) == 0;
}
