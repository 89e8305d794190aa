#include "sandbox/exec.h"

#include "base/time.h"
#include "sandbox/vmm/host.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

void exec_close(struct exec *exec)
{
    connection_close(&exec->connection);
}

int exec_ask_to_start(const struct machine *machine, const struct exec_spec *spec, struct exec *out,
                      struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u8(&body, spec->flags);
    buf_add_u64(&body, spec->timeout_ms);
    start_encode(&body, &spec->start);
    return connection_send(&out->connection, machine, ASK_START, &body, err);
}

/* False if the supervisor has gone. Then its answer says why. */
static bool send_input(int fd, struct span bytes)
{
    while (bytes.len) {
        struct span piece = { bytes.data, MIN(bytes.len, (size_t)MAX_INPUT_BYTES) };
        if (message_send(fd, ASK_INPUT, piece) < 0)
            return false;
        bytes = span_skip(bytes, piece.len);
    }
    return true;
}

static void end_input(int fd)
{
    message_send(fd, ASK_END, span_of(""));
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) > 0;
}

bool exec_has_event(const struct exec *exec)
{
    return is_readable(exec->connection.fd);
}

int exec_next(struct exec *exec, struct exec_event *out, struct error *err)
{
    /* No deadline: the supervisor keeps those, and its death closes the socket. */
    int rc = connection_receive(&exec->connection, NEVER, err);
    if (rc < 0)
        return rc;

    struct reader in = { exec->connection.answer.body };
    *out = (struct exec_event){ .type = EXEC_END, .bytes = span_of("") };
    switch (exec->connection.answer.type) {
    case ANSWER_STARTED:
        out->type = EXEC_STARTED;
        read_u32(&in, &exec->id);
        read_u64(&in, &exec->started_ms);
        break;
    case ANSWER_STDOUT:
        *out = (struct exec_event){ .type = EXEC_STDOUT, .bytes = in.rest };
        break;
    case ANSWER_STDERR:
        *out = (struct exec_event){ .type = EXEC_STDERR, .bytes = in.rest };
        break;
    case ANSWER_HELD:
        *out = (struct exec_event){ .type = EXEC_HELD, .bytes = in.rest };
        break;
    case ANSWER_CUT:
        out->type = EXEC_GAP;
        read_u64(&in, &out->missing_bytes);
        read_u64(&in, &out->missing_stderr_bytes);
        break;
    case ANSWER_EXIT:
        read_u8(&in, &exec->ending);
        read_u8(&in, &exec->value);
        break;
    case ANSWER_DONE:
        break;
    default:
        return fail(err, ERR_INTERNAL, "the sandbox's supervisor gave an answer out of turn");
    }
    out->id = exec->id;
    return 0;
}

int exec_start(const struct machine *machine, const struct exec_spec *spec, struct exec *out,
               struct error *err)
{
    int rc = exec_ask_to_start(machine, spec, out, err);
    if (rc == 0 && !(spec->flags & START_FED))
        end_input(out->connection.fd);
    for (struct exec_event event; rc == 0 && !out->id;)
        rc = exec_next(out, &event, err);
    return rc;
}

bool exec_went_unread(const struct exec *exec)
{
    const struct message *answer = &exec->connection.answer;
    bool is_refused = answer->type == ANSWER_FAILED && answer->body.len;
    return !exec->connection.version || (is_refused && answer->body.data[0] == FAILURE_UNREAD);
}

int exec_attach(const struct machine *machine, uint32_t id, enum attach_mode mode, struct exec *out,
                struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, id);
    buf_add_u8(&body, (uint8_t)mode);
    out->id = id;
    return connection_send(&out->connection, machine, ASK_ATTACH, &body, err);
}

/* Returns 1 at the end. `input_lock` may be NULL. */
static int handle_event(struct exec *exec, const struct exec_handler *handler,
                        pthread_mutex_t *input_lock, struct error *err)
{
    int rc = handler->wait ? handler->wait(handler->data, exec->connection.fd) : 0;
    if (rc < 0)
        return rc;

    struct exec_event event;
    rc = exec_next(exec, &event, err);
    if (rc < 0)
        return rc;
    if (event.type == EXEC_END || !handler->on_event)
        return event.type == EXEC_END;

    bool holds_input = event.type == EXEC_HELD && input_lock;
    if (holds_input)
        pthread_mutex_lock(input_lock);
    rc = handler->on_event(handler->data, &event, err);
    if (holds_input)
        pthread_mutex_unlock(input_lock);
    return rc;
}

static int handle_events(struct exec *exec, const struct exec_handler *handler,
                         pthread_mutex_t *input_lock, struct error *err)
{
    int rc = 0;
    while (rc == 0)
        rc = handle_event(exec, handler, input_lock, err);
    return MIN(rc, 0);
}

int exec_follow(struct exec *exec, const struct exec_handler *handler, struct error *err)
{
    return handle_events(exec, handler, NULL, err);
}

/* It sends the input on a thread, so that neither direction waits for the other. */
struct feeder {
    const struct exec_input *input;
    int socket_fd;
    int read_error;
    pthread_mutex_t input_lock;
};

/* Someone else may have had the input since it was ready. */
static ssize_t read_input(struct feeder *feeder, char *bytes)
{
    int fd = feeder->input->fd;
    pthread_mutex_lock(&feeder->input_lock);
    errno = EAGAIN;
    ssize_t count = is_readable(fd) ? read(fd, bytes, MAX_INPUT_BYTES) : -1;
    pthread_mutex_unlock(&feeder->input_lock);
    return count;
}

/* Returns whether it has sent all that there is. */
static bool send_file(struct feeder *feeder)
{
    auto_free char *bytes = malloc(MAX_INPUT_BYTES);
    for (;;) {
        struct pollfd fds[] = { { feeder->input->fd, POLLIN, 0 }, { feeder->socket_fd, 0, 0 } };
        if (poll(fds, ARRAY_LEN(fds), -1) < 0)
            continue;
        if (fds[1].revents)
            return false;

        ssize_t count = bytes ? read_input(feeder, bytes) : -1;
        if (count == 0)
            return true;
        if (count > 0 && !send_input(feeder->socket_fd, (struct span){ bytes, (size_t)count }))
            return false;
        if (count < 0 && errno != EAGAIN && errno != EINTR) {
            /* The command must not take part of its input for all of it. */
            feeder->read_error = errno;
            shutdown(feeder->socket_fd, SHUT_RDWR);
            return false;
        }
    }
}

static void *run_feeder(void *data)
{
    struct feeder *feeder = data;
    const struct exec_input *input = feeder->input;
    if (input->has_fd ? send_file(feeder) : send_input(feeder->socket_fd, input->bytes))
        end_input(feeder->socket_fd);
    return NULL;
}

static int follow_with_feeder(struct exec *exec, const struct exec_input *input,
                              const struct exec_handler *handler, struct error *err)
{
    struct feeder feeder = { input, exec->connection.fd, .input_lock = PTHREAD_MUTEX_INITIALIZER };
    pthread_t thread;
    int rc = pthread_create(&thread, NULL, run_feeder, &feeder);
    if (rc != 0)
        return fail_errno(err, -rc, "cannot start a thread");

    rc = handle_events(exec, handler, &feeder.input_lock, err);
    shutdown(exec->connection.fd, SHUT_RDWR);
    pthread_join(thread, NULL);
    if (rc < 0 && feeder.read_error)
        return fail_errno(err, -feeder.read_error, "cannot read the input");
    return rc;
}

/* Returns 1 if the command has ended before its input. */
static int send_pieces(struct exec *exec, const struct exec_input *input,
                       const struct exec_handler *handler, struct error *err)
{
    for (;;) {
        struct span bytes;
        int rc = input->read(handler->data, &bytes);
        if (rc < 0 || !bytes.len)
            return rc;

        send_input(exec->connection.fd, bytes);
        while (rc == 0 && is_readable(exec->connection.fd))
            rc = handle_event(exec, handler, NULL, err);
        if (rc != 0)
            return rc;
    }
}

int exec_run(const struct machine *machine, const struct exec_spec *spec,
             const struct exec_input *input, const struct exec_handler *handler, struct exec *out,
             struct error *err)
{
    int rc = exec_ask_to_start(machine, spec, out, err);
    if (rc < 0)
        return rc;
    if (input->has_fd || input->bytes.len)
        return follow_with_feeder(out, input, handler, err);

    if (input->read)
        rc = send_pieces(out, input, handler, err);
    if (rc != 0)
        return MIN(rc, 0);

    end_input(out->connection.fd);
    return exec_follow(out, handler, err);
}

int ending_exit_code(uint8_t ending, uint8_t value)
{
    if (ending == ENDING_TIMED_OUT)
        return FAILURE_TIMED_OUT;
    return ending == ENDING_EXITED ? value : 128 + value;
}

int exec_query_send(const struct machine *machine, const struct exec_query *query, struct exec *out,
                    struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, query->id);
    buf_add_u8(&body, query->waits);
    return connection_send(&out->connection, machine, ASK_DESCRIBE, &body, err);
}

int exec_query_receive(struct exec *exec, const struct exec_query *query, struct error *err)
{
    struct supervisor_connection *connection = &exec->connection;
    for (;;) {
        struct details command;
        int rc = connection_receive(connection, host_deadline_us(ANSWER_PATIENCE), err);
        if (rc < 0 || connection->answer.type != ANSWER_DETAILS)
            return rc;
        if (query->visit && details_decode(&(struct reader){ connection->answer.body }, &command))
            query->visit(query->data, &command);
    }
}

int exec_describe(const struct machine *machine, const struct exec_query *query, struct error *err)
{
    auto_exec struct exec exec = NO_EXEC;
    int rc = exec_query_send(machine, query, &exec, err);
    if (rc == 0 && query->wait)
        rc = query->wait(query->data, exec.connection.fd);
    if (rc < 0)
        return rc;
    return exec_query_receive(&exec, query, err);
}

int exec_signal(const struct machine *machine, uint32_t id, int signal_number, struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, id);
    buf_add_u8(&body, (uint8_t)signal_number);
    return connection_tell(machine, ASK_SIGNAL, &body, err);
}

void exec_kill_unawaited(const struct machine *machine, uint32_t id)
{
    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    auto_buf struct buf body = { 0 };
    struct error ignored;
    buf_add_u32(&body, id);
    buf_add_u8(&body, SIGKILL);
    connection_send(&connection, machine, ASK_SIGNAL, &body, &ignored);
}

int exec_resize(const struct machine *machine, uint32_t id, struct terminal_size size,
                struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, id);
    buf_add_u32(&body, size.rows);
    buf_add_u32(&body, size.columns);
    return connection_tell(machine, ASK_RESIZE, &body, err);
}

int exec_feed(const struct machine *machine, const struct feed *feed, uint64_t *fed_bytes,
              struct error *err)
{
    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, feed->id);
    buf_add_u64(&body, feed->offset);
    buf_add_u8(&body, feed->closes);
    buf_add_span(&body, feed->bytes);
    int rc = connection_ask(&connection, machine, ASK_FEED, &body, err);
    if (rc < 0)
        return rc == ERR_POLICY_REFUSED ? ERR_INVALID : rc;

    struct reader in = { connection.answer.body };
    uint8_t is_taken;
    if (!read_u8(&in, &is_taken) || !read_u64(&in, fed_bytes) || !is_taken)
        return fail(err, ERR_TRY_AGAIN, "the command is not reading its input");
    return 0;
}
