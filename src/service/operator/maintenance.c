#include "service/operator/maintenance.h"

#include "base/home.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "service/approvals/webhooks.h"
#include "service/context.h"
#include "service/operator/offboarding.h"
#include "service/operator/retention.h"
#include "service/operator/trace_export.h"
#include "service/runs/runs.h"
#include "service/sandboxes/background.h"
#include "service/sandboxes/machines.h"
#include "service/sandboxes/orphans.h"
#include "service/sandboxes/sandboxes.h"
#include "service/tenants/usage.h"

#include <fcntl.h>
#include <malloc.h>

enum {
    TICK_MS = 250
};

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

struct periodic_task {
    const char *name;
    int (*run)(struct service *service, struct error *err);
    uint64_t every_ms, due_us;
    struct service *service;
    struct work work;
    atomic_bool is_running;
};

static struct periodic_task tasks[] = {
    { "webhook", webhooks_send_due, TICK_MS },
    { "metering", usage_meter_all, 10000 },
    { "offboarding", tenants_finish_offboarding, 10000 },
    { "pruning", retention_prune_runs, 10000 },
    { "pruning", retention_prune_logs, 3600000 },
    { "sweep", sweep_and_trim, 10000 },
    { "orphans", report_orphans, 60000 },
};

static void run_task(struct work *work)
{
    struct periodic_task *task = work_owner(work, struct periodic_task);
    struct error err;
    if (task->run(task->service, &err) < 0)
        log_message("error", task->name, NULL, err.message);
    task->is_running = false;
}

/* Each on a thread of the pool, since one that waits for a stuck guest must delay no other. */
static void start_if_due(struct periodic_task *task, struct service *service)
{
    if (task->is_running || monotonic_us() < task->due_us)
        return;
    task->due_us = monotonic_us() + (task->every_ms - TICK_MS) * 1000;
    task->service = service;
    task->work.run = run_task;
    task->is_running = true;
    if (!thread_pool_run(&task->work))
        task->is_running = false;
}

static void *run_tasks(void *service)
{
    do {
        for (size_t i = 0; i < ARRAY_LEN(tasks); i++)
            start_if_due(&tasks[i], service);
    } while (service_sleep(service, TICK_MS));
    return NULL;
}

int maintenance_claim_home(struct service *service, struct error *err)
{
    /* A lock of this kind is not inherited, so it ends with this very process. */
    int fd =
        openat(service->paths.home_fd, HOME_SERVER_LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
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

    rc = trace_export_start(service, err);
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
    trace_export_flush(service);
}
