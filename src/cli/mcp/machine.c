/* The client's one sandbox. It starts at its first use, and ends with this process. */
#include "base/thread_pool.h"
#include "base/time.h"
#include "cli/action.h"
#include "cli/mcp/local.h"

#include <pthread.h>

enum {
    LOOK_EVERY_MS = 10
};

static struct service *service;
static const struct machine_spec *spec;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct temporary_machine current;
static bool is_starting, has_loss_to_tell;
static struct error failure; /* Of the last start, until someone has heard of it. */

void local_machine_set_up(struct service *its_service, const struct machine_spec *its_spec)
{
    service = its_service;
    spec = its_spec;
    current = NO_TEMPORARY_MACHINE;
}

/* On a thread of its own, since building the first image takes longer than a client waits. */
static void *start(void *unused)
{
    struct temporary_machine started = NO_TEMPORARY_MACHINE;
    struct error err;
    int rc = machines_boot(service, cli_caller(), spec, &started, &err);
    if (rc < 0)
        machines_release(&started);

    pthread_mutex_lock(&lock);
    current = started;
    failure = rc < 0 ? err : (struct error){ "" };
    is_starting = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* With the lock. ERR_TRY_AGAIN while it is starting. Returns 1 if it replaces one that was lost. */
static int find(bool starts, struct machine *out, struct error *err)
{
    if (current.machine.lease_fd >= 0) {
        int rc = machines_find(service, cli_caller(), current.machine.id, out, err);
        if (rc == 0 && starts && has_loss_to_tell) {
            has_loss_to_tell = false;
            return 1;
        }
        if (rc != ERR_NOT_RUNNING)
            return rc;
        machines_release(&current);
        has_loss_to_tell = true;
    }
    if (!starts)
        return fail(err, ERR_NOT_RUNNING, "there is no sandbox");
    if (failure.message[0]) {
        error_format(err, 0, "the sandbox did not start: %s", failure.message);
        failure.message[0] = '\0';
        return ERR_INTERNAL;
    }
    is_starting = is_starting || thread_spawn(start, NULL);
    return is_starting ? ERR_TRY_AGAIN : fail(err, -ENOMEM, "cannot start a thread");
}

int local_machine_open(struct mcp_call *call, const char *name, bool starts, struct machine *out)
{
    for (;;) {
        pthread_mutex_lock(&lock);
        int rc = find(starts, out, &call->err);
        pthread_mutex_unlock(&lock);
        if (rc != ERR_TRY_AGAIN)
            return rc;
        if (monotonic_us() - call->started_us > MCP_PATIENCE_MS * UINT64_C(1000))
            return fail(&call->err, rc,
                        "Nothing was done, because the sandbox is still starting. The first time, "
                        "its image is built, which takes a few minutes. Try again.");

        rc = mcp_tick(call);
        if (rc < 0)
            return rc;

        rc = stdio_wait(call, -1, LOOK_EVERY_MS);
        if (rc < 0)
            return rc;
    }
}

bool local_machine_end(void)
{
    pthread_mutex_lock(&lock);
    machines_release(&current);
    bool is_over = !is_starting;
    pthread_mutex_unlock(&lock);
    return is_over;
}
