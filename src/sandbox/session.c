#include "sandbox/session.h"

#include "base/io.h"
#include "base/text.h"
#include "base/time.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

enum {
    MAX_TASK_TEXT_BYTES = 4096
};

struct feeder {
    int input_fd, socket_fd;
    int read_error;
    pthread_mutex_t turn; /* To read the input. */
};

/* Someone else may have had the input since it was ready. */
static ssize_t read_in_turn(struct feeder *feeder, char *bytes)
{
    pthread_mutex_lock(&feeder->turn);
    errno = EAGAIN;
    ssize_t count = poll(&(struct pollfd){ feeder->input_fd, POLLIN, 0 }, 1, 0) > 0
                        ? read(feeder->input_fd, bytes, MAX_INPUT_BYTES)
                        : -1;
    pthread_mutex_unlock(&feeder->turn);
    return count;
}

/* A thread, so that neither direction waits for the other, whatever kind of file the input is. */
static void *feed(void *data)
{
    struct feeder *feeder = data;
    auto_free char *bytes = malloc(MAX_INPUT_BYTES);
    for (ssize_t count = -1; count;) {
        struct pollfd fds[] = { { feeder->input_fd, POLLIN, 0 }, { feeder->socket_fd, 0, 0 } };
        if (poll(fds, ARRAY_LEN(fds), -1) < 0)
            continue;
        if (fds[1].revents)
            break;
        count = bytes ? read_in_turn(feeder, bytes) : -1;
        if (count < 0 && errno != EAGAIN && errno != EINTR) {
            /* The command must not take part of its input for all of it. */
            feeder->read_error = errno;
            shutdown(feeder->socket_fd, SHUT_RDWR);
            break;
        }
        if (count >= 0 && message_send(feeder->socket_fd, count ? ASK_INPUT : ASK_END,
                                       (struct span){ bytes, (size_t)count }) < 0)
            break;
    }
    return NULL;
}

static int follow(struct exchange *exchange, struct session *session, struct feeder *feeder,
                  struct error *err)
{
    /* No deadline: the supervisor keeps those, and its death closes the socket. */
    int rc;
    while ((rc = (session->await ? session->await(session, exchange->fd) : 0)
                     ?: exchange_next(exchange, NEVER, err)) == 0) {
        struct reader in = { exchange->answer.body };
        enum answer type = exchange->answer.type;
        if (type == ANSWER_EXIT && read_u8(&in, &session->ending) && read_u8(&in, &session->value))
            break;
        if (type == ANSWER_DONE)
            break;
        if (type == ANSWER_STARTED && read_u32(&in, &session->id) && session->on_start)
            session->on_start(session);
        if (type == ANSWER_HELD && session->on_held) {
            pthread_mutex_lock(&feeder->turn);
            session->on_held(session, in.rest.data);
            pthread_mutex_unlock(&feeder->turn);
        }
        bool is_output = type == ANSWER_STDOUT || type == ANSWER_STDERR || type == ANSWER_CUT;
        if (is_output && session->on_output &&
            (rc = session->on_output(session, type, in.rest, err)) < 0)
            break;
    }
    session->failure = exchange->failure;
    return rc;
}

int session_open(struct exchange *exchange, const struct machine *machine,
                 const struct start *start, uint8_t flags, uint64_t timeout_ms, struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u8(&body, flags);
    buf_add_u64(&body, timeout_ms);
    start_encode(&body, start);
    return exchange_open(exchange, machine, ASK_START, &body, err);
}

int session_run(const struct machine *machine, struct session *session, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    session->failure = FAILURE_OURS;
    int rc = session_open(&exchange, machine, &session->start,
                          session->is_detached ? START_DETACHED : 0, session->timeout_ms, err);
    if (rc < 0)
        return rc;
    struct feeder feeder = { session->input_fd, exchange.fd, .turn = PTHREAD_MUTEX_INITIALIZER };
    if (session->input_fd < 0 || session->is_detached) {
        message_send(exchange.fd, ASK_END, span_of(""));
        return follow(&exchange, session, &feeder, err);
    }

    pthread_t thread;
    if ((rc = pthread_create(&thread, NULL, feed, &feeder)) != 0)
        return fail_errno(err, -rc, "cannot start a thread");
    rc = follow(&exchange, session, &feeder, err);
    shutdown(exchange.fd, SHUT_RDWR);
    pthread_join(thread, NULL);
    return rc < 0 && feeder.read_error
               ? fail_errno(err, -feeder.read_error, "cannot read the input")
               : rc;
}

int session_replay(const struct machine *machine, struct session *session, bool follows,
                   struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, session->id);
    buf_add_u8(&body, follows);
    session->failure = FAILURE_OURS;
    return exchange_open(&exchange, machine, ASK_ATTACH, &body, err)
               ?: follow(&exchange, session, &(struct feeder){ .turn = PTHREAD_MUTEX_INITIALIZER },
                         err);
}

struct task_output {
    int fd;
    void (*on_warning)(const char *text);
    struct buf text; /* The last line so far. Any before it was a warning. */
};

static int on_task_output(struct session *session, enum answer type, struct span bytes,
                          struct error *err)
{
    struct task_output *output = session->data;
    if (type != ANSWER_STDERR) {
        int rc = type == ANSWER_STDOUT ? io_write(output->fd, bytes) : -EIO;
        return rc < 0 ? fail_errno(err, rc, "cannot pass the guest's output on") : 0;
    }
    struct buf *text = &output->text;
    for (size_t i = 0; i < bytes.len; i++) {
        if (text->len && text->data[text->len - 1] == '\n') {
            if (output->on_warning)
                output->on_warning(text->data);
            buf_truncate(text, 0);
        }
        if (text->len < MAX_TASK_TEXT_BYTES || bytes.data[i] == '\n')
            buf_add_char(text, bytes.data[i]);
    }
    return 0;
}

int session_run_task(const struct machine *machine, const struct start *start, int input_fd,
                     int output_fd, void (*on_warning)(const char *text), struct error *err)
{
    struct task_output output = { output_fd, on_warning };
    struct session session = { *start, .input_fd = input_fd, .on_output = on_task_output,
                               .data = &output };
    int rc = session_run(machine, &session, err);
    auto_buf struct buf text = output.text;
    int code = ending_exit_code(session.ending, session.value);
    if (rc == 0 && code && text.len)
        return fail(err, -EREMOTEIO, "%.*s", SPAN_ARGS(text_trim_end(buf_span(&text))));
    if (rc == 0 && code)
        return fail(err, -EREMOTEIO, "the guest gave up, with exit code %d", code);
    if (text.len && on_warning)
        on_warning(text.data);
    return rc;
}

int ending_exit_code(uint8_t ending, uint8_t value)
{
    return ending == ENDING_EXITED      ? value
           : ending == ENDING_TIMED_OUT ? FAILURE_TIMED_OUT
                                        : 128 + value;
}
