#include "service/sandboxes/command_spans.h"

#include "base/thread_pool.h"

#include <pthread.h>
#include <sys/epoll.h>

struct followed_command {
    struct trace_span span;
    struct exec exec;
    int rc;
};

static int epoll_fd = -1;

struct trace_span command_span_begin(const struct caller *caller, const struct start *start)
{
    struct span words = start->arguments, program;
    span_cut(&words, '\0', &program);
    const char *slash = memrchr(program.data, '/', program.len);
    if (slash)
        program = span_skip(program, (size_t)(slash - program.data) + 1);

    struct trace_span span = trace_span_begin(&caller->trace, "command", program);
    trace_span_add_text(&span, "cordon.tenant", caller->tenant.name);
    return span;
}

void command_span_end(struct trace_span *span, int rc, uint8_t ending, uint8_t value)
{
    if (rc < 0) {
        trace_span_end(span, "it did not start, or was cut off");
        return;
    }
    int exit_code = ending_exit_code(ending, value);
    trace_span_add_count(span, "process.exit.code", (uint64_t)exit_code);
    trace_span_end(span, exit_code ? "it failed" : NULL);
}

static void finish(struct followed_command *command)
{
    command_span_end(&command->span, command->rc, command->exec.ending, command->exec.value);
    exec_close(&command->exec);
    free(command);
}

static void note_end(void *data, const struct details *details)
{
    struct followed_command *command = data;
    command->rc = 0;
    command->exec.ending = details->ending;
    command->exec.value = details->value;
}

static void *run_thread(void *unused)
{
    for (;;) {
        struct epoll_event event;
        if (epoll_wait(epoll_fd, &event, 1, -1) != 1)
            continue;
        struct followed_command *command = event.data.ptr;
        struct exec_query query = { .visit = note_end, .data = command };
        struct error ignored;
        exec_query_receive(&command->exec, &query, &ignored);
        finish(command);
    }
    return NULL;
}

static void start_thread(void)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_fd >= 0 && !thread_spawn(run_thread, NULL))
        close_fd(&epoll_fd);
}

static bool watch(struct followed_command *command, const struct machine *machine, uint32_t id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct error ignored;
    pthread_once(&once, start_thread);
    if (exec_query_send(machine, &(struct exec_query){ id, true }, &command->exec, &ignored) < 0)
        return false;

    struct epoll_event event = { EPOLLIN | EPOLLONESHOT, { .ptr = command } };
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, command->exec.connection.fd, &event) == 0;
}

void command_span_follow(struct trace_span *span, const struct machine *machine, uint32_t id)
{
    struct followed_command *command =
        trace_span_is_recorded(span) ? malloc(sizeof(*command)) : NULL;
    if (!command) {
        command_span_end(span, -ENOMEM, 0, 0);
        return;
    }

    *command = (struct followed_command){ *span, NO_EXEC, ERR_MACHINE_LOST };
    *span = (struct trace_span){ 0 };
    if (!watch(command, machine, id))
        finish(command);
}
