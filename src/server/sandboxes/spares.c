#include "base/log.h"
#include "base/time.h"
#include "sandbox/warm_pool.h"
#include "server/metrics.h"
#include "server/sandboxes/service.h"

#include <poll.h>
#include <pthread.h>

enum {
    LOOK_EVERY_MS = 100,
    /* So that a boot does not take the CPU from the first command of the one that it replaces. */
    REFILL_DELAY_US = 200000,
    RETRY_US = 10000000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct warm_pool *pool;
static char digest[DIGEST_SIZE];
static uint64_t fill_from_us;

static int keep_filled(const struct places *places, struct error *err)
{
    static const struct boot boot = { DEFAULT_VCPUS, DEFAULT_MEMORY_BYTES, DEFAULT_DISK_BYTES };
    struct image image = { 0 };
    image_find(places, DEFAULT_IMAGE, &image, err);
    if (strcmp(image.digest, digest) != 0)
        warm_pool_free(take_pointer(&pool));
    memcpy(digest, image.digest, sizeof(digest));
    int rc = pool ? warm_pool_update(pool, err) : 0;
    metrics.warm_machines = (uint64_t)MAX(rc, 0);
    if (rc < 0 || !digest[0] || monotonic_us() < fill_from_us)
        return rc;
    return (pool ? 0 : warm_pool_new(places, digest, boot, server.settings.pool_size, &pool, err))
               ?: warm_pool_fill(pool, err);
}

static void *keep(void *unused)
{
    static struct places *places;
    struct error err;
    while (poll(&(struct pollfd){ server.stopping_fd, POLLIN, 0 }, 1, places ? LOOK_EVERY_MS : 0) ==
           0) {
        if (!places && places_borrow(&places, &err) < 0) {
            log_message("error", "pool", NULL, err.message);
            break;
        }
        pthread_mutex_lock(&lock);
        if (!server.is_stopping && keep_filled(places, &err) < 0) {
            log_message("error", "pool", NULL, err.message);
            fill_from_us = monotonic_us() + RETRY_US;
        }
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

bool spares_start(void)
{
    return boxes_refusal() || !server.settings.pool_size || thread_spawn(keep, NULL);
}

void spares_stop(void)
{
    pthread_mutex_lock(&lock);
    warm_pool_free(take_pointer(&pool));
    pthread_mutex_unlock(&lock);
}

bool spares_take(const struct sandbox_record *wanted, struct machine *out)
{
    struct error ignored;
    if (wanted->origin[0] || wanted->vcpus != DEFAULT_VCPUS ||
        wanted->memory_bytes != DEFAULT_MEMORY_BYTES)
        return false;
    pthread_mutex_lock(&lock);
    bool has_one =
        pool && strcmp(wanted->image, digest) == 0 && warm_pool_take(pool, out, &ignored) == 0;
    if (has_one) {
        metrics.warm_machines -= metrics.warm_machines > 0;
        fill_from_us = MAX(fill_from_us, monotonic_us() + REFILL_DELAY_US);
    }
    pthread_mutex_unlock(&lock);
    return has_one;
}
