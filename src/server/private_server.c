#include "server/private_server.h"

#include "api/dispatch.h"
#include "base/time.h"
#include "protocol/supervisor.h"
#include "sandbox/machine_folder.h"
#include "server/listener.h"
#include "server/streams.h"
#include "service/sandboxes/background.h"

#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>

enum {
    /* Its program may be stopped in a debugger, or feed a file from something slow. */
    PATIENCE_MS = 24 * 3600 * 1000,
    MAX_ENDING_US = 5000000
};

static int listen_in(const char *folder, int *path_fd)
{
    auto_close int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return -errno;

    auto_close int fd = socket_listen(folder_fd);
    if (fd < 0)
        return fd;

    *path_fd = openat(folder_fd, MACHINE_SOCKET, O_PATH | O_CLOEXEC);
    int rc = *path_fd < 0 ? -errno : take_fd(&fd);
    unlinkat(folder_fd, MACHINE_SOCKET, 0);
    return rc;
}

/* Returns the socket, to which only `path_fd` then leads. So a kill leaves nothing behind. */
static int listen_without_name(const struct service *service, int *path_fd, struct error *err)
{
    auto_buf struct buf folder = { 0 };
    buf_printf(&folder, "%s/socket-XXXXXX", service_home(service));
    if (folder.failed)
        return fail_memory(err);
    if (!mkdtemp(folder.data))
        return fail_errno(err, -errno, "cannot create a folder in %s", service_home(service));

    int fd = listen_in(folder.data, path_fd);
    rmdir(folder.data);
    return fd < 0 ? fail_errno(err, fd, "cannot listen in %s", service_home(service)) : fd;
}

static void on_unwanted(int fd, short events, void *loop)
{
    event_base_loopbreak(loop);
}

/* Its input alone would not do, since a child that the program has forked holds that open too. */
static int watch_program(struct event_base *loop, struct error *err)
{
    int parent_fd = pidfd_open(getppid(), 0);
    if (parent_fd < 0)
        return fail_errno(err, -errno, "cannot watch the program that wants a sandbox");
    if (event_base_once(loop, parent_fd, EV_READ, on_unwanted, loop, NULL) < 0 ||
        event_base_once(loop, STDIN_FILENO, EV_READ, on_unwanted, loop, NULL) < 0)
        return fail(err, ERR_INVALID, "--private is for the packages, and needs a pipe for input");
    return 0;
}

static void on_child_ended(int number, short events, void *data)
{
    monitor_reap_children();
}

/* Each pause ends a supervisor. */
static int watch_children(struct event_base *loop, struct error *err)
{
    static struct event *watcher;
    watcher = evsignal_new(loop, SIGCHLD, on_child_ended, NULL);
    return watcher && event_add(watcher, NULL) == 0 ? 0 : fail_memory(err);
}

/* After a wake, only the release of its stream kills the command of an exec. */
static void end_streams(struct event_base *loop)
{
    uint64_t until_us = monotonic_us() + MAX_ENDING_US;
    while (streams_are_awaited() && monotonic_us() < until_us) {
        streams_cut_all();
        event_base_loop(loop, EVLOOP_ONCE);
    }
}

int private_server_run(struct service *service, const struct private_program *program,
                       struct error *err)
{
    /* Threads may still use these after the return. */
    static struct server server;
    static struct listener listener = { dispatch, &server };
    static struct event_base *loop;
    server = (struct server){ service, NULL, PATIENCE_MS, program };
    listeners_limit(SIZE_MAX);
    int rc = streams_create_loop(&loop, err);
    if (rc < 0)
        return rc;

    rc = streams_set_up(loop, service, err);
    if (rc < 0)
        return rc;

    rc = watch_program(loop, err);
    if (rc < 0)
        return rc;

    rc = watch_children(loop, err);
    if (rc < 0)
        return rc;

    int path_fd = -1;
    int fd = listen_without_name(service, &path_fd, err);
    if (fd < 0)
        return fd;

    rc = listener_accept_on(&listener, loop, fd, err);
    if (rc < 0)
        return rc;

    dprintf(STDOUT_FILENO, "{\"socket\":\"/proc/%d/fd/%d\"}\n", getpid(), path_fd);
    event_base_dispatch(loop);
    end_streams(loop);
    return 0;
}
