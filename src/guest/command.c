/* A forwarder whose other end is a process. */
#include "guest/cgroup.h"
#include "guest/forwarder.h"
#include "guest/task.h"

#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

static void on_status(int fd, short events, void *data)
{
    struct forwarder *forwarder = data;
    char failure[MAX_REASON_BYTES + 1];
    ssize_t count = read(forwarder->status.fd, failure, sizeof(failure));
    if (count <= 0) {
        forwarder_confirm_start(forwarder);
        return;
    }
    forwarder_reply(forwarder, REPLY_FAILED, (struct span){ failure, (size_t)count });
    forwarder_release(forwarder);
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

static bool open_terminal(struct forwarder *forwarder, int streams[3])
{
    forwarder->input.fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (forwarder->input.fd < 0 || unlockpt(forwarder->input.fd) < 0 ||
        !duplicate(forwarder->input.fd, &forwarder->outputs[0].fd))
        return false;
    streams[0] = ioctl(forwarder->input.fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    return streams[0] >= 0 && duplicate(streams[0], &streams[1]) &&
           duplicate(streams[0], &streams[2]);
}

static bool open_shared_pipe(struct shared_pipe **shared, int *ours, int *theirs)
{
    int fds[2];
    if (!(*shared = shared_pipe_new()) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
        return false;
    shared_pipe_use_socket(*shared, *ours = fds[0]);
    *theirs = fds[1];
    return true;
}

static bool open_pipes(struct forwarder *forwarder, int streams[3], enum task task)
{
    bool has_input = task == TASK_RECEIVE_TREE ? open_shared_pipe(&forwarder->input_pipe,
                                                                  &forwarder->input.fd, &streams[0])
                                               : open_pipe(&streams[0], &forwarder->input.fd);
    if (!has_input)
        return false;
    if (task == TASK_UNPACK_ROOT || task == TASK_UNPACK_LAYER || task == TASK_WRITE_FILES ||
        task == TASK_WRITE_FILE)
        fcntl(streams[0], F_SETPIPE_SZ, MAX_PIPE_BYTES);
    bool has_output =
        task == TASK_SEND_TREE
            ? open_shared_pipe(&forwarder->output_pipe, &forwarder->outputs[0].fd, &streams[1])
            : open_pipe(&forwarder->outputs[0].fd, &streams[1]);
    if (!has_output || !open_pipe(&forwarder->outputs[1].fd, &streams[2]))
        return false;
    /* Node queues what a pipe will not take at once, and loses that if it hangs or exits. */
    if (task == TASK_PROGRAM || task == TASK_PACK_ROOT) {
        fcntl(streams[1], F_SETPIPE_SZ, MAX_PIPE_BYTES);
        fcntl(streams[2], F_SETPIPE_SZ, MAX_PIPE_BYTES);
    }
    return true;
}

static int spawn(struct forwarder *forwarder, struct event_base *loop, const struct start *start)
{
    int streams[3] = { -1, -1, -1 };
    auto_close int status_fd = -1;
    bool is_open = (forwarder->has_terminal ? open_terminal(forwarder, streams)
                                            : open_pipes(forwarder, streams, start->task)) &&
                   open_pipe(&forwarder->status.fd, &status_fd) &&
                   forwarder_watch_fds(forwarder, loop, on_status);
    if (is_open)
        command_resize(forwarder->id, start->terminal);
    pid_t pid = is_open ? cgroup_fork(forwarder->id) : -errno;
    if (pid == 0)
        task_run(start, streams, forwarder->input_pipe ?: forwarder->output_pipe, status_fd);
    for (size_t i = 0; i < ARRAY_LEN(streams); i++)
        close_fd(&streams[i]);
    forwarder->pid = MAX(pid, 0);
    return MIN(pid, 0);
}

void command_start(struct event_base *loop, struct stream *stream, uint32_t id,
                   const struct start *start, struct span input)
{
    struct forwarder *forwarder = forwarder_new(stream, input);
    if (!forwarder)
        return;
    forwarder->id = id;
    forwarder->has_terminal = start->terminal.rows > 0;
    int rc = spawn(forwarder, loop, start);
    if (rc < 0)
        forwarder_fail(forwarder, rc, "start a process");
    else
        forwarder_flush_input(forwarder);
}

static struct forwarder *find_forwarder(uint32_t id)
{
    struct forwarder *forwarder;
    LIST_FOREACH(forwarder, &forwarders, link)
        if (!forwarder->is_connection && forwarder->id == id)
            return forwarder;
    return NULL;
}

void command_signal(uint32_t id, int signal_number)
{
    struct forwarder *forwarder = find_forwarder(id);
    if (forwarder && signal_number == SIGKILL)
        forwarder->was_killed = true;
    if (signal_number == SIGKILL)
        cgroup_kill(id);
    /* To its process group, as a terminal does, unless it is too young to have one. */
    if (forwarder && forwarder->pid && kill(-forwarder->pid, signal_number) < 0)
        kill(forwarder->pid, signal_number);
}

void command_resize(uint32_t id, struct terminal_size size)
{
    const struct forwarder *forwarder = find_forwarder(id);
    struct winsize window = { .ws_row = (uint16_t)size.rows, .ws_col = (uint16_t)size.columns };
    if (forwarder && forwarder->has_terminal)
        ioctl(forwarder->outputs[0].fd, TIOCSWINSZ, &window);
}

bool command_is_running(uint32_t id)
{
    const struct forwarder *forwarder = find_forwarder(id);
    return forwarder && forwarder->pid;
}

static void finish_command(struct forwarder *forwarder, int status)
{
    /* The forwarder outlives this call to it, because it still has its pid. */
    if (forwarder->status.fd >= 0)
        on_status(-1, 0, forwarder);
    bool is_out_of_memory = oom_has_ended(forwarder, status);
    forwarder->pid = 0;
    /* All that it wrote is in the pipes by now. What it left running could write for ever. */
    for (size_t i = 0; forwarder->stream && i < ARRAY_LEN(forwarder->outputs); i++)
        forwarder_drain_output(forwarder, i);

    char body[] = { ENDING_EXITED, (char)WEXITSTATUS(status) };
    if (is_out_of_memory) {
        body[0] = ENDING_OUT_OF_MEMORY;
        body[1] = SIGKILL;
    } else if (WIFSIGNALED(status)) {
        body[0] = ENDING_SIGNALLED;
        body[1] = (char)WTERMSIG(status);
    }
    forwarder_reply(forwarder, REPLY_EXIT, (struct span){ body, sizeof(body) });
    forwarder_release(forwarder);
}

void commands_reap(void)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct forwarder *forwarder;
        LIST_FOREACH(forwarder, &forwarders, link)
            if (forwarder->pid == pid)
                break;
        if (forwarder)
            finish_command(forwarder, status);
    }
}
