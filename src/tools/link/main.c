/* cordon-link. Its settings come in the environment, where no listing shows. */
#include "base/io.h"
#include "base/locate.h"
#include "base/time.h"
#include "tools/link.h"
#include "tools/link/client.h"
#include "tools/link/secrets.h"
#include "tools/watchdog.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

enum {
    LOOK_EVERY_MS = 20
};

static uint64_t timeout_us;
static int retired_fd;
static const struct transport *transport;
/* Requests that have yet to be answered, and those of them that still wait for the server. */
static atomic_uint busy_count, waiting_count;
static struct error failure; /* To start the server. */

void link_retire(void)
{
    eventfd_write(retired_fd, 1);
}

static int receive_terms(const struct job *job, struct link_terms *terms, int *hold_fd)
{
    *hold_fd = io_receive_fd(job->cancel_fd);
    return io_read(job->cancel_fd, terms, sizeof(*terms), job->deadline_us);
}

/* For a call in doubt: whether it was given up on, by a run that may yet ask a person about it. */
static bool may_be_at_work(const struct job *job)
{
    char word;
    ssize_t count = recv(job->cancel_fd, &word, sizeof(word), MSG_DONTWAIT | MSG_PEEK);
    if (count > 0)
        return word == LINK_CALL_HAS_HUNG;
    bool is_abandoned = count == 0 || (count < 0 && errno != EAGAIN);
    return is_abandoned || monotonic_us() >= job->deadline_us;
}

/* The server's other calls finish first, for as long as this call's run can wait. */
static void end_server(const struct link_terms *terms)
{
    link_retire();
    while (waiting_count && monotonic_us() + PAUSE_MARGIN_US < terms->run_deadline_us)
        poll(NULL, 0, LOOK_EVERY_MS);
    transport->kill();
}

static uint8_t ask_server(struct job *job, struct message request)
{
    if (failure.message[0])
        return LINK_TROUBLE;
    waiting_count++;
    uint8_t type = request.type == LINK_LIST ? client_list(job) : client_call(job, request.body);
    waiting_count--;
    return type;
}

/* A thread of its own, since the call's may be stuck in writing to the server, or behind another.
 */
static void *end_server_if_hung(void *data)
{
    const struct job *job = data;
    char word;
    io_wait(job->cancel_fd, POLLIN, NEVER);
    ssize_t count = recv(job->cancel_fd, &word, sizeof(word), MSG_DONTWAIT | MSG_PEEK);
    if (count > 0 && word == LINK_CALL_HAS_HUNG) {
        link_retire();
        transport->kill();
    }
    return NULL;
}

/* For a call that must not be at work any more when somebody is asked about it. */
static uint8_t ask_server_under_watch(struct job *job, struct message request,
                                      const struct link_terms *terms)
{
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, end_server_if_hung, job) != 0) {
        buf_add_str(&job->answer, "its link cannot start a thread");
        return LINK_TROUBLE;
    }
    uint8_t type = ask_server(job, request);
    if (type == LINK_DOUBT && may_be_at_work(job))
        end_server(terms);
    /* That wakes the watcher. */
    shutdown(job->cancel_fd, SHUT_RD);
    pthread_join(watcher, NULL);
    return type;
}

static void mask_answer(struct job *job, uint8_t type)
{
    auto_buf struct buf notice = { 0 };
    if (type == LINK_VALUE)
        secrets_mask_json(&job->answer, &notice);
    else
        secrets_mask_text(&job->answer, &notice);
    if (notice.len)
        message_send(job->cancel_fd, LINK_NOTICE, buf_span(&notice));
}

static void serve(int fd)
{
    auto_buf struct buf storage = { 0 };
    auto_close int hold_fd = -1;
    struct job job = { monotonic_us(), monotonic_us() + timeout_us, fd };
    struct link_terms terms;
    struct message request;
    if (receive_terms(&job, &terms, &hold_fd) < 0 ||
        message_receive(fd, MAX_LINK_BYTES, job.deadline_us, &storage, &request) < 0 ||
        message_send(fd, LINK_ACCEPTED, span_of("")) < 0)
        return;

    bool needs_watch = transport->kill && !terms.is_repeatable && !failure.message[0];
    uint8_t type =
        needs_watch ? ask_server_under_watch(&job, request, &terms) : ask_server(&job, request);
    if (failure.message[0])
        link_retire();
    buf_add_str(&job.answer, failure.message);
    mask_answer(&job, type);
    if (job.answer.failed || job.answer.len > MAX_LINK_BYTES)
        message_send(fd, LINK_DOUBT, span_of("its answer is too long, or cannot be masked"));
    else
        message_send(fd, type, buf_span(&job.answer));
    buf_free(&job.answer);
}

static void *serve_and_close(void *number)
{
    int fd = (int)(intptr_t)number;
    serve(fd);
    close(fd);
    busy_count--;
    return NULL;
}

/* Returns whether it has retired, and not been left. */
static bool accept_requests(void)
{
    /* The first is served whatever has happened, so that someone hears why. */
    for (bool is_first = true;; is_first = false) {
        struct pollfd fds[] = { { is_first ? -1 : retired_fd, POLLIN, 0 },
                                { STDIN_FILENO, POLLIN, 0 } };
        pthread_t thread;
        while (poll(fds, ARRAY_LEN(fds), -1) < 0)
            ;
        int fd = fds[0].revents ? -1 : io_receive_fd(STDIN_FILENO);
        if (fd < 0)
            return fds[0].revents;
        busy_count++;
        void *number = (void *)(intptr_t)fd;
        if (pthread_create(&thread, NULL, serve_and_close, number) == 0)
            pthread_detach(thread);
        else
            serve_and_close(number);
    }
}

static bool add_secrets(struct field pairs, struct error *err)
{
    for (struct field pair; field_next_item(&pairs, &pair);) {
        auto_buf struct buf texts = { 0 };
        if (member_read_strings(&pair, &(struct member){ .max = SIZE_MAX }, &texts, err) < 0)
            return false;
        struct span rest = buf_span(&texts);
        struct span name = span_of(strings_next(&rest));
        secrets_add(name, span_of(strings_next(&rest)));
    }
    return true;
}

int main(void)
{
    static struct link_settings settings;
    struct error err;
    int rc = link_settings_read(span_of(setting(LINK_VARIABLE)), &settings, &err);
    unsetenv(LINK_VARIABLE);
    signal(SIGPIPE, SIG_IGN);
    retired_fd = eventfd(0, EFD_CLOEXEC);
    if (rc < 0 || retired_fd < 0 || fchdir(LINK_FOLDER_FD) < 0 ||
        !add_secrets(settings.secrets, &err)) {
        fputs("cordon-link is for cordon to start\n", stderr);
        _exit(EXIT_FAILURE);
    }
    timeout_us = 1000000 * settings.timeout_seconds;
    transport = settings.url ? &remote_transport : &local_transport;
    client_use(transport);
    if (transport->open(&settings, &err) < 0)
        failure = err;
    if (accept_requests()) {
        shutdown(STDIN_FILENO, SHUT_RDWR);
        close(STDIN_FILENO);
        while (busy_count)
            poll(NULL, 0, LOOK_EVERY_MS);
    }
    transport->close();
    /* Threads may still be at work, so no library is to be taken down under them. */
    _exit(0);
}
