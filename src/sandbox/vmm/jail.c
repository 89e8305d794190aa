/*
 * Assume that the guest has taken over its VMM. That process then has new namespaces of every
 * kind, no capabilities, no variable of ours, the filter, and a read-only root with the system's
 * libraries. Its disks and channels are descriptors, so no folder of the user's is in reach.
 *
 * Root becomes nobody first: a user namespace that root makes still owns root's files.
 */
#include "sandbox/vmm/jail.h"

#include "base/apparmor.h"
#include "base/file.h"
#include "base/folder.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/vmm/kvm.h"
#include "sandbox/vmm/user.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#define NAME_PREFIX "cordon-vmm-"
#define PRELOADED_LIBRARY "/preload.so"

enum {
    FD_INFO = 3,
    FD_FILTER,
    FD_KERNEL,
    FD_INITRD,
    MAX_OPEN_FILES = 512,
    STRAY_WAIT_US = 2000000,
    /* PR_SET_MEMORY_MERGE, from Linux 6.4. */
    SET_MEMORY_MERGE = 67
};

static int find_bubblewrap(char **path, struct error *err)
{
    auto_buf struct buf version = { 0 };
    int rc = process_run((const char *[]){ "bwrap", "--version", NULL }, -1, &version, err);
    if (rc < 0)
        return rc;
    /*
     * 0.9 added --argv0. Before 0.12, a link among the mounts could lead the set-up astray, but no
     * guest can write to anything that is mounted here.
     */
    if (strverscmp(buf_span(&version).data, "bubblewrap 0.9") < 0)
        return fail(err, -ENOTSUP, "sandboxes need bubblewrap 0.9 or later, and this is %.*s",
                    SPAN_ARGS(text_trim_end(buf_span(&version))));
    rc = locate_program("bwrap", path);
    return rc < 0 ? fail_errno(err, rc, "cannot find bwrap") : 0;
}

static void add_mount(struct words *words, const char *option, const char *path)
{
    words_add(words, "%s", option);
    words_add(words, "%s", path);
    words_add(words, "%s", path);
}

static void add_words(struct words *words, const struct jail_plan *plan)
{
    static const char *const libraries[] = { "/usr/lib", "/usr/lib64", "/lib", "/lib64" };
    words_add_all(words, "bwrap --unshare-user --unshare-pid --unshare-net --unshare-ipc "
                         "--unshare-uts --unshare-cgroup --disable-userns --cap-drop ALL "
                         "--uid 65534 --gid 65534 --clearenv --as-pid-1 --die-with-parent "
                         "--hostname vmm --info-fd 3 --seccomp 4 --proc /proc --chdir /");
    for (size_t i = 0; i < ARRAY_LEN(libraries); i++)
        add_mount(words, "--ro-bind-try", libraries[i]);
    for (const char *const *folder = plan->data_folders; folder && *folder; folder++)
        add_mount(words, "--ro-bind-try", *folder);
    add_mount(words, "--ro-bind", plan->program);
    if (plan->has_kvm)
        add_mount(words, "--dev-bind", KVM_DEVICE);
    if (plan->is_firecracker)
        words_add_all(words, "--size 4096 --tmpfs " JAIL_SOCKETS);
    if (plan->kernel_fd >= 0)
        words_add_all(words, "--ro-bind-data 5 " JAIL_KERNEL " --ro-bind-data 6 " JAIL_INITRD);
    if (plan->preloaded_fd) {
        words_add(words, "--ro-bind-data");
        words_add(words, "%d", plan->preloaded_fd);
        words_add_all(words, PRELOADED_LIBRARY " --setenv LD_PRELOAD " PRELOADED_LIBRARY);
    }
    words_add_all(words, "--remount-ro / --argv0");
    words_add(words, NAME_PREFIX "%s", plan->id);
    words_add(words, "%s", plan->program);
    buf_add_span(&words->text, buf_span(&plan->arguments->text));
    words->text.failed |= plan->arguments->text.failed;
}

static int set_limit(int resource, uint64_t value)
{
    struct rlimit limit;
    if (getrlimit((__rlimit_resource_t)resource, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, value);
    return setrlimit((__rlimit_resource_t)resource, &limit);
}

/*
 * A host that shuts down signals every process at once. The VMM must outlast that, so that its
 * supervisor can have the guest write its files. They are blocked, since a VMM sets its own
 * handlers.
 */
static void block_polite_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

static int confine(const void *data)
{
    const struct jail_plan *plan = data;
    block_polite_signals();
    if ((plan->cgroup_fd >= 0 && write(plan->cgroup_fd, "0", 1) < 0) || set_limit(RLIMIT_CORE, 0) ||
        set_limit(RLIMIT_FSIZE, plan->max_file_bytes) || set_limit(RLIMIT_NOFILE, MAX_OPEN_FILES))
        return -errno;
    /* The time of a write to a merged page would tell a guest what another has in its memory. */
    prctl(SET_MEMORY_MERGE, 0, 0, 0, 0);
    /* One touch would take 2 MiB, and none of that could be shared or given back. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    /* When the host runs short of memory, a sandbox goes before anything else does. */
    io_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "500");
    return vmm_user_become(plan->has_kvm ? KVM_DEVICE : NULL);
}

static int read_pid(struct jail *jail, int info_fd, struct error *err)
{
    static const char key[] = "\"child-pid\":";
    auto_buf struct buf info = { 0 };
    int rc = file_read_fd(info_fd, "bubblewrap's report", 4096, &info, err);
    const char *found = strstr(buf_span(&info).data, key);
    jail->pid = found ? (pid_t)strtol(found + strlen(key), NULL, 10) : 0;
    if (rc == 0 && jail->pid > 0) {
        jail->pidfd = pidfd_open(jail->pid, 0);
        /* Older kernels give EINVAL for a process that is reaped during the call. */
        jail->has_ended_early = jail->pidfd < 0 && (errno == ESRCH || errno == EINVAL);
    }
    if (jail->pidfd < 0)
        return fail(err, -EPIPE, "the VMM's jail could not be set up");
    return 0;
}

int jail_start(struct jail *jail, const struct jail_plan *plan, struct error *err)
{
    auto_free char *bubblewrap = NULL;
    int rc = find_bubblewrap(&bubblewrap, err);
    auto_close int filter_fd = rc < 0 ? rc : filter_compile(plan->is_firecracker, err);
    if (filter_fd < 0)
        return filter_fd;
    int output[2] = { -1, -1 }, info[2] = { -1, -1 };
    rc = pipe2(output, O_CLOEXEC | O_NONBLOCK) < 0 || pipe2(info, O_CLOEXEC) < 0 ? -errno : 0;
    jail->output_fd = output[0];
    auto_close int output_fd = output[1];
    auto_close int info_fd = info[0];
    if (rc < 0)
        return fail_errno(err, rc, "cannot start the VMM");

    int fds[MAX_LAUNCH_FDS] = { -1,
                                plan->stdout_fd ? *plan->stdout_fd : output_fd,
                                output_fd,
                                [FD_INFO] = info[1],
                                [FD_FILTER] = filter_fd,
                                [FD_KERNEL] = plan->kernel_fd,
                                [FD_INITRD] = plan->initrd_fd };
    for (size_t i = 0; i < plan->fd_count; i++)
        fds[JAIL_FIRST_FD + i] = plan->fds[i];
    auto_words struct words words = { 0 };
    add_words(&words, plan);
    pid_t bwrap_pid =
        process_spawn(&(struct launch){ bubblewrap, words_finish(&words), (char *[]){ NULL }, fds,
                                        JAIL_FIRST_FD + plan->fd_count, SIGKILL, confine, plan },
                      err);
    close(info[1]);
    if (bwrap_pid < 0)
        return bwrap_pid;
    jail->bwrap_pid = bwrap_pid;
    return read_pid(jail, info_fd, err);
}

const char *jail_advice(struct span output)
{
    /* At the namespace itself, or at the first step that needs a capability in it. */
    static const char *const refusals[] = { "No permissions to", "Permission denied",
                                            "Operation not permitted" };
    bool was_refused = false;
    for (size_t i = 0; i < ARRAY_LEN(refusals); i++)
        was_refused |= memmem(output.data, output.len, refusals[i], strlen(refusals[i])) != NULL;
    bool is_from_set_up = span_starts(output, "bwrap: ") && !span_starts(output, "bwrap: execvp");
    if (was_refused && is_from_set_up && apparmor_restricts_namespaces())
        return ". " APPARMOR_ADVICE;
    return "";
}

/* A link in there would lead from our own root, to any socket of this user's. */
int jail_connect(const struct jail *jail, const char *name)
{
    char path[64];
    struct stat info;
    struct sockaddr_un address = { AF_UNIX };
    snprintf(path, sizeof(path), "/proc/%d/root" JAIL_SOCKETS "/%s", jail->pid, name);
    auto_close int place_fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (place_fd < 0 || fstat(place_fd, &info) < 0)
        return -errno;
    /* Its number may have gone to another jail's process. */
    if (!S_ISSOCK(info.st_mode) || pidfd_send_signal(jail->pidfd, 0, NULL, 0) < 0)
        return -ENOTSOCK;
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", place_fd);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    return take_fd(&fd);
}

struct usage jail_usage(const struct jail *jail)
{
    clockid_t clock;
    if (!jail->bwrap_pid || clock_getcpuclockid(jail->pid, &clock) != 0)
        return jail->usage;
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/status", jail->pid);
    return (struct usage){ clock_us(clock) / 1000,
                           io_read_counter(AT_FDCWD, path, "\nVmHWM:") * 1024 };
}

int jail_stop(struct jail *jail)
{
    if (!jail->bwrap_pid)
        return 0;
    /* Not bubblewrap, which has to collect it for the usage to be counted. */
    if (jail->pidfd >= 0)
        pidfd_send_signal(jail->pidfd, SIGKILL, NULL, 0);
    int status = 0;
    struct rusage used = { 0 };
    while (wait4(jail->bwrap_pid, &status, 0, &used) < 0 && errno == EINTR)
        ;
    jail->usage.cpu_ms = (uint64_t)((used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000 +
                                    (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1000);
    jail->usage.peak_memory_bytes = (uint64_t)used.ru_maxrss * 1024;
    jail->bwrap_pid = 0;
    close_fd(&jail->pidfd);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/*
 * A process that is inside execve() has a program but no words yet, so this waits for them. A
 * kernel thread and a process that has ended have neither.
 */
static bool read_command_line(int process_fd, struct buf *words)
{
    uint64_t deadline_us = monotonic_us() + STRAY_WAIT_US;
    for (;;) {
        auto_close int fd = openat(process_fd, "cmdline", O_RDONLY | O_CLOEXEC);
        struct error ignored;
        if (fd < 0 || file_read_fd(fd, "", 8192, words, &ignored) < 0)
            return false;
        if (words->len)
            return true;
        bool has_program = readlinkat(process_fd, "exe", &(char){ 0 }, 1) > 0;
        if (!has_program || monotonic_us() >= deadline_us)
            return false;
        poll(NULL, 0, 1);
    }
}

static bool is_jail_of(int process_fd, const char *name)
{
    auto_buf struct buf words = { 0 };
    if (!read_command_line(process_fd, &words))
        return false;
    return strcmp(words.data, name) == 0 || (strcmp(words.data, "bwrap") == 0 &&
                                             memmem(words.data, words.len, name, strlen(name) + 1));
}

/*
 * A VMM dies with its supervisor, but for the few milliseconds before bubblewrap has arranged that.
 * One that slips through has run no guest, so it still has its name.
 */
void jail_kill_strays(const char *id)
{
    char name[300];
    snprintf(name, sizeof(name), NAME_PREFIX "%s", id);
    auto_listing DIR *processes = folder_list(AT_FDCWD, "/proc");
    for (const char *entry; (entry = folder_next(processes));) {
        auto_close int pidfd = pidfd_open((pid_t)strtol(entry, NULL, 10), 0);
        auto_close int fd = pidfd < 0 ? -1 : openat(dirfd(processes), entry, O_PATH | O_CLOEXEC);
        if (fd >= 0 && is_jail_of(fd, name) && pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0)
            io_wait(pidfd, POLLIN, monotonic_us() + STRAY_WAIT_US);
    }
}
