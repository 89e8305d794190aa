#include "guest/job.h"

#include "base/io.h"
#include "channel/message.h"
#include "guest/group.h"
#include "guest/task.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <sys/queue.h>
#include <sys/wait.h>

enum {
    /* The most that a pipe can hold, unless root has raised the limit. */
    MAX_PIPE_BYTES = 1024 * 1024
};

/* A descriptor, and the event that waits on it. */
struct end {
    int fd;
    struct event *event;
};

struct job {
    LIST_ENTRY(job) link;
    uint32_t id;
    pid_t pid;             /* Zero for a connection, and once the command has ended. */
    struct stream *stream; /* NULL after the last reply, when any further output is dropped. */
    struct end status, input, outputs[2];
    struct evbuffer *pending_input;
    struct lane *input_lane, *output_lane; /* A copy has one, behind that end. */
    bool is_connection, has_terminal, started, input_ended, was_killed;
};

static LIST_HEAD(, job) jobs;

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
            (end->event = event_new(loop, end->fd, events | EV_PERSIST, callback, job)));
}

static void watch_outputs(struct job *job)
{
    for (size_t i = 0; i < ARRAY_LEN(job->outputs); i++)
        end_watch(&job->outputs[i], !job->stream || (job->started && !stream_is_full(job->stream)));
}

static void reply(struct job *job, enum reply_type type, struct span body)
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

static void let_go(struct job *job)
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

static void give_up(struct job *job, int code, const char *what)
{
    struct error err;
    error_format(&err, -code, "cannot %s", what);
    reply_failure(job->stream, err.message);
    let_go(job);
}

static void finish_connection_if_done(struct job *job)
{
    if (!job->is_connection || job->input.fd >= 0 || job->outputs[0].fd >= 0)
        return;
    reply(job, REPLY_DONE, span_of(""));
    let_go(job);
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

static void flush_input(struct job *job)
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
        flush_input(job);
        return;
    }
    job_signal(job->id, SIGKILL);
    give_up(job, -ENOMEM, "hold the input");
}

static void on_input_end(void *owner)
{
    struct job *job = owner;
    job->input_ended = true;
    flush_input(job);
}

static void on_input_room(int fd, short events, void *job)
{
    flush_input(job);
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
    let_go(job);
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
static void drain_output(struct job *job, size_t index)
{
    size_t total = 0, count;
    while ((count = pass_output(job, index)) && (total += count) < MAX_PIPE_BYTES)
        ;
}

static void on_output(int fd, short events, void *data)
{
    struct job *job = data;
    drain_output(job, fd == job->outputs[1].fd);
    watch_outputs(job);
    if (job->is_connection && job->outputs[0].fd < 0) {
        reply(job, REPLY_STDOUT_END, span_of(""));
        finish_connection_if_done(job);
    } else {
        free_if_done(job);
    }
}

static void confirm_start(struct job *job)
{
    end_close(&job->status);
    job->started = true;
    reply(job, REPLY_STARTED, span_of(""));
    watch_outputs(job);
}

static void on_status(int fd, short events, void *data)
{
    struct job *job = data;
    char failure[MAX_REASON_BYTES + 1];
    ssize_t count = read(job->status.fd, failure, sizeof(failure));
    if (count <= 0) {
        confirm_start(job);
        return;
    }
    reply(job, REPLY_FAILED, (struct span){ failure, (size_t)count });
    let_go(job);
}

static void on_connected(int fd, short events, void *data)
{
    struct job *job = data;
    int code = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
    if (code) {
        give_up(job, -code, "connect");
        return;
    }
    confirm_start(job);
    flush_input(job);
}

static struct job *job_new(struct stream *stream, struct span input)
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

static bool open_ends(struct job *job, struct event_base *loop)
{
    return end_open(&job->status, loop, job->is_connection ? EV_WRITE : EV_READ,
                    job->is_connection ? on_connected : on_status, job) &&
           end_open(&job->input, loop, job->input_lane ? EV_READ : EV_WRITE, on_input_room, job) &&
           end_open(&job->outputs[0], loop, EV_READ, on_output, job) &&
           end_open(&job->outputs[1], loop, EV_READ, on_output, job) &&
           event_add(job->status.event, NULL) == 0;
}

static bool open_pipe(int *reading, int *writing)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return false;
    *reading = fds[0];
    *writing = fds[1];
    return true;
}

static bool duplicate(int fd, int *copy)
{
    return (*copy = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0;
}

static bool open_terminal(struct job *job, int streams[3])
{
    return (job->input.fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC)) >= 0 &&
           unlockpt(job->input.fd) == 0 && duplicate(job->input.fd, &job->outputs[0].fd) &&
           (streams[0] = ioctl(job->input.fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) >= 0 &&
           duplicate(streams[0], &streams[1]) && duplicate(streams[0], &streams[2]);
}

static bool open_lane(struct lane **lane, int *ours, int *theirs)
{
    int fds[2];
    if (!(*lane = lane_new()) || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
        return false;
    lane_use_socket(*lane, *ours = fds[0]);
    *theirs = fds[1];
    return true;
}

static bool open_pipes(struct job *job, int streams[3], enum task task)
{
    if (!(task == TASK_RECEIVE_TREE ? open_lane(&job->input_lane, &job->input.fd, &streams[0])
                                    : open_pipe(&streams[0], &job->input.fd)))
        return false;
    if (task == TASK_UNPACK_ROOT)
        fcntl(streams[0], F_SETPIPE_SZ, MAX_PIPE_BYTES);
    return (task == TASK_SEND_TREE ? open_lane(&job->output_lane, &job->outputs[0].fd, &streams[1])
                                   : open_pipe(&job->outputs[0].fd, &streams[1])) &&
           open_pipe(&job->outputs[1].fd, &streams[2]);
}

static int spawn(struct job *job, struct event_base *loop, const struct start *start)
{
    int streams[3] = { -1, -1, -1 };
    auto_close int status_fd = -1;
    bool is_open =
        (job->has_terminal ? open_terminal(job, streams) : open_pipes(job, streams, start->task)) &&
        open_pipe(&job->status.fd, &status_fd) && open_ends(job, loop);
    if (is_open)
        job_resize(job->id, start->terminal);
    pid_t pid = is_open ? group_fork(job->id) : -errno;
    if (pid == 0)
        task_run(start, streams, job->input_lane ?: job->output_lane, status_fd);
    for (size_t i = 0; i < ARRAY_LEN(streams); i++)
        close_fd(&streams[i]);
    job->pid = MAX(pid, 0);
    return MIN(pid, 0);
}

void job_start(struct event_base *loop, struct stream *stream, uint32_t id,
               const struct start *start, struct span input)
{
    struct job *job = job_new(stream, input);
    if (!job)
        return;
    job->id = id;
    job->has_terminal = start->terminal.rows > 0;
    int rc = spawn(job, loop, start);
    if (rc < 0)
        give_up(job, rc, "start a process");
    else
        flush_input(job);
}

/* Returns a socket that is connected or on its way, or a negative errno. */
static int dial(const void *address, socklen_t len)
{
    const struct sockaddr *target = address;
    auto_close int fd = socket(target->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    /* On loopback a refusal has arrived by the time the first call returns, and the second gets it.
     */
    for (int attempt = 0; attempt < 2; attempt++)
        if (connect(fd, target, len) < 0 && errno != EINPROGRESS && errno != EALREADY &&
            errno != EISCONN)
            return -errno;
    return take_fd(&fd);
}

void job_connect(struct event_base *loop, struct stream *stream, uint16_t port, struct span input)
{
    struct job *job = job_new(stream, input);
    if (!job)
        return;
    job->is_connection = true;
    struct sockaddr_in v4 = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
    struct sockaddr_in6 v6 = { AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    int fd = dial(&v4, sizeof(v4));
    if (fd < 0)
        fd = dial(&v6, sizeof(v6));
    job->status.fd = fd;
    if (fd < 0 || !duplicate(fd, &job->input.fd) || !duplicate(fd, &job->outputs[0].fd) ||
        !open_ends(job, loop))
        give_up(job, fd < 0 ? fd : -errno, "connect");
}

static struct job *find_job(uint32_t id)
{
    struct job *job;
    LIST_FOREACH(job, &jobs, link)
        if (!job->is_connection && job->id == id)
            return job;
    return NULL;
}

void job_signal(uint32_t id, int signal_number)
{
    struct job *job = find_job(id);
    if (job && signal_number == SIGKILL)
        job->was_killed = true;
    if (signal_number == SIGKILL)
        group_kill(id);
    /* To its process group, as a terminal does, unless it is too young to have one. */
    if (job && job->pid && kill(-job->pid, signal_number) < 0)
        kill(job->pid, signal_number);
}

void job_resize(uint32_t id, struct terminal_size size)
{
    const struct job *job = find_job(id);
    struct winsize window = { .ws_row = (uint16_t)size.rows, .ws_col = (uint16_t)size.columns };
    if (job && job->has_terminal)
        ioctl(job->outputs[0].fd, TIOCSWINSZ, &window);
}

/* Whether the kernel has killed anything for memory since the last time that this was asked. */
static bool has_run_out_of_memory(void)
{
    static uint64_t seen;
    uint64_t before = seen;
    seen = io_read_counter(AT_FDCWD, "/proc/vmstat", "\noom_kill ");
    return seen > before;
}

static void finish_command(struct job *job, int status)
{
    /* The job outlives this call to it, because it still has its pid. */
    if (job->status.fd >= 0)
        on_status(-1, 0, job);
    job->pid = 0;
    /* All that it wrote is in the pipes by now. What it left running could write for ever. */
    for (size_t i = 0; job->stream && i < ARRAY_LEN(job->outputs); i++)
        drain_output(job, i);

    char body[] = { ENDING_EXITED, (char)WEXITSTATUS(status) };
    if (WIFSIGNALED(status)) {
        bool is_oom = WTERMSIG(status) == SIGKILL && has_run_out_of_memory() && !job->was_killed;
        body[0] = is_oom ? ENDING_OUT_OF_MEMORY : ENDING_SIGNALLED;
        body[1] = (char)WTERMSIG(status);
    }
    reply(job, REPLY_EXIT, (struct span){ body, sizeof(body) });
    let_go(job);
}

void jobs_reap(void)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct job *job;
        LIST_FOREACH(job, &jobs, link)
            if (job->pid == pid)
                break;
        if (job)
            finish_command(job, status);
    }
}
