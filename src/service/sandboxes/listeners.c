#include "service/sandboxes/listeners.h"

#include "base/file.h"
#include "base/process.h"
#include "sandbox/network_log.h"
#include "sandbox/port_listener.h"
#include "sandbox/vmm/host.h"
#include "service/sandboxes/internal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum {
    /* In case its state folder is removed. */
    LOOK_EVERY_MS = 5000,
    /* So that a stream of connections cannot have it try all the time. */
    RETRY_MS = 1000
};

/* Its owner has no other way to hear of it. */
static void log_failure(const struct context *context, const struct sandbox_row *row,
                        struct error *err)
{
    error_format(err, 0, "a connection to a published port could not wake the sandbox: %s",
                 err->message);
    struct log_name name = network_log_name(row->id, "");
    network_log_add(context->paths->logs_fd, &name, 0,
                    (struct span[LOG_FIELD_COUNT]){ [LOG_KIND] = span_of("gateway"),
                                                    [LOG_VERDICT] = span_of("fail"),
                                                    [LOG_REASON] = span_of(err->message) });
}

static int wake(const char *disk, struct error *err)
{
    auto_service struct service *service = NULL;
    auto_context struct context context = { 0 };
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = service_open(&(struct service_settings){ 0 }, &service, err);
    if (rc < 0)
        return rc;

    rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    rc = sandbox_row_find_by_disk(context.store, disk, &sandbox.row, err);
    if (rc < 0)
        return rc;

    rc = sandbox_wake_for_port(&context, &sandbox, err);
    if (rc < 0)
        log_failure(&context, &sandbox.row, err);
    return rc;
}

/* In a child, since the new supervisor asks this process for the ports. Returns a pidfd. */
static int start_waking(const char *disk, pid_t *child)
{
    *child = fork();
    if (*child != 0)
        return *child < 0 ? -1 : pidfd_open(*child, 0);

    struct error err;
    closefrom(STDERR_FILENO + 1);
    _exit(wake(disk, &err) < 0);
}

static void reset_waiting(const struct port_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        for (int fd; (fd = accept4(list->ports[i].fd, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd))
            setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    }
}

static bool is_removed(int fd)
{
    struct stat info;
    return fstat(fd, &info) < 0 || !info.st_nlink;
}

static void await_taker(const char *disk, const struct port_list *list)
{
    enum {
        TAKER,
        WAKER,
        FIRST_PORT
    };
    struct pollfd fds[FIRST_PORT + MAX_PUBLISHED_PORTS] = { { LISTENER_SOCKET, POLLIN },
                                                            { -1, POLLIN } };
    for (size_t i = 0; i < list->count; i++)
        fds[FIRST_PORT + i] = (struct pollfd){ list->ports[i].fd, POLLIN };

    pid_t child = 0;
    while (!is_removed(LISTENER_FOLDER)) {
        if (poll(fds, child ? FIRST_PORT : FIRST_PORT + list->count, LOOK_EVERY_MS) <= 0)
            continue;
        if (fds[TAKER].revents && port_list_give(LISTENER_SOCKET, list))
            return;
        if (fds[TAKER].revents)
            continue;
        if (!child && (fds[WAKER].fd = start_waking(disk, &child)) >= 0)
            continue;

        /* It has ended, and no supervisor has come. */
        if (child > 0)
            process_wait(child);
        child = 0;
        close_fd(&fds[WAKER].fd);
        reset_waiting(list);
        poll(fds, 1, RETRY_MS);
    }
}

int listener_main(const char *disk)
{
    /* They become part of the environment, and so are never freed. */
    static struct buf variables;
    struct error err;
    if (file_read_fd(STDIN_FILENO, "its variables", MAX_ASK_BYTES, &variables, &err) < 0)
        return 1;

    struct span rest = buf_span(&variables);
    for (const char *variable; (variable = strings_next(&rest));) {
        /* Those that say where the state is are already right, and have absolute paths. */
        auto_free char *name = strndup(variable, strcspn(variable, "="));
        if (name && !getenv(name))
            putenv((char *)variable);
    }
    /* If KVM fails later, nobody would be there to allow emulation. */
    if (host_uses_kvm(&err) > 0)
        setenv("CORDON_ACCEL", "kvm", true);

    struct port_list list;
    port_list_read(LISTENER_FOLDER, &list);
    for (size_t i = 0; i < list.count; i++) {
        int fd = LISTENER_FIRST_PORT + (int)i;
        struct stat info;
        list.ports[i].fd = fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) ? fd : -1;
    }
    await_taker(disk, &list);
    return 0;
}

/* One that it has is replaced, so that the next wake has this server's variables. */
static void restore_listener(const struct context *context, const struct sandbox_row *row)
{
    struct error ignored;
    auto_close int lock_fd = context_lock(context, row->id, &ignored);
    auto_close int folder_fd = openat(context->paths->memory_fd, row->disk, O_PATH | O_CLOEXEC);
    if (lock_fd < 0 || folder_fd < 0 || machine_is_alive(context->paths, row->disk))
        return;

    auto_with(port_list_close) struct port_list list = { 0 };
    port_list_take(folder_fd, &list);
    pid_t pid =
        list.count ? port_listener_start(folder_fd, row->disk, &list, span_of(""), &ignored) : 0;
    if (pid > 0)
        monitor_reap_later(pid);
}

void listeners_restore(const struct context *context)
{
    auto_buf struct buf rows = { 0 };
    struct error ignored;
    if (context_check_host(context, false, &ignored) < 0)
        return;

    sandbox_rows_list_paused_with_ports(context->store, &rows, &ignored);
    buf_each(&rows, const struct sandbox_row, row)
        restore_listener(context, row);
}
