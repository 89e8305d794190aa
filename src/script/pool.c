#include "script/pool.h"

#include "base/helpers.h"
#include "base/time.h"
#include "script/limits.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
    MAX_REQUESTED = 16,
    EXIT_WAIT_MS = 1000,
    /* Memory beyond a script's limit, for a worker's message buffers and the gaps in its heap. */
    HEAP_SLACK_BYTES = 8 << 20,
};

/* glibc wraps the pidfd calls from 2.36 on, and the packages have to load on 2.34. */
static long signal_process(int pidfd, int signal_number)
{
    return syscall(SYS_pidfd_send_signal, pidfd, signal_number, NULL, 0);
}

int jail_fail(struct error *err, uint32_t step, int errno_value)
{
    static const char *const needs[JAIL_STEP_COUNT] = {
        [JAIL_PARENT] = "tie it to its host, which needs pidfd_open and PR_SET_PDEATHSIG",
        [JAIL_PRIVILEGES] = "drop privileges, which needs capset and PR_SET_NO_NEW_PRIVS",
        [JAIL_CORE_DUMPS] = "turn off core dumps",
        [JAIL_MEMORY] = "limit its memory, which needs /proc and prlimit",
        [JAIL_DESCRIPTORS] = "close its descriptors, which needs close_range (Linux 5.9)",
        [JAIL_SECCOMP] = "install its filter, which needs seccomp (CONFIG_SECCOMP_FILTER)",
        [JAIL_ENGINE] = "start QuickJS",
        [JAIL_FORK] = "create its process",
    };
    return fail_errno(err, errno_value > 0 ? -errno_value : -EIO,
                      "No script can run without a jailed worker, and Cordon could not %s",
                      step < JAIL_STEP_COUNT && needs[step] ? needs[step] : "set one up");
}

/* As the library is loaded, since an upgrade may come before the application's first run. */
__attribute__((constructor)) static void hold_worker(void)
{
    struct error ignored;
    helper_fd(HELPER_WORKER, &ignored);
}

int pool_init(struct pool *pool, const char *path, struct error *err)
{
    *pool = (struct pool){
        .owner = getpid(), .has_own_worker = !path, .control_fd = -1, .zygote_pidfd = -1
    };
    if (path) {
        pool->path = realpath(path, NULL);
        return pool->path ? 0 : fail_errno(err, -errno, "find the worker %s", path);
    }

    int fd = helper_fd(HELPER_WORKER, err);
    if (fd < 0)
        return fd;
    pool->path = strdup(helper_path(HELPER_WORKER));
    return pool->path ? 0 : fail_memory(err);
}

/*
 * The zygote gets its socket and nothing else of the host: no environment, signals or terminal.
 * Unless `program_fd` is zero, that is the program, and closes at the exec.
 */
static int spawn(char *path, int program_fd, int socket_fd, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);

    int rc = posix_spawn_file_actions_adddup2(&files, socket_fd, WIRE_FD);
    int last_fd = MAX(program_fd, WIRE_FD);
    for (int fd = 0; rc == 0 && fd < last_fd; fd++)
        if (fd != WIRE_FD)
            rc = posix_spawn_file_actions_addclose(&files, fd);
    if (rc == 0)
        rc = posix_spawn_file_actions_addclosefrom_np(&files, last_fd + 1);
    struct own_fd_path held = own_fd_path(program_fd);
    if (rc == 0)
        rc = posix_spawn(pid, program_fd ? held.text : path, &files, &attributes,
                         (char *[]){ path, NULL }, (char *[]){ NULL });
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return -rc;
}

int pool_start_zygote(struct pool *pool, struct error *err)
{
    int program_fd = pool->has_own_worker ? helper_fd(HELPER_WORKER, err) : 0;
    if (program_fd < 0)
        return program_fd;

    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(err, -errno, "make a socket for %s", pool->path);
    auto_close int ours = pair[0];
    auto_close int theirs = pair[1];
    pid_t pid = 0;
    int rc = spawn(pool->path, program_fd, theirs, &pid);
    if (rc < 0)
        return fail_errno(err, rc, "start %s", pool->path);

    /* By pidfd, because a host that reaps children itself could let the number be used again. */
    if ((pool->zygote_pidfd = (int)syscall(SYS_pidfd_open, pid, 0)) < 0) {
        rc = jail_fail(err, JAIL_PARENT, errno);
        shutdown(ours, SHUT_RDWR);
        waitpid(pid, NULL, 0);
        return rc;
    }
    pool->control_fd = take_fd(&ours);
    return 0;
}

void pool_stop_zygote(struct pool *pool)
{
    buf_each(&pool->spares, struct worker, spare)
        worker_kill(spare);
    buf_free(&pool->spares);

    /*
     * The zygote is asked to exit, not killed, so that it reaps its workers. Not every init would.
     */
    if (pool->control_fd >= 0)
        shutdown(pool->control_fd, SHUT_RDWR);
    if (pool->zygote_pidfd >= 0) {
        struct pollfd exit = { .fd = pool->zygote_pidfd, .events = POLLIN };
        if (poll(&exit, 1, EXIT_WAIT_MS) <= 0)
            signal_process(pool->zygote_pidfd, SIGKILL);
        siginfo_t info;
        while (waitid(P_PIDFD, (id_t)pool->zygote_pidfd, &info, WEXITED) < 0 && errno == EINTR) {
        }
    }
    close_fd(&pool->zygote_pidfd);
    close_fd(&pool->control_fd);
    pool->requested = 0;
    pool->has_served = false;
}

bool pool_is_inherited(const struct pool *pool)
{
    return pool->owner != getpid();
}

void pool_free(struct pool *pool)
{
    if (pool_is_inherited(pool)) {
        buf_each(&pool->spares, struct worker, spare)
            close_fd(&spare->pidfd);
        close_fd(&pool->zygote_pidfd);
        close_fd(&pool->control_fd);
    }
    pool_stop_zygote(pool);
    free(pool->path);
}

void pool_request(struct pool *pool, size_t count)
{
    while (pool->requested < MAX_REQUESTED &&
           pool->requested + buf_count(&pool->spares, struct worker) < count &&
           send(pool->control_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1)
        pool->requested++;
}

/* Returns 1 if it has added a spare, and 0 if there is no reply yet. */
static int receive_one(struct pool *pool, struct error *err)
{
    struct zygote_reply reply = { 0 };
    int fds[2] = { -1, -1 };
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(fds))];
    } control;
    struct msghdr message = { .msg_iov = &(struct iovec){ &reply, sizeof(reply) },
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = sizeof(control) };
    ssize_t len = recvmsg(pool->control_fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (len < 0 && errno == EAGAIN)
        return 0;
    if (len <= 0)
        return fail(err, -EPIPE, "%s exited before it could start a worker", pool->path);
    if (message.msg_controllen >= sizeof(control.header))
        memcpy(fds, CMSG_DATA(&control.header),
               MIN(control.header.cmsg_len - CMSG_LEN(0), sizeof(fds)));

    pool->requested -= pool->requested > 0;
    struct worker worker = { fds[0], fds[1], reply.pid, reply.address_space_bytes };
    int rc = 1;
    if (len != sizeof(reply) || reply.version != WIRE_VERSION)
        rc = fail(err, -EPROTO, "%s is from another version of Cordon", pool->path);
    else if (reply.step != JAIL_READY || worker.pidfd < 0)
        rc = reply.step ? jail_fail(err, reply.step, reply.errno_value)
                        : jail_fail(err, JAIL_FORK, EMFILE);
    else if (!buf_reserve(&pool->spares, sizeof(worker)))
        rc = fail_memory(err);
    if (rc < 0) {
        pool->spares.failed = false;
        worker_kill(&worker);
        return rc;
    }
    buf_add(&pool->spares, &worker, sizeof(worker));
    return pool->has_served = true;
}

int pool_receive(struct pool *pool, struct error *err)
{
    int rc;
    do
        rc = receive_one(pool, err);
    while (rc > 0 && pool->requested);
    return MIN(rc, 0);
}

bool pool_take(struct pool *pool, struct worker *worker)
{
    while (pool->spares.len) {
        struct worker oldest = buf_items(&pool->spares, struct worker)[0];
        buf_drop_front(&pool->spares, sizeof(oldest));
        /*
         * Skips a worker that was killed while it waited, unless it left a message that says why.
         */
        if (recv(oldest.fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) != 0) {
            *worker = oldest;
            return true;
        }
        worker_kill(&oldest);
    }
    return false;
}

/* Nothing can raise a hard limit, and one that is already lower holds the worker well enough. */
static int set_limit(pid_t pid, __rlimit_resource_t resource, rlim_t most)
{
    struct rlimit inherited;
    if (getrlimit(resource, &inherited) == 0)
        most = MIN(most, inherited.rlim_max);
    return prlimit(pid, resource, &(struct rlimit){ most, most }, NULL);
}

int worker_confine(const struct worker *worker, const struct cordon_limits *limits,
                   struct error *err)
{
    /* If it has gone, its pid may be another's, and its socket will say what happened. */
    if (signal_process(worker->pidfd, 0) < 0)
        return errno == ESRCH ? 0 : jail_fail(err, JAIL_PARENT, errno);
    rlim_t stack = (rlim_t)limits_stack_bytes(limits) + STACK_SLACK_BYTES;
    rlim_t heap = (rlim_t)limits->memory_limit_bytes + limits->memory_limit_bytes / 8;
    rlim_t total = worker->address_space_bytes + stack + heap + HEAP_SLACK_BYTES;
    if ((set_limit(worker->pid, RLIMIT_STACK, stack) < 0 ||
         set_limit(worker->pid, RLIMIT_AS, total) < 0 ||
         set_limit(worker->pid, RLIMIT_CPU, limits->timeout_ms / 1000 + 2) < 0) &&
        errno != ESRCH)
        return jail_fail(err, JAIL_MEMORY, errno);
    return 0;
}

uint64_t worker_cpu_us(const struct worker *worker)
{
    clockid_t clock;
    int rc = clock_getcpuclockid(worker->pid, &clock);
    if (rc == 0)
        return clock_us(clock);
    return rc == ESRCH ? 0 : UINT64_MAX;
}

void worker_kill(struct worker *worker)
{
    if (worker->pidfd >= 0)
        signal_process(worker->pidfd, SIGKILL);
    close_fd(&worker->pidfd);
    close_fd(&worker->fd);
}
