#include "tools/process_tree.h"

#include "base/helpers.h"
#include "base/io.h"
#include "base/time.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>

enum {
    /* A process cannot be killed while it is stuck in the kernel, or if it is another user's. */
    KILL_WAIT_US = 1000000
};

/* Without "cordon" in it, so that `pkill cordon` leaves it to clean up. */
#define REAPER_NAME "tool-reaper"

_Static_assert((int)REAPER_FD_COUNT <= (int)LOWEST_HELPER_FD, "or one would replace the program");

/* Through copies with higher numbers, so that placing one descriptor overwrites no other. */
static int place_fds(posix_spawn_file_actions_t *actions, const int fds[REAPER_FD_COUNT],
                     int copies[REAPER_FD_COUNT])
{
    for (int number = 0; number < REAPER_FD_COUNT; number++) {
        if (fds[number] >= 0) {
            copies[number] = fcntl(fds[number], F_DUPFD_CLOEXEC, REAPER_FD_COUNT);
            if (copies[number] < 0)
                return -errno;
        }
        int code = fds[number] < 0
                       ? posix_spawn_file_actions_addclose(actions, number)
                       : posix_spawn_file_actions_adddup2(actions, copies[number], number);
        if (code)
            return -code;
    }
    return 0;
}

/* In a process group of its own and deaf to signals, so that what ends its owner spares it. */
static int spawn_reaper(const char *path, char *const *words, char *const *environment,
                        const int fds[REAPER_FD_COUNT], pid_t *pid)
{
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETSIGMASK);

    posix_spawn_file_actions_t actions;
    int copies[REAPER_FD_COUNT] = { [0 ... REAPER_FD_COUNT - 1] = -1 };
    posix_spawn_file_actions_init(&actions);
    int rc = place_fds(&actions, fds, copies);
    if (rc == 0)
        rc = -posix_spawn(pid, path, &actions, &attributes, words, environment);

    for (size_t i = 0; i < ARRAY_LEN(copies); i++)
        close_fd(&copies[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return rc;
}

int process_tree_start(const struct tree_launch *launch, struct process_tree *out,
                       struct error *err)
{
    int reaper_fd = helper_fd(HELPER_REAPER, err);
    if (reaper_fd < 0)
        return reaper_fd;

    int program_fd = launch->is_http_helper ? helper_fd(HELPER_HTTP, err) : -1;
    if (launch->is_http_helper && program_fd < 0)
        return program_fd;

    auto_words struct words words = { 0 };
    struct own_fd_path given = own_fd_path(REAPER_PROGRAM_FD);
    words_add(&words, REAPER_NAME);
    words_add(&words, "%s", launch->is_http_helper ? given.text : launch->path);
    for (char *const *word = launch->argv; *word; word++)
        words_add(&words, "%s", *word);
    char *const *argv = words_finish(&words);
    if (!argv)
        return fail_memory(err);

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, -errno, "cannot start %s", launch->path);
    auto_close int ours = ends[0];
    auto_close int theirs = ends[1];
    int fds[REAPER_FD_COUNT] = { launch->stdio[0],  launch->stdio[1], launch->stdio[2], theirs,
                                 launch->folder_fd, launch->hold_fd,  program_fd };
    pid_t reaper;
    int rc = spawn_reaper(own_fd_path(reaper_fd).text, argv, launch->envp, fds, &reaper);
    if (rc < 0)
        return fail_errno(err, rc, "cannot start %s", launch->path);

    *out = (struct process_tree){ .reaper = reaper, .fd = take_fd(&ours) };
    return 0;
}

bool process_tree_receive(struct process_tree *tree)
{
    if (!tree->reaper)
        return false;
    struct tree_report report;
    ssize_t count;
    /* A reset comes first if the reaper left a request unread, and its last report follows. */
    do
        count = recv(tree->fd, &report, sizeof(report), 0);
    while (count < 0 && (errno == EINTR || errno == ECONNRESET));
    if (count == sizeof(report)) {
        tree->report = report;
        return true;
    }

    /* If someone has killed the reaper, the program's group is all that can still be found. */
    bool was_killed = process_wait(tree->reaper) == 128 + SIGKILL;
    if (was_killed && tree->report.pid > 0 && !tree->report.has_exited)
        kill(-tree->report.pid, SIGKILL);
    tree->reaper = 0;
    return false;
}

void process_tree_terminate(const struct process_tree *tree, uint32_t grace_ms)
{
    send(tree->fd, &grace_ms, sizeof(grace_ms), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void process_tree_kill(const struct process_tree *tree)
{
    shutdown(tree->fd, SHUT_WR);
}

void process_tree_free(struct process_tree *tree)
{
    if (tree->reaper) {
        process_tree_kill(tree);
        uint64_t deadline_us = monotonic_us() + KILL_WAIT_US;
        while (io_wait(tree->fd, POLLIN, deadline_us) == 0 && process_tree_receive(tree)) {
        }
    }
    close_fd(&tree->fd);
}
