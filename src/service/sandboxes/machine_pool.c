/* The server's warm pool, and the thread that keeps it filled. */
#include "base/log.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "sandbox/warm_pool.h"
#include "service/sandboxes/background.h"
#include "service/sandboxes/internal.h"

enum {
    POLL_EVERY_MS = 100,
    /* So that a boot does not take the CPU from the first command of the one that it replaces. */
    REFILL_DELAY_US = 200000,
    RETRY_US = 10000000
};

static const struct boot warm_size = { DEFAULT_VCPUS, DEFAULT_MEMORY_BYTES, DEFAULT_DISK_BYTES };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct warm_pool *pool;
static uint64_t pool_size, fill_from_us;
static char digest[DIGEST_SIZE];

static int keep_filled(struct service *service, struct error *err)
{
    struct image image = { 0 };
    image_find(&service->paths, DEFAULT_IMAGE, &image, err);
    if (strcmp(image.digest, digest) != 0)
        warm_pool_free(take_pointer(&pool));
    memcpy(digest, image.digest, sizeof(digest));

    int rc = pool ? warm_pool_update(pool, err) : 0;
    service->metrics.warm_machines = (uint64_t)MAX(rc, 0);
    if (rc < 0 || !digest[0] || monotonic_us() < fill_from_us)
        return rc;

    struct boot boot = warm_size;
    boot.shares_image = service_shares_images(service, NULL);
    rc = pool ? 0 : warm_pool_new(&service->paths, digest, boot, pool_size, &pool, err);
    if (rc < 0)
        return rc;
    return warm_pool_fill(pool, err);
}

static void *run_thread(void *data)
{
    struct service *service = data;
    struct error err;
    do {
        pthread_mutex_lock(&lock);
        if (!service->is_shutting_down && keep_filled(service, &err) < 0) {
            log_message("error", "pool", NULL, err.message);
            fill_from_us = monotonic_us() + RETRY_US;
        }
        pthread_mutex_unlock(&lock);
    } while (service_sleep(service, POLL_EVERY_MS));
    return NULL;
}

bool machine_pool_start(struct service *service, uint64_t size)
{
    pool_size = size;
    return service->host_refusal.message[0] || !size || thread_spawn(run_thread, service);
}

void machine_pool_stop(void)
{
    pthread_mutex_lock(&lock);
    warm_pool_free(take_pointer(&pool));
    pthread_mutex_unlock(&lock);
}

static bool take(struct service *service, const char *image_digest, struct machine *out)
{
    struct error ignored;
    pthread_mutex_lock(&lock);
    bool has_one =
        pool && strcmp(image_digest, digest) == 0 && warm_pool_take(pool, out, &ignored) == 0;
    if (has_one) {
        service->metrics.warm_machines -= service->metrics.warm_machines > 0;
        fill_from_us = MAX(fill_from_us, monotonic_us() + REFILL_DELAY_US);
    }
    pthread_mutex_unlock(&lock);
    return has_one;
}

bool machine_pool_take(struct service *service, const char *image_digest, const struct boot *boot,
                       struct machine *out)
{
    bool fits = image_digest[0] && boot->vcpus == warm_size.vcpus &&
                boot->memory_bytes == warm_size.memory_bytes &&
                boot->format_bytes == warm_size.format_bytes;
    bool is_warm = fits && take(service, image_digest, out);
    service->metrics.warm_starts += is_warm;
    service->metrics.other_starts += !is_warm;
    return is_warm;
}
