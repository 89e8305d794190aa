/*
 * cordon-link: the client of one MCP server, as tools/link.h describes it. Its settings come in the
 * environment, which a list of processes does not show.
 */
#include "base/helpers.h"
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
#include <sys/prctl.h>
#include <sys/socket.h>

enum {
    LOOK_EVERY_MS = 20
};

const struct link_transport *transport;
static uint64_t timeout_us;
static int stop_fd;
/* Requests that have yet to be answered, and those of them that still wait for the server. */
static atomic_uint busy_count, waiting_count;
static struct error failure; /* Why the server could not be started, or empty. */

void link_stop_accepting(void)
{
    eventfd_write(stop_fd, 1);
}

/* For an unknown outcome: whether a run gave the call up, and may yet ask a person about it. */
static bool may_still_be_running(const struct link_request *request)
{
    char byte;
    ssize_t count = recv(request->cancel_fd, &byte, sizeof(byte), MSG_DONTWAIT | MSG_PEEK);
    if (count > 0)
        return byte == LINK_CALL_HAS_HUNG;
    bool is_abandoned = count == 0 || (count < 0 && errno != EAGAIN);
    return is_abandoned || monotonic_us() >= request->deadline_us;
}

/* The server's other calls finish first, for as long as this call's run can wait. */
static void end_server(const struct link_options *options)
{
    link_stop_accepting();
    while (waiting_count && monotonic_us() + PAUSE_MARGIN_US < options->run_deadline_us)
        poll(NULL, 0, LOOK_EVERY_MS);
    transport->kill();
}

static uint8_t ask_server(struct link_request *request, struct message message)
{
    if (failure.message[0])
        return LINK_NOT_STARTED;
    waiting_count++;
    uint8_t type =
        message.type == LINK_LIST ? client_list(request) : client_call(request, message.body);
    waiting_count--;
    return type;
}

/* This has its own thread, since the call's may be stuck in a write to the server. */
static void *end_server_if_hung(void *data)
{
    const struct link_request *request = data;
    char byte;
    io_wait(request->cancel_fd, POLLIN, NEVER);
    ssize_t count = recv(request->cancel_fd, &byte, sizeof(byte), MSG_DONTWAIT | MSG_PEEK);
    if (count > 0 && byte == LINK_CALL_HAS_HUNG) {
        link_stop_accepting();
        transport->kill();
    }
    return NULL;
}

/* For a call that must have stopped running before a person is asked about it. */
static uint8_t ask_server_under_watch(struct link_request *request, struct message message,
                                      const struct link_options *options)
{
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, end_server_if_hung, request) != 0) {
        buf_add_str(&request->answer, "its link cannot start a thread");
        return LINK_NOT_STARTED;
    }
    uint8_t type = ask_server(request, message);
    if (type == LINK_OUTCOME_UNKNOWN && may_still_be_running(request))
        end_server(options);
    /* That wakes the watcher. */
    shutdown(request->cancel_fd, SHUT_RD);
    pthread_join(watcher, NULL);
    return type;
}

static void serve(int fd)
{
    auto_buf struct buf storage = { 0 };
    struct link_request request = { monotonic_us(), monotonic_us() + timeout_us, fd };
    struct link_options options;
    struct message message;
    __attribute__((unused)) auto_close int hold_fd = io_receive_fd(fd);
    if (io_read(fd, &options, sizeof(options), request.deadline_us) < 0 ||
        message_receive(fd, MAX_LINK_BYTES, request.deadline_us, &storage, &message) < 0 ||
        message_send(fd, LINK_ACCEPTED, span_of("")) < 0)
        return;

    bool needs_watch = transport->kill && !options.is_repeatable && !failure.message[0];
    uint8_t type = needs_watch ? ask_server_under_watch(&request, message, &options)
                               : ask_server(&request, message);
    if (failure.message[0])
        link_stop_accepting();
    buf_add_str(&request.answer, failure.message);

    auto_buf struct buf notice = { 0 };
    secrets_mask_in(&request.answer, type == LINK_VALUE, &notice);
    if (notice.len)
        message_send(fd, LINK_NOTICE, buf_span(&notice));
    if (request.answer.failed || request.answer.len > MAX_LINK_BYTES)
        message_send(fd, LINK_OUTCOME_UNKNOWN,
                     span_of("its answer is too long, or cannot be masked"));
    else
        message_send(fd, type, buf_span(&request.answer));
    buf_free(&request.answer);
}

static void *serve_and_close(void *number)
{
    int fd = (int)(intptr_t)number;
    serve(fd);
    close(fd);
    busy_count--;
    return NULL;
}

/* Returns true if the link stopped accepting by itself, and false if Cordon closed its socket. */
static bool accept_requests(void)
{
    /* The first is served whatever has happened, so that someone hears why. */
    for (bool is_first = true;; is_first = false) {
        struct pollfd fds[] = { { is_first ? -1 : stop_fd, POLLIN, 0 },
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
    prctl(PR_SET_NAME, "cordon-link");
    helper_inherit(HELPER_REAPER, LINK_REAPER_FD);
    static struct link_settings settings;
    struct error err;
    int rc = link_settings_read(span_of(setting(LINK_VARIABLE)), &settings, &err);
    unsetenv(LINK_VARIABLE);
    signal(SIGPIPE, SIG_IGN);
    stop_fd = eventfd(0, EFD_CLOEXEC);
    if (rc < 0 || stop_fd < 0 || fchdir(LINK_FOLDER_FD) < 0 ||
        !add_secrets(settings.secrets, &err)) {
        fputs("cordon-link is for cordon to start\n", stderr);
        _exit(EXIT_FAILURE);
    }
    timeout_us = 1000000 * settings.timeout_seconds;
    transport = settings.url ? &http_transport : &stdio_transport;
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
