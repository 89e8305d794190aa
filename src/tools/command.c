#include "tools/command.h"

#include "base/text.h"
#include "base/time.h"
#include "tools/arguments.h"
#include "tools/environment.h"
#include "tools/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sysexits.h>

enum {
    READ_BYTES = 64 * 1024,
    KEPT_STDERR_BYTES = 2048,
    GRACE_MS = 1000,
    EXIT_CANNOT_RUN = 127
};
enum {
    OUTPUT,
    ERRORS,
    EXIT,
    SOURCE_COUNT
};

struct command {
    LIST_ENTRY(command) link;
    const struct commands *owner;
    const cordon_run *run;
    cordon_call *call; /* NULL once it has been cancelled. */
    size_t max_output_bytes;
    pid_t pid; /* Unreaped, so that it also names the group. Zero if there is no process. */
    int fds[SOURCE_COUNT];
    struct event *events[SOURCE_COUNT];
    struct buf text[EXIT];
};

static int reap(struct command *command)
{
    int status = 0;
    while (command->pid > 0 && waitpid(command->pid, &status, 0) < 0 && errno == EINTR) {
    }
    command->pid = 0;
    return status;
}

static void command_free(struct command *command)
{
    if (command->pid > 0)
        kill(-command->pid, SIGKILL);
    reap(command);
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        if (command->events[i])
            event_free(command->events[i]);
        close_fd(&command->fds[i]);
    }
    buf_free(&command->text[OUTPUT]);
    buf_free(&command->text[ERRORS]);
    LIST_REMOVE(command, link);
    free(command);
}

static bool overflows(const struct command *command)
{
    return command->text[OUTPUT].len > command->max_output_bytes;
}

/* Returns how many bytes it read. */
static size_t read_some(struct command *command, size_t source)
{
    char bytes[READ_BYTES];
    ssize_t count = read(command->fds[source], bytes, sizeof(bytes));
    if (count == 0)
        event_del(command->events[source]);
    if (count <= 0)
        return 0;
    struct buf *text = &command->text[source];
    buf_add(text, bytes, (size_t)count);
    if (source == ERRORS && text->len > KEPT_STDERR_BYTES)
        buf_drop_front(text, text->len - KEPT_STDERR_BYTES);
    return (size_t)count;
}

/* By someone else, such as a shutdown or the kernel short of memory, and so at any point. */
static bool was_killed(int status)
{
    int number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    return number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP;
}

static bool is_lost(const struct cordon_call_info *call, int status)
{
    const struct tool *tool = call->function_data;
    return !(call->flags & CORDON_IDEMPOTENT) &&
           (was_killed(status) || (tool->endpoint && WEXITSTATUS(status) == EXIT_OUTCOME_UNKNOWN));
}

void commands_tell_owner(const struct commands *commands, cordon_call *call)
{
    if (commands->on_answered)
        commands->on_answered(call);
}

static void answer_failure(struct command *command, int status, struct span output)
{
    json_t *printed = json_loadb(output.data, output.len, JSON_REJECT_DUPLICATES, NULL);
    const char *message =
        json_string_value(json_object_get(json_object_get(printed, "error"), "message"));

    auto_buf struct buf cause = { 0 };
    if (WIFEXITED(status))
        buf_printf(&cause, "the command exited with status %d", WEXITSTATUS(status));
    else
        buf_printf(&cause, "the command was killed by signal %d", WTERMSIG(status));
    struct span said[] = { text_trim_end(buf_span(&command->text[ERRORS])),
                           message ? span_of(message) : utf8_cut(output, KEPT_STDERR_BYTES) };
    for (size_t i = 0; i < ARRAY_LEN(said); i++) {
        buf_add_str(&cause, said[i].len ? ": " : "");
        text_add_clean(&cause, said[i]);
    }
    if (is_lost(cordon_call_info(command->call), status))
        cordon_call_lost(command->call, cause.data);
    else
        cordon_call_fail(command->call, &(struct cordon_failure){ .cause = cause.data,
                                                                  .public_message = message });
    json_decref(printed);
}

static void answer(struct command *command)
{
    if (overflows(command))
        kill(-command->pid, SIGKILL);
    int status = reap(command);
    struct span output = buf_span(&command->text[OUTPUT]);
    if (!overflows(command))
        output = text_trim_end(text_skip_bom(output));
    const char *json = output.len ? output.data : NULL;

    if (command->text[OUTPUT].failed)
        cordon_call_fail(command->call, &(struct cordon_failure){ .cause = "out of memory" });
    else if (overflows(command) || status == 0)
        cordon_call_return(command->call, json, output.len);
    else if (WIFEXITED(status) && WEXITSTATUS(status) == EX_TEMPFAIL)
        cordon_call_interrupt(command->call, json, output.len);
    else
        answer_failure(command, status, output);
    commands_tell_owner(command->owner, command->call);
    command_free(command);
}

static void on_ready(evutil_socket_t fd, short what, void *data)
{
    struct command *command = data;
    if (!command->call && what & EV_TIMEOUT) {
        kill(-command->pid, SIGKILL);
        return;
    }
    if (!command->call) {
        command_free(command);
        return;
    }
    if (fd != command->fds[EXIT]) {
        read_some(command, fd == command->fds[OUTPUT] ? OUTPUT : ERRORS);
        if (overflows(command))
            answer(command);
        return;
    }
    /* Only what the pipes can be holding: a process that it left behind may keep writing. */
    for (size_t source = OUTPUT; source <= ERRORS; source++) {
        ssize_t left = fcntl(command->fds[source], F_GETPIPE_SZ);
        for (size_t count = 1; count && left > 0 && !overflows(command); left -= (ssize_t)count)
            count = read_some(command, source);
    }
    answer(command);
}

/* Returns an array of pointers, some of them into `ours`. */
static struct buf environment_for(const struct cordon_call_info *call, const char *tenant,
                                  struct buf *ours)
{
    const struct tool *tool = call->function_data;
    buf_printf(ours, "CORDON_IDEMPOTENCY_KEY=%s%c", call->idempotency_key, '\0');
    if (call->resolution)
        buf_printf(ours, "CORDON_RESOLUTION=%s%c", call->resolution, '\0');
    if (tool->endpoint)
        buf_printf(ours, "CORDON_HTTP=%s%cCORDON_MAX_OUTPUT_BYTES=%zu%c", tool->endpoint, '\0',
                   call->max_output_bytes, '\0');
    return environment_for_tool(tenant, ours);
}

static _Noreturn void become(const struct tool *tool, char **environment, const int stdio[3],
                             pid_t parent)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    /* It dies with us, so that it cannot have its effect after a person has found that it had none.
     */
    if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0 &&
        getppid() == parent && fchdir(tool->folder_fd) == 0 && dup2(stdio[0], 0) >= 0 &&
        dup2(stdio[1], 1) >= 0 && dup2(stdio[2], 2) >= 0)
        execve(tool->program, (char **)tool->argv, environment);
    dprintf(stdio[2], "cannot run %s: %s%s", tool->program, strerrordesc_np(errno),
            errno == ENOENT || errno == ENOEXEC ? " (check its #! line, and its line endings)"
                                                : "");
    _exit(EXIT_CANNOT_RUN);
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

static int spawn(struct command *command, const struct cordon_call_info *call,
                 const char *arguments, const char *tenant)
{
    auto_buf struct buf variables = { 0 };
    auto_buf struct buf environment = environment_for(call, tenant, &variables);
    if (environment.failed)
        return -ENOMEM;

    /* A file, not a pipe, so that a command that never reads its arguments blocks nothing. */
    auto_close int input = memfd_create("arguments", MFD_CLOEXEC);
    auto_close int output = -1;
    auto_close int errors = -1;
    if (input < 0 || dprintf(input, "%s\n", arguments) < 0 || lseek(input, 0, SEEK_SET) < 0 ||
        open_pipe(&command->fds[OUTPUT], &output) < 0 ||
        open_pipe(&command->fds[ERRORS], &errors) < 0)
        return -errno;

    /* Until it has reset them, the child would run our signal handlers. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t parent = getpid(), pid = fork();
    if (pid == 0)
        become(call->function_data, buf_items(&environment, char *),
               (int[]){ input, output, errors }, parent);
    int rc = pid < 0 ? -errno : 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (rc < 0)
        return rc;

    command->pid = pid;
    setpgid(pid, pid); /* Here too, so that the group exists before anyone signals it. */
    return (command->fds[EXIT] = pidfd_open(pid, 0)) < 0 ? -errno : 0;
}

static void start(struct commands *commands, cordon_call *call, const char *arguments,
                  const char *tenant)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    struct command *command = malloc(sizeof(*command));
    int rc = -ENOMEM;
    if (command) {
        *command = (struct command){ .owner = commands,
                                     .run = info->run,
                                     .call = call,
                                     .max_output_bytes = info->max_output_bytes,
                                     .fds = { -1, -1, -1 } };
        LIST_INSERT_HEAD(&commands->running, command, link);
        rc = spawn(command, info, arguments, tenant);
    }
    for (size_t i = 0; rc == 0 && i < SOURCE_COUNT; i++) {
        command->events[i] =
            event_new(commands->base, command->fds[i], EV_READ | EV_PERSIST, on_ready, command);
        if (!command->events[i] || event_add(command->events[i], NULL) < 0)
            rc = -ENOMEM;
    }
    if (rc == 0)
        return;

    struct error err;
    error_format(&err, -rc, "cannot start the command");
    if (command)
        command_free(command);
    cordon_call_fail(call, &(struct cordon_failure){ .cause = err.message });
    commands_tell_owner(commands, call);
}

void commands_start(struct commands *commands, cordon_call *call, const char *tenant)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    const struct tool *tool = info->function_data;
    struct span given = { info->arguments, info->arguments_len };
    auto_buf struct buf plain = { 0 };
    struct error err;
    /* Checked once more, since the schema may have changed while the run was paused. */
    if (tool->schema && arguments_read(tool, given, &plain, &err) < 0) {
        cordon_call_fail(call, &(struct cordon_failure){ .public_message = err.message,
                                                         .public_name = "TypeError" });
        commands_tell_owner(commands, call);
    } else if (tool->server) {
        remotes_start(commands, call, buf_span(&plain), tenant);
    } else {
        start(commands, call, tool->schema ? plain.data : given.data, tenant);
    }
}

void commands_cancel(struct commands *commands, const cordon_run *run)
{
    struct command *command;
    if (run)
        remotes_cancel(commands, run);
    LIST_FOREACH(command, &commands->running, link) {
        if (!command->call || command->run != run)
            continue;
        command->call = NULL;
        kill(-command->pid, SIGTERM);
        event_del(command->events[OUTPUT]);
        event_del(command->events[ERRORS]);
        event_add(command->events[EXIT], &(struct timeval){ GRACE_MS / 1000 });
    }
}

void commands_stop(struct commands *commands)
{
    struct command *command;
    remotes_cancel(commands, NULL);
    LIST_FOREACH(command, &commands->running, link)
        kill(-command->pid, SIGTERM);

    uint64_t deadline_ms = monotonic_us() / 1000 + GRACE_MS;
    for (struct command *next = LIST_FIRST(&commands->running); (command = next);) {
        next = LIST_NEXT(command, link);
        uint64_t now_ms = monotonic_us() / 1000;
        poll(&(struct pollfd){ .fd = command->fds[EXIT], .events = POLLIN }, 1,
             now_ms < deadline_ms ? (int)(deadline_ms - now_ms) : 0);
        command_free(command);
    }
}
