#include "server/reload.h"

#include "base/log.h"
#include "service/operator/tenants.h"
#include "service/toolset.h"

static struct reload {
    struct work work;
    struct service *service;
    const char *tools_path;
    atomic_uint asked_count; /* Since the thread last began. */
} reload;

static void read_again(void)
{
    struct error err;
    if (toolset_load(reload.service, reload.tools_path, &err) < 0) {
        error_format(&err, 0, "the tools stay as they were: %s", err.message);
        log_message("error", "reload", NULL, err.message);
    }
    if (tenants_renew_policies(reload.service, &err) < 0)
        log_message("error", "reload", NULL, err.message);
    log_message("info", "reloaded", NULL, NULL);
}

/* A file may have changed again since it was read, so a signal meanwhile means another round. */
static void run_rounds(struct work *work)
{
    unsigned count = reload.asked_count;
    while (count) {
        read_again();
        count = atomic_fetch_sub(&reload.asked_count, count) - count;
    }
}

void reload_begin(struct service *service, const char *tools_path)
{
    if (reload.asked_count++)
        return;

    reload.work.run = run_rounds;
    reload.service = service;
    reload.tools_path = tools_path;
    if (thread_pool_run(&reload.work))
        return;
    reload.asked_count = 0;
    log_message("error", "reload", NULL, "there is no thread for it");
}
