#include "guest/job.h"

#include "base/io.h"
#include "channel/message.h"
#include "guest/group.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

struct job_list jobs;

static void end_close(struct end *end)
{
    if (end->event)
        event_free(take_pointer(&end->event));
    close_fd(&end->fd);
}

static void end_watch(struct end *end, bool watching)
{
    if (end->event && watching)
        event_add(end->event, NULL);
    else if (end->event)
        event_del(end->event);
}

static bool end_open(struct end *end, struct event_base *loop, short events,
                     event_callback_fn callback, struct job *job)
{
    return end->fd < 0 ||
           (fcntl(end->fd, F_SETFL, O_NONBLOCK) == 0 &&
            (end->event = event_new(loop, end->fd, (short)(events | EV_PERSIST), callback, job)));
}

static void watch_outputs(struct job *job)
{
    for (size_t i = 0; i < ARRAY_LEN(job->outputs); i++)
        end_watch(&job->outputs[i], !job->stream || (job->started && !stream_is_full(job->stream)));
}

void job_reply(struct job *job, enum reply_type type, struct span body)
{
    if (job->stream)
        message_add(stream_output(job->stream), (uint8_t)type, body);
}

void reply_failure(struct stream *stream, const char *message)
{
    char body[MAX_REASON_BYTES + 2];
    snprintf(body, sizeof(body), "%c%.*s", FAILURE_OURS, MAX_REASON_BYTES, message);
    message_add(stream_output(stream), REPLY_FAILED, span_of(body));
}

/* What a command left running may hold its output open, and is not to die of a broken pipe. */
static void free_if_done(struct job *job)
{
    if (job->stream || job->pid || job->outputs[0].fd >= 0 || job->outputs[1].fd >= 0)
        return;
    LIST_REMOVE(job, link);
    bytes_free(&job->pending_input);
    lane_free(job->input_lane ?: job->output_lane);
    free(job);
}

void job_let_go(struct job *job)
{
    static const struct stream_handler ignore;
    if (job->stream)
        stream_own(take_pointer(&job->stream), &ignore, NULL);
    end_close(&job->status);
    end_close(&job->input);
    if (job->is_connection || !job->started)
        for (size_t i = 0; i < ARRAY_LEN(job->outputs); i++)
            end_close(&job->outputs[i]);
    watch_outputs(job);
    free_if_done(job);
}

void job_give_up(struct job *job, int code, const char *what)
{
    struct error err;
    error_format(&err, -code, "cannot %s", what);
    reply_failure(job->stream, err.message);
    job_let_go(job);
}

static void finish_connection_if_done(struct job *job)
{
    if (!job->is_connection || job->input.fd >= 0 || job->outputs[0].fd >= 0)
        return;
    job_reply(job, REPLY_DONE, span_of(""));
    job_let_go(job);
}

static ssize_t write_input(struct job *job, struct span bytes)
{
    return job->input_lane ? lane_write(job->input_lane, bytes)
                           : write(job->input.fd, bytes.data, bytes.len);
}

/* False if the other side has closed. */
static bool write_pending_input(struct job *job)
{
    struct evbuffer_iovec first;
    while (evbuffer_peek(job->pending_input, -1, NULL, &first, 1) > 0 && first.iov_len) {
        ssize_t count = write_input(job, (struct span){ first.iov_base, first.iov_len });
        if (count < 0)
            return errno == EAGAIN;
        evbuffer_drain(job->pending_input, (size_t)count);
    }
    return true;
}

void job_flush_input(struct job *job)
{
    struct evbuffer *pending = job->pending_input;
    if (job->is_connection && !job->started) {
        stream_pause(job->stream, true);
        return;
    }
    bool is_broken = job->input.fd < 0 || !write_pending_input(job);
    if (is_broken)
        evbuffer_drain(pending, evbuffer_get_length(pending));
    bool is_waiting = evbuffer_get_length(pending) > 0;
    end_watch(&job->input, is_waiting);
    /* Once nobody reads, the host need send no more. A connection's peer must get to its end. */
    stream_pause(job->stream, is_waiting || (is_broken && !job->is_connection));
    if (!is_broken && (is_waiting || !job->input_ended))
        return;
    if (job->input_lane && job->input.fd >= 0)
        lane_flush(job->input_lane);
    if (job->is_connection)
        shutdown(job->input.fd, SHUT_WR);
    else if (job->has_terminal)
        io_write(job->input.fd, span_of("\4"));
    end_close(&job->input);
    finish_connection_if_done(job);
}

static void on_input(void *owner, struct span bytes)
{
    struct job *job = owner;
    if (job->started && job->input.fd >= 0 && !evbuffer_get_length(job->pending_input)) {
        ssize_t count = write_input(job, bytes);
        bytes = span_skip(bytes, (size_t)MAX(count, 0));
    }
    if (!bytes.len)
        return;
    if (evbuffer_add(job->pending_input, bytes.data, bytes.len) == 0) {
        job_flush_input(job);
        return;
    }
    if (job->pid)
        group_kill(job->id);
    job_give_up(job, -ENOMEM, "hold the input");
}

static void on_input_end(void *owner)
{
    struct job *job = owner;
    job->input_ended = true;
    job_flush_input(job);
}

static void on_input_room(int fd, short events, void *job)
{
    job_flush_input(job);
}

static void on_stream_room(void *owner)
{
    struct job *job = owner;
    watch_outputs(job);
    /* No event comes for what is left in a lane's slot. */
    if (job->output_lane && job->started && job->outputs[0].event)
        event_active(job->outputs[0].event, EV_READ, 0);
}

static void on_stream_close(void *owner)
{
    struct job *job = owner;
    if (job->pid)
        group_kill(job->id);
    job_let_go(job);
}

static ssize_t read_output(struct job *job, size_t index)
{
    static char dropped[16384];
    int fd = job->outputs[index].fd;
    if (!job->stream)
        return read(fd, dropped, sizeof(dropped));
    struct evbuffer *output = stream_output(job->stream);
    if (index || !job->output_lane)
        return message_add_read(output, index ? REPLY_STDERR : REPLY_STDOUT, fd, MAX_OUTPUT_BYTES);
    struct span bytes;
    ssize_t count = lane_read(job->output_lane, MAX_OUTPUT_BYTES, &bytes);
    return count > 0 && !message_add(output, REPLY_STDOUT, bytes) ? 0 : count;
}

/* Returns how much it passed on. */
static size_t pass_output(struct job *job, size_t index)
{
    struct end *end = &job->outputs[index];
    if (end->fd < 0)
        return 0;
    ssize_t count = read_output(job, index);
    /* A terminal ends with EIO, and a connection can end with a reset. */
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != ENOMEM))
        end_close(end);
    return (size_t)MAX(count, 0);
}

/* All that there is, because each turn of its writer costs an emulated guest dearly. */
void job_drain_output(struct job *job, size_t index)
{
    size_t total = 0, count;
    while ((count = pass_output(job, index)) && (total += count) < MAX_PIPE_BYTES)
        ;
}

static void on_output(int fd, short events, void *data)
{
    struct job *job = data;
    job_drain_output(job, fd == job->outputs[1].fd);
    watch_outputs(job);
    if (job->is_connection && job->outputs[0].fd < 0) {
        job_reply(job, REPLY_STDOUT_END, span_of(""));
        finish_connection_if_done(job);
    } else {
        free_if_done(job);
    }
}

void job_confirm_start(struct job *job)
{
    end_close(&job->status);
    job->started = true;
    job_reply(job, REPLY_STARTED, span_of(""));
    watch_outputs(job);
}

struct job *job_new(struct stream *stream, struct span input)
{
    static const struct stream_handler handler = { on_input, on_input_end, on_stream_room,
                                                   on_stream_close };
    struct job *job = calloc(1, sizeof(*job));
    if (!job || !(job->pending_input = evbuffer_new()) ||
        evbuffer_add(job->pending_input, input.data, input.len) < 0) {
        if (job)
            bytes_free(&job->pending_input);
        free(job);
        reply_failure(stream, "the guest is out of memory");
        return NULL;
    }
    job->stream = stream;
    job->status.fd = job->input.fd = job->outputs[0].fd = job->outputs[1].fd = -1;
    LIST_INSERT_HEAD(&jobs, job, link);
    stream_own(stream, &handler, job);
    return job;
}

bool job_open_ends(struct job *job, struct event_base *loop, event_callback_fn on_status)
{
    return end_open(&job->status, loop, job->is_connection ? EV_WRITE : EV_READ, on_status, job) &&
           end_open(&job->input, loop, job->input_lane ? EV_READ : EV_WRITE, on_input_room, job) &&
           end_open(&job->outputs[0], loop, EV_READ, on_output, job) &&
           end_open(&job->outputs[1], loop, EV_READ, on_output, job) &&
           event_add(job->status.event, NULL) == 0;
}
