/* MCP's stdio transport: the server is a child process, and each message is one line. */
#include "base/io.h"
#include "base/process.h"
#include "base/text.h"
#include "base/time.h"
#include "tools/link.h"
#include "tools/link/secrets.h"
#include "tools/link/transport.h"
#include "tools/process_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

/* The server is a third party's program, so it gets only these of the operator's variables. */
#define INHERITED                                                                                  \
    "HOME LANG LC_ALL LOGNAME PATH SHELL TERM TMPDIR TZ USER HTTP_PROXY HTTPS_PROXY NO_PROXY "     \
    "http_proxy https_proxy no_proxy SSL_CERT_FILE NODE_EXTRA_CA_CERTS CORDON_TENANT"

enum {
    READ_BYTES = 64 * 1024,
    KEPT_STDERR_BYTES = 300,
    GRACE_MS = 500,
    /* How long to wait for the server to end, once it has been killed. */
    KILL_WAIT_MS = 1000
};

struct stdio_waiter {
    LIST_ENTRY(stdio_waiter) entry;
    struct rpc *rpc;
    int fd;
};

/* Only read_server() receives from it. */
static struct process_tree tree = { .fd = -1 };
static int input_fd = -1, output_fd = -1, errors_fd = -1;
static int ended_fd = -1; /* Readable once all its processes are gone and `ending` is written. */
static struct error ending;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, writing = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, stdio_waiter) waiters;

static void deliver(struct span line)
{
    uint64_t id = client_receive(text_skip_bom(line));
    struct stdio_waiter *waiter;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(waiter, &waiters, entry) {
        if (!id || waiter->rpc->id != id || waiter->rpc->answer.len)
            continue;
        buf_add_span(&waiter->rpc->answer, text_skip_bom(line));
        eventfd_write(waiter->fd, 1);
    }
    pthread_mutex_unlock(&lock);
}

static ssize_t read_into(int fd, struct buf *out)
{
    char *room = buf_reserve(out, READ_BYTES);
    ssize_t count = room ? read(fd, room, READ_BYTES) : -1;
    buf_commit(out, (size_t)MAX(count, 0));
    return count;
}

static bool read_lines(struct buf *text)
{
    ssize_t count = read_into(output_fd, text);
    if (count > 0 && memchr(text->data + text->len - count, '\n', (size_t)count)) {
        struct span rest = buf_span(text), line;
        while (span_cut(&rest, '\n', &line))
            deliver(line);
        buf_drop_front(text, text->len - line.len);
    }
    return count > 0 && text->len <= MAX_LINK_BYTES;
}

static void *read_server(void *unused)
{
    auto_buf struct buf text = { 0 };
    auto_buf struct buf errors = { 0 };
    struct pollfd fds[] = { { errors_fd, POLLIN }, { output_fd, POLLIN }, { tree.fd, POLLIN } };
    for (bool goes_on = true; goes_on;) {
        if (poll(fds, ARRAY_LEN(fds), -1) < 0)
            continue;
        if (fds[0].revents && read_into(errors_fd, &errors) <= 0)
            fds[0].fd = -1;
        secrets_mask_in(&errors, false, NULL);
        buf_drop_front(&errors, errors.len - MIN(errors.len, (size_t)KEPT_STDERR_BYTES));
        if (fds[1].revents)
            goes_on = read_lines(&text);
        else if (fds[2].revents)
            goes_on = process_tree_receive(&tree) && !tree.report.has_exited;
    }
    /* First, so that whoever hears of this finds a new server. */
    link_stop_accepting();
    /* A launcher such as npx can die and leave the server itself at work. */
    process_tree_kill(&tree);
    while (process_tree_receive(&tree)) {
    }

    struct span said = text_trim(buf_span(&errors));
    error_format(&ending, 0, "%s%s%.*s",
                 text.len > MAX_LINK_BYTES ? "it sent a message of over 32 MiB" : "it has ended",
                 said.len ? ", after saying: " : "", SPAN_ARGS(said));
    eventfd_write(ended_fd, 1);
    return NULL;
}

static int await(const struct rpc *rpc, int fd, short events, struct error *err)
{
    struct pollfd fds[] = { { fd, events }, { ended_fd, POLLIN }, { rpc->cancel_fd, POLLIN } };
    for (uint64_t now_us; (now_us = monotonic_us()) < rpc->deadline_us;) {
        if (poll(fds, ARRAY_LEN(fds), (int)((rpc->deadline_us - now_us) / 1000 + 1)) <= 0)
            continue;
        if (fds[0].revents)
            return 0;
        if (fds[1].revents)
            return fail(err, ERR_PEER_FAILED, "%s", ending.message);
        return fail(err, ERR_CALLER_GONE, "it was cancelled");
    }
    return fail(err, ERR_TIMED_OUT, "it did not answer in time");
}

static int write_line(struct rpc *rpc, struct error *err)
{
    auto_buf struct buf line = { 0 };
    buf_printf(&line, "%.*s\n", SPAN_ARGS(rpc->json));
    struct timespec deadline = { (time_t)(rpc->deadline_us / 1000000),
                                 (long)(rpc->deadline_us % 1000000 * 1000) };
    if (line.failed || pthread_mutex_clocklock(&writing, CLOCK_MONOTONIC, &deadline) != 0)
        return fail(err, ERR_TIMED_OUT, "it does not read its input");
    struct span rest = buf_span(&line);
    int rc = 0;
    /* Half a line would spoil the next, so only the deadline stops this. */
    struct rpc uncancelled = { .deadline_us = rpc->deadline_us, .cancel_fd = -1 };
    while (rest.len && rc == 0) {
        rc = await(&uncancelled, input_fd, POLLOUT, err);
        if (rc < 0)
            break;
        ssize_t count = write(input_fd, rest.data, rest.len);
        /* The server has closed its input, so wait for the message about how it ended. */
        if (count < 0 && errno != EAGAIN)
            rc = await(&uncancelled, -1, 0, err);
        rest = span_skip(rest, (size_t)MAX(count, 0));
    }
    if (rc < 0)
        link_stop_accepting();
    rpc->was_sent = rest.len <= 1;
    pthread_mutex_unlock(&writing);
    return rc;
}

static int stdio_send(struct rpc *rpc, struct error *err)
{
    auto_close int fd = eventfd(0, EFD_CLOEXEC);
    struct stdio_waiter waiter = { .rpc = rpc, .fd = fd };
    if (fd < 0)
        return fail_errno(err, -errno, "cannot wait for it");
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&waiters, &waiter, entry);
    pthread_mutex_unlock(&lock);
    int rc = write_line(rpc, err);
    if (rc == 0 && rpc->id)
        rc = await(rpc, fd, POLLIN, err);
    pthread_mutex_lock(&lock);
    LIST_REMOVE(&waiter, entry);
    pthread_mutex_unlock(&lock);
    return rc;
}

static bool has_variable(struct span variables, struct span name)
{
    for (const char *entry; (entry = strings_next(&variables));)
        if (strncmp(entry, name.data, name.len) == 0 && entry[name.len] == '=')
            return true;
    return false;
}

static void add_environment(struct words *words, struct span given)
{
    for (char **entry = environ; *entry; entry++) {
        struct span name = { *entry, strcspn(*entry, "=") };
        if (text_among(name, INHERITED) && !has_variable(given, name))
            words_add(words, "%s", *entry);
    }
    buf_add_span(&words->text, given);
}

/* It waits for the reaper's first report, which says whether the program has started. */
static int start_server(const struct tree_launch *launch, struct error *err)
{
    if (!launch->argv || !launch->envp)
        return fail_memory(err);
    int rc = process_tree_start(launch, &tree, err);
    if (rc < 0)
        return rc;
    int code = process_tree_receive(&tree) ? tree.report.start_errno : ECHILD;
    return code ? fail_errno(err, -code, "cannot start %s", launch->path) : 0;
}

static int stdio_open(const struct link_settings *settings, struct error *err)
{
    auto_words struct words argv = { 0 };
    auto_words struct words environment = { 0 };
    auto_free char *here = getcwd(NULL, 0);
    const char *program = settings->command, *folder = settings->folder;
    int pipes[3][2];
    auto_close int folder_fd = open(folder ?: ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0 || !here || pipe2(pipes[0], O_CLOEXEC) < 0 ||
        pipe2(pipes[1], O_CLOEXEC) < 0 || pipe2(pipes[2], O_CLOEXEC) < 0 ||
        (ended_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return fail_errno(err, -errno, "cannot start it in %s", folder ?: "this file's folder");
    words_add(&argv, "%s%s%s", program[0] == '/' ? "" : here, program[0] == '/' ? "" : "/",
              program);
    buf_add_span(&argv.text, buf_span(&settings->arguments));
    add_environment(&environment, buf_span(&settings->variables));
    char *const *words = words_finish(&argv);
    struct tree_launch launch = { .path = words ? words[0] : program,
                                  .argv = words,
                                  .envp = words_finish(&environment),
                                  .stdio = { pipes[0][0], pipes[1][1], pipes[2][1] },
                                  .folder_fd = folder_fd,
                                  .hold_fd = -1 };
    int rc = start_server(&launch, err);
    for (size_t i = 0; i < ARRAY_LEN(launch.stdio); i++)
        close(launch.stdio[i]);
    if (rc < 0)
        return rc;
    input_fd = pipes[0][1];
    output_fd = pipes[1][0];
    errors_fd = pipes[2][0];
    pthread_t thread;
    if (fcntl(input_fd, F_SETFL, O_NONBLOCK) < 0 ||
        (errno = pthread_create(&thread, NULL, read_server, NULL)) != 0)
        return fail_errno(err, -errno, "cannot watch it");
    return 0;
}

static bool has_ended_within(uint32_t ms)
{
    return io_wait(ended_fd, POLLIN, monotonic_us() + (uint64_t)ms * 1000) == 0;
}

static void stdio_kill(void)
{
    process_tree_kill(&tree);
    io_wait(ended_fd, POLLIN, NEVER);
}

static void stdio_close(void)
{
    if (input_fd < 0)
        return;
    /* Another thread may still use the number. */
    dup2(STDOUT_FILENO, input_fd);
    if (has_ended_within(GRACE_MS))
        return;
    process_tree_terminate(&tree, GRACE_MS);
    has_ended_within(GRACE_MS + KILL_WAIT_MS);
}

const struct link_transport stdio_transport = { stdio_open, stdio_send, stdio_close, stdio_kill };
