/* Cleans up after tenants' sandboxes that stop by themselves, or that a crash has left. */
#include "base/log.h"
#include "base/thread_pool.h"
#include "blobs/locks.h"
#include "service/sandboxes/background.h"
#include "service/sandboxes/internal.h"
#include "service/sandboxes/listeners.h"

#include <sys/wait.h>

enum {
    POLL_EVERY_MS = 500
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf children;

void monitor_reap_later(pid_t pid)
{
    pthread_mutex_lock(&lock);
    buf_add(&children, &pid, sizeof(pid));
    pthread_mutex_unlock(&lock);
}

void monitor_reap_children(void)
{
    size_t count = 0;
    pthread_mutex_lock(&lock);
    buf_each(&children, pid_t, pid)
        if (waitpid(*pid, NULL, WNOHANG) == 0)
            buf_items(&children, pid_t)[count++] = *pid;
    buf_truncate(&children, count * sizeof(pid_t));
    pthread_mutex_unlock(&lock);
}

static bool has_stopped(const struct context *context, const struct sandbox *sandbox)
{
    return sandbox->session.stopped_ms || !machine_is_alive(context->paths, sandbox->row.disk);
}

/* Returns 1 if it has been started, and has since stopped or still lacks its ports. */
static int load_if_due(const struct context *context, const char *id, struct sandbox *out,
                       struct error *err)
{
    int rc = sandbox_load(context, id, out, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;
    return out->row.is_active && (has_stopped(context, out) || ports_are_missing(context, out));
}

static int publish(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    int rc = sandbox_find_machine(context, sandbox, err);
    if (rc < 0)
        return rc;
    return ports_publish_missing(context, sandbox, err);
}

/* While nobody has its lock, a session that has not begun never will. */
static int check(const struct context *context, const struct sandbox_row *row, struct error *err)
{
    if (!sandbox_is_created(row))
        return sandbox_discard_unfinished(context, row->id, err);

    /* First without the lock, which it would otherwise take twice a second. */
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = load_if_due(context, row->id, &sandbox, err);
    if (rc <= 0)
        return rc;

    auto_close int lock_fd = lock_name_try(context->paths->home_fd, row->id, err);
    if (lock_fd < 0)
        return lock_fd == ERR_BUSY ? 0 : lock_fd;

    rc = load_if_due(context, row->id, &sandbox, err);
    if (rc <= 0)
        return rc;
    if (!has_stopped(context, &sandbox))
        return publish(context, &sandbox, err);
    if (sandbox_is_scratch(row)) {
        int is_kept = scratch_discard_unless_spared(context, &sandbox.row, err);
        if (is_kept <= 0)
            return is_kept;
    }

    if (sandbox_stop_machine(context, &sandbox.row, err) == ERR_FILES_LOST)
        log_message("warn", "sandbox", row->id, err->message);
    return sandbox_clean_up(context, &sandbox, err);
}

static int check_all(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf rows = { 0 };
    rc = sandbox_rows_list_active(context.store, NULL, &rows, err);
    if (rc < 0)
        return rc;

    buf_each(&rows, const struct sandbox_row, row)
        if (row->tenant[0] && check(&context, row, err) < 0)
            log_message("error", "sandbox", row->id, err->message);
    return sandboxes_dispose_of_stopped(&context, err);
}

static void *run_thread(void *service)
{
    struct error err;
    do {
        monitor_reap_children();
        if (check_all(service, &err) < 0)
            log_message("error", "sandbox", NULL, err.message);
    } while (service_sleep(service, POLL_EVERY_MS));
    return NULL;
}

bool monitor_start(struct service *service)
{
    /* Before the first request, which might start a command in a sandbox that has to stop. */
    auto_context struct context context = { 0 };
    struct error ignored;
    if (context_open_own(&context, service, &ignored) == 0) {
        upgrade_take_over(&context);
        if (!service->host_refusal.message[0])
            listeners_restore(&context);
    }
    return thread_spawn(run_thread, service);
}
