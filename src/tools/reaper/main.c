/*
 * cordon-reaper PATH ARGV...: runs a tool's program, and ends every process that it starts.
 * tools/process_tree.h has the other side. Every signal is blocked here from the start.
 */
#include "base/cleanup.h"
#include "base/time.h"
#include "tools/process_tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    /* No signal says that a grandchild has become ours. */
    LOOK_AGAIN_MS = 20
};

static struct tree_report report;
static int child_signal_fd;

static void send_report(void)
{
    send(REAPER_SOCKET_FD, &report, sizeof(report), MSG_NOSIGNAL);
}

/* Returns only if that fails. The program keeps the hold too, in case this process is killed. */
static void become_program(char **words, pid_t reaper)
{
    sigset_t none;
    sigemptyset(&none);
    if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == reaper &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execv(words[0], words + 1);
}

/* Returns an errno, or zero. */
static int start_program(char **words)
{
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    child_signal_fd = signalfd(-1, &child_signal, SFD_CLOEXEC | SFD_NONBLOCK);
    if (child_signal_fd < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
        fchdir(REAPER_FOLDER_FD) < 0 || close(REAPER_FOLDER_FD) < 0)
        return errno;

    static volatile int exec_errno;
    pid_t reaper = getpid();
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
    pid_t pid = vfork();
    if (pid == 0) {
        become_program(words, reaper);
        exec_errno = errno;
        _exit(EXIT_FAILURE);
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
    if (pid < 0)
        return errno;
    report.pid = pid;
    return exec_errno;
}

/* Returns whether any process is left. */
static bool reap(void)
{
    struct signalfd_siginfo ignored;
    while (read(child_signal_fd, &ignored, sizeof(ignored)) > 0) {
    }
    bool has_news = false;
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        if (pid == report.pid && !report.has_exited) {
            report.wait_status = status;
            report.has_exited = has_news = true;
        }
    }
    report.has_left_processes = pid == 0;
    if (has_news)
        send_report();
    return pid == 0;
}

/*
 * A child's id cannot pass to another process before it is reaped here. The rest of the tree become
 * children as their parents die, so no wrapper sees its command fail and goes on to its next step.
 */
static void signal_tree(int number)
{
    if (!report.has_exited)
        kill(-report.pid, number);
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        siginfo_t ignored;
        bool is_child = pid > 0 && waitid(P_PID, (id_t)pid, &ignored,
                                          WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
        bool is_signalled = !report.has_exited && is_child && getpgid(pid) == report.pid;
        if (is_child && !is_signalled)
            kill(pid, number);
    }
    if (processes)
        closedir(processes);
}

/* Returns once the tree has ended, or has to be killed. */
static void watch(void)
{
    struct pollfd fds[] = { { REAPER_SOCKET_FD, POLLIN, 0 }, { child_signal_fd, POLLIN, 0 } };
    uint64_t kill_us = NEVER;
    for (uint64_t now_us; reap() && (now_us = monotonic_us()) < kill_us;) {
        int timeout_ms = kill_us == NEVER ? -1 : (int)((kill_us - now_us) / 1000 + 1);
        if (poll(fds, ARRAY_LEN(fds), timeout_ms) <= 0 || !fds[0].revents)
            continue;
        uint32_t grace_ms;
        if (recv(REAPER_SOCKET_FD, &grace_ms, sizeof(grace_ms), 0) != sizeof(grace_ms))
            return;
        kill_us = MIN(kill_us, monotonic_us() + (uint64_t)grace_ms * 1000);
        signal_tree(SIGTERM);
    }
}

int main(int count, char **words)
{
    if (count < 3 || fcntl(REAPER_SOCKET_FD, F_SETFD, FD_CLOEXEC) < 0) {
        fputs("cordon-reaper is for cordon to start\n", stderr);
        return EXIT_FAILURE;
    }
    prctl(PR_SET_NAME, words[0]);
    report.start_errno = start_program(words + 1);
    send_report();
    /* While these copies are open, the program's pipes would not end when it closes them. */
    close_range(STDIN_FILENO, STDERR_FILENO, 0);

    watch();
    while (reap()) {
        signal_tree(SIGKILL);
        poll(&(struct pollfd){ child_signal_fd, POLLIN, 0 }, 1, LOOK_AGAIN_MS);
    }
    _exit(EXIT_SUCCESS);
}
