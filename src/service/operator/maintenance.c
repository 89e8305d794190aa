#include "service/operator/maintenance.h"

#include "base/log.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "service/approvals/webhooks.h"
#include "service/context.h"
#include "service/runs/runs.h"
#include "service/sandboxes/background.h"
#include "service/sandboxes/machines.h"
#include "service/sandboxes/orphans.h"
#include "service/sandboxes/sandboxes.h"

#include <fcntl.h>
#include <malloc.h>

enum {
    TICK_MS = 250
};

static int prune_sessions(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;
    return session_rows_prune(context.store, wall_ms() - HISTORY_KEPT_MS, err);
}

static int sweep_and_trim(struct service *service, struct error *err)
{
    sandboxes_sweep(service);
    malloc_trim(0);
    return 0;
}

static int report_orphans(struct service *service, struct error *err)
{
    static int reported;
    int count = orphans_summarise(service, &(struct caller){ ROLE_OPERATOR }, err);
    if (count < 0)
        return count;
    if (count > reported)
        log_message("warn", "orphans", NULL, err->message);
    reported = count;
    return 0;
}

static struct periodic_task {
    const char *name;
    int (*run)(struct service *service, struct error *err);
    uint64_t every_ms, due_us;
} tasks[] = {
    { "webhook", webhooks_send_due, TICK_MS }, { "pruning", runs_prune, 10000 },
    { "pruning", prune_sessions, 10000 },      { "sweep", sweep_and_trim, 10000 },
    { "orphans", report_orphans, 60000 },
};

static void *run_tasks(void *service)
{
    struct error err;
    do {
        for (struct periodic_task *task = tasks; task < tasks + ARRAY_LEN(tasks); task++) {
            if (monotonic_us() < task->due_us)
                continue;
            task->due_us = monotonic_us() + (task->every_ms - TICK_MS) * 1000;
            if (task->run(service, &err) < 0)
                log_message("error", task->name, NULL, err.message);
        }
    } while (service_sleep(service, TICK_MS));
    return NULL;
}

int maintenance_claim_home(struct service *service, struct error *err)
{
    /* A lock of this kind is not inherited, so it ends with this very process. */
    int fd = openat(service->paths.home_fd, "server-lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && lockf(fd, F_TLOCK, 0) == 0)
        return 0;
    if (errno == EAGAIN || errno == EACCES)
        return fail(err, ERR_EXISTS, "another server is using %s", service->paths.home);
    return fail_errno(err, -errno, "cannot lock %s", service->paths.home);
}

int maintenance_start(struct service *service, bool allows_emulation, uint64_t pool_size,
                      struct error *err)
{
    int rc = webhooks_set_up(err);
    if (rc < 0)
        return rc;

    rc = runs_start(service, NULL, err);
    if (rc < 0)
        return rc;

    machines_check_host(service, allows_emulation);
    if (!thread_spawn(run_tasks, service) || !machine_pool_start(service, pool_size) ||
        !monitor_start(service))
        return fail(err, -EAGAIN, "cannot start a thread");
    return 0;
}

void maintenance_stop(struct service *service)
{
    runs_stop(service, false);
    machine_pool_stop();
}
