#include "tools/command.h"

#include "base/io.h"
#include "base/time.h"
#include "tools/arguments.h"
#include "tools/command_ending.h"
#include "tools/markers.h"
#include "tools/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
    READ_BYTES = 64 * 1024,
    KEPT_STDERR_BYTES = 2048,
    GRACE_MS = 1000
};
enum {
    OUTPUT,
    ERRORS,
    STREAM_COUNT
};

struct command_stream {
    int fd;
    struct event *event;
    struct buf text;
};

/* It lasts until the last of its processes has ended, which may be after its call's answer. */
struct tool_command {
    LIST_ENTRY(tool_command) link;
    const struct tool_runner *runner;
    const cordon_run *run; /* NULL once the run has ended. */
    cordon_call *call;     /* NULL once it has been answered or cancelled. */
    size_t max_output_bytes;
    struct process_tree tree;
    struct event *tree_event;
    struct command_stream streams[STREAM_COUNT];
    struct watchdog watchdog;
};

static void command_free(struct tool_command *command)
{
    watchdog_stop(&command->watchdog);
    if (command->tree_event)
        event_free(command->tree_event);
    process_tree_free(&command->tree);
    for (struct command_stream *it = command->streams; it < command->streams + STREAM_COUNT; it++) {
        if (it->event)
            event_free(it->event);
        close_fd(&it->fd);
        buf_free(&it->text);
    }
    LIST_REMOVE(command, link);
    free(command);
}

static bool overflows(const struct tool_command *command)
{
    return command->streams[OUTPUT].text.len > command->max_output_bytes;
}

/* Returns how many bytes it read. It keeps none that come after the command's own end. */
static size_t read_some(struct tool_command *command, size_t which)
{
    struct command_stream *stream = &command->streams[which];
    char bytes[READ_BYTES];
    ssize_t count = read(stream->fd, bytes, sizeof(bytes));
    if (count == 0)
        event_del(stream->event);
    if (count <= 0)
        return 0;
    if (command->call && !command->tree.report.has_exited && !overflows(command))
        buf_add(&stream->text, bytes, (size_t)count);
    if (which == ERRORS && stream->text.len > KEPT_STDERR_BYTES)
        buf_drop_front(&stream->text, stream->text.len - KEPT_STDERR_BYTES);
    return (size_t)count;
}

/* Only what the pipes can be holding: a process that the command left behind may keep writing. */
static void drain_streams(struct tool_command *command)
{
    for (size_t which = 0; which < STREAM_COUNT; which++) {
        ssize_t left = fcntl(command->streams[which].fd, F_GETPIPE_SZ);
        for (size_t count = 1; count && left > 0; left -= (ssize_t)count)
            count = read_some(command, which);
    }
}

static void on_stream(evutil_socket_t fd, short what, void *data)
{
    struct tool_command *command = data;
    read_some(command, fd == command->streams[OUTPUT].fd ? OUTPUT : ERRORS);
    if (overflows(command))
        process_tree_kill(&command->tree);
}

void tool_runner_tell_owner(const struct tool_runner *runner, cordon_call *call)
{
    if (runner->on_answered)
        runner->on_answered(call);
}

static struct command_ending ending_of(const struct tool_command *command)
{
    return (struct command_ending){ command->tree.report, &command->streams[OUTPUT].text,
                                    buf_span(&command->streams[ERRORS].text) };
}

static void answer(struct tool_command *command)
{
    struct command_ending ending = ending_of(command);
    cordon_call *call = take_pointer(&command->call);
    watchdog_stop(&command->watchdog);
    if (command->watchdog.has_fired)
        command_ending_lose(&ending, call, command->watchdog.cause.message);
    else
        command_ending_answer(&ending, call);
    buf_free(&command->streams[OUTPUT].text);
    tool_runner_tell_owner(command->runner, call);
}

/*
 * Without a result, the script or a person may try the call again. So nobody hears of that ending
 * until the command's last process is gone. What it leaves after a result lasts as long as the run.
 */
static void on_exit_of_program(struct tool_command *command)
{
    struct command_ending ending = ending_of(command);
    bool has_result =
        !command->watchdog.has_fired && command_ending_is_result(&ending, command->call);
    if (!ending.report.has_left_processes || has_result)
        answer(command);
    else
        process_tree_kill(&command->tree);
}

/* However it exits from now on, that is its reply to our signal and says nothing of its work. */
static void on_hung(void *data)
{
    const struct tool_command *command = data;
    process_tree_terminate(&command->tree, HUNG_GRACE_MS);
}

static void on_tree(evutil_socket_t fd, short what, void *data)
{
    struct tool_command *command = data;
    drain_streams(command);
    bool is_alive = process_tree_receive(&command->tree);
    if (command->call && !is_alive)
        answer(command);
    else if (command->call && command->tree.report.has_exited)
        on_exit_of_program(command);
    if (!is_alive)
        command_free(command);
}

static char *const *environment_for(const struct cordon_call_info *call, const char *tenant,
                                    struct words *ours)
{
    const struct tool *tool = call->function_data;
    words_add(ours, "CORDON_IDEMPOTENCY_KEY=%s", call->idempotency_key);
    if (call->resolution)
        words_add(ours, "CORDON_RESOLUTION=%s", call->resolution);
    if (tool->endpoint) {
        words_add(ours, "CORDON_HTTP=%s", tool->endpoint);
        words_add(ours, "CORDON_MAX_OUTPUT_BYTES=%zu", call->max_output_bytes);
    }
    return environment_for_tool(tenant, ours);
}

static int open_pipe(int *ours, int *theirs)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *ours = ends[0];
    *theirs = ends[1];
    return fcntl(*ours, F_SETFL, O_NONBLOCK);
}

static int spawn(struct tool_command *command, const char *arguments, const char *tenant,
                 struct error *err)
{
    const struct cordon_call_info *call = cordon_call_info(command->call);
    const struct tool *tool = call->function_data;
    auto_words struct words variables = { 0 };
    char *const *environment = environment_for(call, tenant, &variables);
    if (!environment)
        return fail_memory(err);

    /* A file, not a pipe, so that a command that never reads its arguments blocks nothing. */
    auto_close int input = memfd_create("arguments", MFD_CLOEXEC);
    auto_close int output = -1;
    auto_close int errors = -1;
    if (input < 0 || dprintf(input, "%s\n", arguments) < 0 || lseek(input, 0, SEEK_SET) < 0 ||
        open_pipe(&command->streams[OUTPUT].fd, &output) < 0 ||
        open_pipe(&command->streams[ERRORS].fd, &errors) < 0)
        return fail_errno(err, -errno, "cannot start the command");

    struct tree_launch launch = { .path = tool->program,
                                  .argv = tool->argv,
                                  .envp = environment,
                                  .stdio = { input, output, errors },
                                  .folder_fd = tool->folder_fd,
                                  .is_http_helper = tool->endpoint != NULL };
    int rc = tool_runner_hold(command->call, &launch.hold_fd, err);
    return rc < 0 ? rc : process_tree_start(&launch, &command->tree, err);
}

static bool watch(struct tool_command *command, int fd, event_callback_fn callback,
                  struct event **out)
{
    *out = event_new(command->runner->base, fd, EV_READ | EV_PERSIST, callback, command);
    return *out && event_add(*out, NULL) == 0;
}

static bool watch_all(struct tool_command *command)
{
    struct command_stream *output = &command->streams[OUTPUT], *errors = &command->streams[ERRORS];
    return watch(command, output->fd, on_stream, &output->event) &&
           watch(command, errors->fd, on_stream, &errors->event) &&
           watch(command, command->tree.fd, on_tree, &command->tree_event);
}

static void refuse(struct tool_runner *runner, cordon_call *call, struct cordon_failure failure)
{
    failure.never_started = true;
    cordon_call_fail(call, &failure);
    tool_runner_tell_owner(runner, call);
}

static void start(struct tool_runner *runner, cordon_call *call, const char *arguments,
                  const char *tenant)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    struct tool_command *command = malloc(sizeof(*command));
    if (!command) {
        refuse(runner, call, (struct cordon_failure){ .cause = "out of memory" });
        return;
    }
    *command = (struct tool_command){ .runner = runner,
                                      .run = info->run,
                                      .call = call,
                                      .max_output_bytes = info->max_output_bytes,
                                      .tree = { .fd = -1 },
                                      .streams = { { .fd = -1 }, { .fd = -1 } },
                                      .watchdog = { .on_hung = on_hung, .data = command } };
    LIST_INSERT_HEAD(&runner->commands, command, link);

    struct error err;
    if (spawn(command, arguments, tenant, &err) < 0) {
        command_free(command);
        refuse(runner, call, (struct cordon_failure){ .cause = err.message });
    } else if (!watch_all(command) || !watchdog_start(&command->watchdog, runner, call)) {
        command_free(command);
        cordon_call_lost(call, "there was no memory to watch the command, so it was killed");
        tool_runner_tell_owner(runner, call);
    }
}

int tool_runner_hold(cordon_call *call, int *hold_fd, struct error *err)
{
    struct cordon_error error;
    *hold_fd = cordon_call_hold(call, &error);
    if (*hold_fd >= 0 || *hold_fd == -ENOENT)
        return 0;
    return fail(err, *hold_fd, "%s", error.message);
}

void tool_runner_start(struct tool_runner *runner, cordon_call *call, const char *tenant)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    const struct tool *tool = info->function_data;
    struct span given = { info->arguments, info->arguments_len };
    auto_buf struct buf plain = { 0 };
    struct error err;
    /* Checked once more, since the schema may have changed while the run was paused. */
    if (tool->schema && arguments_read(tool, given, &plain, &err) < 0)
        refuse(
            runner, call,
            (struct cordon_failure){ .public_message = err.message, .public_name = "TypeError" });
    else if (markers_check(tool->markers, given.data, &err) < 0)
        refuse(runner, call, (struct cordon_failure){ .public_message = err.message });
    else if (tool->server)
        mcp_call_start(runner, call, buf_span(&plain), tenant);
    else
        start(runner, call, tool->schema ? plain.data : given.data, tenant);
}

static void cancel(struct tool_command *command)
{
    watchdog_stop(&command->watchdog);
    if (command->run)
        process_tree_terminate(&command->tree, GRACE_MS);
    command->run = NULL;
    command->call = NULL;
}

void tool_runner_cancel(struct tool_runner *runner, const cordon_run *run)
{
    if (!run)
        return;
    mcp_calls_cancel(runner, run);
    struct tool_command *command;
    LIST_FOREACH(command, &runner->commands, link)
        if (command->run == run)
            cancel(command);
}

void tool_runner_stop(struct tool_runner *runner)
{
    mcp_calls_cancel(runner, NULL);
    struct tool_command *command;
    LIST_FOREACH(command, &runner->commands, link)
        cancel(command);

    uint64_t deadline_us = monotonic_us() + (uint64_t)GRACE_MS * 1000;
    for (struct tool_command *next = LIST_FIRST(&runner->commands); (command = next);) {
        next = LIST_NEXT(command, link);
        while (io_wait(command->tree.fd, POLLIN, deadline_us) == 0 &&
               process_tree_receive(&command->tree)) {
        }
        command_free(command);
    }
}
