#include "server/chores.h"

#include "base/io.h"
#include "base/log.h"
#include "base/time.h"
#include "sandbox/orphans.h"
#include "sandbox/sweep.h"
#include "server/threads.h"
#include "server/webhook.h"
#include "store/approvals.h"
#include "store/boxes.h"
#include "store/served_runs.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>

enum {
    TICK_MS = 250
};

static int expire_approvals(const struct places *places, struct error *err)
{
    return approvals_expire(places->store, err);
}

static int prune(const struct places *places, struct error *err)
{
    return served_runs_prune(places->store, wall_ms() - SERVED_RUNS_KEPT_MS, err)
               ?: sessions_prune(places->store, wall_ms() - SERVED_RUNS_KEPT_MS, err);
}

static int tidy(const struct places *places, struct error *err)
{
    sweep(places);
    malloc_trim(0);
    return 0;
}

static int report_orphans(const struct places *places, struct error *err)
{
    static int reported;
    int count = orphans_summarise(places, err);
    if (count < 0)
        return count;
    if (count > reported)
        log_message("warn", "orphans", NULL, err->message);
    reported = count;
    return 0;
}

static struct chore {
    const char *name;
    int (*run)(const struct places *places, struct error *err);
    uint64_t every_ms, due_us;
} chores[] = {
    { "expiry", expire_approvals, TICK_MS },
    { "webhook", webhooks_send_due, TICK_MS },
    { "pruning", prune, 10000 },
    { "sweep", tidy, 10000 },
    { "orphans", report_orphans, 60000 },
};

static void *do_chores(void *unused)
{
    do {
        for (struct chore *chore = chores; chore < chores + ARRAY_LEN(chores); chore++) {
            if (monotonic_us() < chore->due_us)
                continue;
            auto_borrowed struct places *places = NULL;
            struct error err;
            chore->due_us = monotonic_us() + (chore->every_ms - TICK_MS) * 1000;
            if (places_borrow(&places, &err) < 0 || chore->run(places, &err) < 0)
                log_message("error", chore->name, NULL, err.message);
        }
    } while (io_wait(server.stopping_fd, POLLIN, monotonic_us() + TICK_MS * UINT64_C(1000)) ==
             -ETIMEDOUT);
    return NULL;
}

bool chores_start(void)
{
    return thread_spawn(do_chores, NULL);
}
