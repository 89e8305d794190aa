/* The client's one sandbox. It starts at its first use, and ends with this process. */
#include "base/time.h"
#include "cli/mcp/local.h"
#include "cli/sandbox/network.h"
#include "sandbox/image_build.h"
#include "sandbox/network.h"

#include <errno.h>
#include <pthread.h>

enum {
    LOOK_EVERY_MS = 10
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct machine machine = { .folder_fd = -1, .lease_fd = -1 };
static bool is_starting, has_loss_to_tell;
static struct error failure; /* Of the last start, until someone has heard of it. */

static int boot(struct machine *out, struct error *err)
{
    const struct options *options = local.options;
    auto_places struct places places;
    auto_buf struct buf network = { 0 };
    struct image image;
    int rc = places_open(&places, err) ?: prepare_to_boot(err)
                 ?: image_ensure(&places, options->image ?: DEFAULT_IMAGE, notify, &image, err)
                 ?: options_prepare_policy(options, &network, err);
    if (rc < 0)
        return rc;
    auto_close int image_fd = image_open(&places, image.digest, err);
    struct boot size = { options->vcpus, options->memory_bytes, options->disk_bytes, true };
    return MIN(image_fd, 0) ?: machine_launch_fresh(&places, image_fd, &size, out, err) ?: machine_await(out, err)
               ?: network.len ? network_apply(out, &network, err) : 0;
}

/* On a thread of its own, since building the first image takes longer than a client waits. */
static void *start(void *unused)
{
    struct machine started = NO_MACHINE;
    struct error err;
    int rc = boot(&started, &err);
    if (rc < 0)
        machine_drop(&started);
    pthread_mutex_lock(&lock);
    machine = started;
    failure = rc < 0 ? err : (struct error){ "" };
    is_starting = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* -EAGAIN while it is starting. */
static int find(const struct places *places, bool starts, struct machine *out, struct error *err)
{
    if (machine.lease_fd >= 0) {
        int rc = machine_find(places, machine.id, out, err);
        if (rc != -ESRCH)
            return rc;
        machine_drop(&machine);
        has_loss_to_tell = true;
    }
    if (!starts)
        return fail(err, -ESRCH, "there is no sandbox");
    if (failure.message[0]) {
        error_format(err, 0, "the sandbox did not start: %s", failure.message);
        failure.message[0] = '\0';
        return -EIO;
    }
    is_starting = is_starting || thread_spawn(start, NULL);
    return is_starting ? -EAGAIN : fail(err, -ENOMEM, "cannot start a thread");
}

int local_machine_open(struct mcp_call *call, const char *name, const char *action,
                       struct machine *out)
{
    struct desk *desk;
    int rc = stdio_find_desk(call, &desk);
    while (rc == 0) {
        pthread_mutex_lock(&lock);
        rc = find(&desk->places, action, out, &call->err);
        if (rc == 0 && action && has_loss_to_tell) {
            has_loss_to_tell = false;
            rc = 1;
        }
        pthread_mutex_unlock(&lock);
        if (rc != -EAGAIN)
            break;
        rc = monotonic_us() - call->started_us > MCP_PATIENCE_MS * UINT64_C(1000)
                 ? fail(&call->err, -EAGAIN,
                        "Nothing was done, because the sandbox is still starting. The first time, "
                        "its image is built, which takes a few minutes. Try again.")
                 : mcp_tick(call) ?: stdio_wait(call, -1, LOOK_EVERY_MS);
    }
    return rc;
}

void local_machine_end(void)
{
    pthread_mutex_lock(&lock);
    machine_drop(&machine);
    pthread_mutex_unlock(&lock);
}
