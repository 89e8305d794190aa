#include "tools/link.h"

#include "base/helpers.h"
#include "base/io.h"

#include <errno.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/wait.h>

struct link {
    LIST_ENTRY(link) entry;
    char *tenant;
    int fd; /* Closed once it accepts no more. */
    pid_t pid;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void link_free(struct link *link)
{
    LIST_REMOVE(link, entry);
    close_fd(&link->fd);
    free(link->tenant);
    free(link);
}

static pid_t spawn(const struct mcp_server *server, const char *tenant, int fd, struct error *err)
{
    int reaper_fd = helper_fd(HELPER_REAPER, err);
    if (reaper_fd < 0)
        return reaper_fd;

    auto_words struct words ours = { 0 };
    words_add(&ours, LINK_VARIABLE "=%s", server->settings.json.data);
    int fds[] = { fd, -1, STDERR_FILENO, server->folder_fd, reaper_fd };
    struct launch launch = { NULL, (char *[]){ "cordon-link", NULL },
                             environment_for_tool(tenant, &ours), fds, ARRAY_LEN(fds) };
    return helper_spawn(HELPER_LINK, launch, err);
}

static int start(struct mcp_server *server, const char *tenant, int request_fd, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno(err, -errno, "cannot start a link");
    auto_close int ours = ends[0];
    auto_close int theirs = ends[1];
    auto_free struct link *link = calloc(1, sizeof(*link));
    auto_free char *name = strdup(tenant ?: "");
    int rc = link && name ? io_send_fd(ours, span_of("."), request_fd) : -ENOMEM;
    if (rc < 0)
        return fail_errno(err, rc, "cannot start a link");
    if ((link->pid = spawn(server, tenant, theirs, err)) < 0)
        return link->pid;
    link->tenant = take_pointer(&name);
    link->fd = take_fd(&ours);
    struct link *started = take_pointer(&link);
    LIST_INSERT_HEAD(&server->links, started, entry);
    return 0;
}

static int hand_over(struct mcp_server *server, const char *tenant, int fd, struct error *err)
{
    for (struct link *link = LIST_FIRST(&server->links), *next; link; link = next) {
        next = LIST_NEXT(link, entry);
        if (link->fd >= 0 && strcmp(link->tenant, tenant ?: "") == 0) {
            int rc = io_send_fd(link->fd, span_of("."), fd);
            if (rc != -EPIPE && rc != -ECONNRESET)
                return rc < 0 ? fail_errno(err, rc, "cannot reach its link") : 0;
            close_fd(&link->fd);
        }
        if (link->fd < 0 && waitpid(link->pid, NULL, WNOHANG) != 0)
            link_free(link);
    }
    return start(server, tenant, fd, err);
}

int link_connect(struct mcp_server *server, const char *tenant, const struct link_options *options,
                 struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, -errno, "cannot reach its link");
    auto_close int ours = ends[0];
    auto_close int theirs = ends[1];
    int rc = io_send_fd(ours, span_of("."), options->hold_fd);
    if (rc == 0)
        rc = io_write(ours, (struct span){ (const char *)options, sizeof(*options) });
    if (rc < 0)
        return fail_errno(err, rc, "cannot reach its link");

    pthread_mutex_lock(&lock);
    rc = hand_over(server, tenant, theirs, err);
    pthread_mutex_unlock(&lock);
    return rc < 0 ? rc : take_fd(&ours);
}

void links_end(struct mcp_server *servers, size_t count)
{
    LIST_HEAD(, link) ending = LIST_HEAD_INITIALIZER(ending);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++) {
        for (struct link *link; (link = LIST_FIRST(&servers[i].links));) {
            close_fd(&link->fd);
            LIST_REMOVE(link, entry);
            LIST_INSERT_HEAD(&ending, link, entry);
        }
    }
    pthread_mutex_unlock(&lock);

    /* Without the lock, which calls of other tools need meanwhile. */
    for (struct link *link = LIST_FIRST(&ending), *next; link; link = next) {
        next = LIST_NEXT(link, entry);
        process_wait(link->pid);
        link_free(link);
    }
}
