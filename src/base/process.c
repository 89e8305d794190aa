#include "base/process.h"

#include "base/file.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/text.h"
#include "base/time.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* Gives a descriptor that is to close at the exec the lowest free number from this one on. */
static int move_fd(int *fd, int lowest)
{
    int moved = fcntl(*fd, F_DUPFD_CLOEXEC, lowest);
    if (moved < 0)
        return -errno;
    *fd = moved;
    return 0;
}

/* Closes every descriptor from `first` on, but these two, which may be the same. */
static int close_others(int first, int one, int other)
{
    unsigned low = (unsigned)MIN(one, other), high = (unsigned)MAX(one, other);
    if (low > (unsigned)first)
        close_range((unsigned)first, low - 1, 0);
    if (high > low + 1)
        close_range(low + 1, high - 1, 0);
    return close_range(high + 1, ~0u, 0) < 0 ? -errno : 0;
}

static int place_fds(const struct launch *launch, int *report_fd, int *program_fd)
{
    int moved[MAX_LAUNCH_FDS];
    int count = (int)launch->fd_count;
    int rc = move_fd(report_fd, count);
    if (rc == 0 && *program_fd)
        rc = move_fd(program_fd, count);
    if (rc < 0)
        return rc;
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int i = 0; i < count; i++)
        if ((moved[i] = fcntl(launch->fds[i] < 0 ? null_fd : launch->fds[i], F_DUPFD, count)) < 0)
            return -errno;
    for (int i = 0; i < count; i++)
        if (dup2(moved[i], i) < 0)
            return -errno;
    return close_others(count, *report_fd, *program_fd ?: *report_fd);
}

static int become(const struct launch *launch, pid_t parent, int *report_fd)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    if (chdir("/") < 0)
        return -errno;
    int rc = launch->prepare ? launch->prepare(launch->data) : 0;
    if (rc < 0)
        return rc;
    int program_fd = launch->program_fd;
    rc = place_fds(launch, report_fd, &program_fd);
    if (rc < 0)
        return rc;
    /* Last, because a change of user clears it. */
    if (launch->death_signal &&
        (prctl(PR_SET_PDEATHSIG, launch->death_signal) < 0 || getppid() != parent))
        return -ESRCH;
    if (program_fd)
        fexecve(program_fd, launch->argv, launch->envp);
    else
        execve(launch->path, launch->argv, launch->envp);
    return -errno;
}

pid_t process_spawn(const struct launch *launch, struct error *err)
{
    int report[2], code;
    bool has_words = launch->argv && launch->envp;
    if (!has_words || pipe2(report, O_CLOEXEC) < 0)
        return fail_errno(err, has_words ? -errno : -ENOMEM, "cannot start %s", launch->path);
    auto_close int reading = report[0];
    pid_t parent = getpid(), pid = fork();
    if (pid == 0) {
        code = become(launch, parent, &report[1]);
        io_write(report[1], (struct span){ (const char *)&code, sizeof(code) });
        _exit(127);
    }
    code = -errno;
    close(report[1]);
    if (pid > 0 && io_read(reading, &code, sizeof(code), NEVER) < 0)
        return pid;
    if (pid > 0)
        process_wait(pid);
    return fail_errno(err, code, "cannot start %s", launch->path);
}

pid_t process_spawn_piped(struct launch launch, int *stdout_fd, int *stderr_fd, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, -errno, "cannot start %s", launch.path);
    auto_close int our_stdout_fd = ends[0];
    auto_close int their_stdout_fd = ends[1];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, -errno, "cannot start %s", launch.path);
    auto_close int our_stderr_fd = ends[0];
    auto_close int their_stderr_fd = ends[1];

    int fds[] = { -1, their_stdout_fd, their_stderr_fd };
    launch.fds = fds;
    launch.fd_count = ARRAY_LEN(fds);
    pid_t pid = process_spawn(&launch, err);
    if (pid < 0)
        return pid;

    *stdout_fd = take_fd(&our_stdout_fd);
    *stderr_fd = take_fd(&our_stderr_fd);
    return pid;
}

int process_wait(pid_t pid)
{
    int status;
    while (waitpid(pid, &status, 0) < 0)
        if (errno != EINTR)
            return -errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int process_run(const char *const *argv, int fd, struct buf *output, struct error *err)
{
    auto_free char *path = NULL;
    if (locate_program(argv[0], &path) < 0)
        return fail(err, -ENOENT, "%s is not installed (see cordon doctor)", argv[0]);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, -errno, "cannot start %s", path);
    auto_close int reading = ends[0];
    int fds[] = { -1, ends[1], ends[1], fd };
    pid_t pid = process_spawn(&(struct launch){ path, (char *const *)argv, (char *[]){ NULL }, fds,
                                                ARRAY_LEN(fds), SIGKILL },
                              err);
    close(ends[1]);
    if (pid < 0)
        return pid;
    file_read_fd(reading, path, 4096, output, err);
    close_fd(&reading);
    if (process_wait(pid) != 0)
        return fail(err, -EIO, "%s failed: %.*s", argv[0],
                    SPAN_ARGS(text_trim_end(buf_span(output))));
    return 0;
}

void words_add(struct words *words, const char *format, ...)
{
    char *word;
    va_list args;
    va_start(args, format);
    int len = vasprintf(&word, format, args);
    va_end(args);
    if (len < 0) {
        words->text.failed = true;
        return;
    }
    buf_add(&words->text, word, (size_t)len + 1);
    free(word);
}

void words_add_all(struct words *words, const char *line)
{
    for (size_t len; *(line += strspn(line, " ")); line += len) {
        len = strcspn(line, " ");
        words_add(words, "%.*s", (int)len, line);
    }
}

char *const *words_finish(struct words *words)
{
    for (size_t at = 0; at < words->text.len; at += strlen(words->text.data + at) + 1)
        buf_add(&words->pointers, &(char *){ words->text.data + at }, sizeof(char *));
    buf_add(&words->pointers, &(char *){ NULL }, sizeof(char *));
    return words->text.failed || words->pointers.failed ? NULL
                                                        : buf_items(&words->pointers, char *);
}

void words_free(struct words *words)
{
    buf_free(&words->text);
    buf_free(&words->pointers);
}
