/* A job whose other end is a process. */
#include "base/io.h"
#include "guest/group.h"
#include "guest/job.h"
#include "guest/task.h"

#include <errno.h>
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

static void on_status(int fd, short events, void *data)
{
    struct job *job = data;
    char failure[MAX_REASON_BYTES + 1];
    ssize_t count = read(job->status.fd, failure, sizeof(failure));
    if (count <= 0) {
        job_confirm_start(job);
        return;
    }
    job_reply(job, REPLY_FAILED, (struct span){ failure, (size_t)count });
    job_let_go(job);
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
    if (task == TASK_UNPACK_ROOT || task == TASK_WRITE_FILES)
        fcntl(streams[0], F_SETPIPE_SZ, MAX_PIPE_BYTES);
    if (!(task == TASK_SEND_TREE ? open_lane(&job->output_lane, &job->outputs[0].fd, &streams[1])
                                 : open_pipe(&job->outputs[0].fd, &streams[1])))
        return false;
    if (!open_pipe(&job->outputs[1].fd, &streams[2]))
        return false;
    /* Node queues what a pipe will not take at once, and loses that if it hangs or exits. */
    if (task == TASK_PROGRAM) {
        fcntl(streams[1], F_SETPIPE_SZ, MAX_PIPE_BYTES);
        fcntl(streams[2], F_SETPIPE_SZ, MAX_PIPE_BYTES);
    }
    return true;
}

static int spawn(struct job *job, struct event_base *loop, const struct start *start)
{
    int streams[3] = { -1, -1, -1 };
    auto_close int status_fd = -1;
    bool is_open =
        (job->has_terminal ? open_terminal(job, streams) : open_pipes(job, streams, start->task)) &&
        open_pipe(&job->status.fd, &status_fd) && job_open_ends(job, loop, on_status);
    if (is_open)
        command_resize(job->id, start->terminal);
    pid_t pid = is_open ? group_fork(job->id) : -errno;
    if (pid == 0)
        task_run(start, streams, job->input_lane ?: job->output_lane, status_fd);
    for (size_t i = 0; i < ARRAY_LEN(streams); i++)
        close_fd(&streams[i]);
    job->pid = MAX(pid, 0);
    return MIN(pid, 0);
}

void command_start(struct event_base *loop, struct stream *stream, uint32_t id,
                   const struct start *start, struct span input)
{
    struct job *job = job_new(stream, input);
    if (!job)
        return;
    job->id = id;
    job->has_terminal = start->terminal.rows > 0;
    int rc = spawn(job, loop, start);
    if (rc < 0)
        job_give_up(job, rc, "start a process");
    else
        job_flush_input(job);
}

static struct job *find_job(uint32_t id)
{
    struct job *job;
    LIST_FOREACH(job, &jobs, link)
        if (!job->is_connection && job->id == id)
            return job;
    return NULL;
}

void command_signal(uint32_t id, int signal_number)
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

void command_resize(uint32_t id, struct terminal_size size)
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
        job_drain_output(job, i);

    char body[] = { ENDING_EXITED, (char)WEXITSTATUS(status) };
    if (WIFSIGNALED(status)) {
        bool is_oom = WTERMSIG(status) == SIGKILL && has_run_out_of_memory() && !job->was_killed;
        body[0] = is_oom ? ENDING_OUT_OF_MEMORY : ENDING_SIGNALLED;
        body[1] = (char)WTERMSIG(status);
    }
    job_reply(job, REPLY_EXIT, (struct span){ body, sizeof(body) });
    job_let_go(job);
}

void commands_reap(void)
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
