/*
 * The killer sends a plain SIGKILL. But it first counts the kill in the victim's cgroup, and it
 * names the victim in the kernel's log before that can exit: see __oom_kill_process().
 *
 * The victim is often a child of the main process. A shell then exits with 137, and a wrapper such
 * as timeout or sudo kills itself. Either does so at once, so a command that has run on for a while
 * has survived that kill, and a later SIGKILL is someone else's.
 */
#include "guest/oom.h"

#include "base/time.h"
#include "guest/cgroup.h"
#include "guest/forwarder.h"

#include <signal.h>
#include <sys/wait.h>

#define VICTIM_PREFIX ": Killed process "

enum {
    SURVIVED_AFTER_US = 5 * 1000000,
    /* A read of the log fails unless it has room for a whole record. */
    MAX_RECORD_BYTES = 8192
};

static int log_fd = -1;

static void note_victim(pid_t victim)
{
    struct forwarder *command;
    LIST_FOREACH(command, &forwarders, link)
        if (command->pid && command->pid == victim)
            command->oom_kills.has_main_process = true;
}

/* Returns whether there may have been a kill. */
static bool read_log(void)
{
    bool has_news = false;
    for (;;) {
        char record[MAX_RECORD_BYTES + 1];
        ssize_t len = read(log_fd, record, MAX_RECORD_BYTES);
        /* EPIPE says that records have been overwritten, and the next read goes on after them. */
        if (len <= 0 && (len == 0 || errno != EPIPE))
            return has_news;

        record[MAX(len, 0)] = '\0';
        const char *victim = strstr(record, VICTIM_PREFIX);
        if (victim)
            note_victim((pid_t)strtol(victim + strlen(VICTIM_PREFIX), NULL, 10));
        has_news |= victim || len < 0;
    }
}

static void count_kills(struct forwarder *command)
{
    uint64_t count = cgroup_count_oom_kills(command->id);
    if (count <= command->oom_kills.count)
        return;
    command->oom_kills.count = count;
    command->oom_kills.latest_us = monotonic_us();
}

static void on_log(int fd, short events, void *data)
{
    if (!read_log())
        return;
    struct forwarder *command;
    LIST_FOREACH(command, &forwarders, link)
        if (command->pid)
            count_kills(command);
}

int oom_watch(struct event_base *loop, struct error *err)
{
    log_fd = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (log_fd < 0 || lseek(log_fd, 0, SEEK_END) < 0)
        return fail_errno(err, -errno, "open the kernel's log");

    struct event *readable = event_new(loop, log_fd, EV_READ | EV_PERSIST, on_log, NULL);
    return readable && event_add(readable, NULL) == 0 ? 0 : fail_memory(err);
}

bool oom_has_ended(struct forwarder *command, int status)
{
    bool is_sigkill =
        WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 128 + SIGKILL;
    if (!is_sigkill)
        return false;

    on_log(log_fd, EV_READ, NULL);
    count_kills(command);
    const struct oom_kills *kills = &command->oom_kills;
    if (!kills->count)
        return false;
    if (kills->has_main_process)
        return true;
    return !command->was_killed && monotonic_us() - kills->latest_us < SURVIVED_AFTER_US;
}
