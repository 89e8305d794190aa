#include "sandbox/warm_pool.h"

#include "blobs/images.h"

#include <sys/epoll.h>

struct pool_slot {
    struct machine machine; /* The slot is empty if this has no pid. */
    bool is_ready;
};

struct warm_pool {
    const struct paths *paths;
    struct boot boot;
    int image_fd, epoll_fd;
    size_t size;
    struct pool_slot slots[];
};

int warm_pool_new(const struct paths *paths, const char *image_digest, struct boot boot,
                  size_t size, struct warm_pool **out, struct error *err)
{
    int rc = machine_check_size(boot.vcpus, boot.memory_bytes, boot.format_bytes, err);
    if (rc < 0)
        return rc;
    auto_close int image_fd = image_open(paths, image_digest, err);
    if (image_fd < 0)
        return image_fd;
    auto_close int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    struct warm_pool *pool =
        epoll_fd < 0 ? NULL : calloc(1, sizeof(*pool) + size * sizeof(struct pool_slot));
    if (!pool)
        return fail_errno(err, -errno, "cannot create a warm pool");
    boot.has_image = boot.is_warm = boot.runs_service = boot.needs_service = true;
    *pool = (struct warm_pool){ paths, boot, take_fd(&image_fd), take_fd(&epoll_fd), size };
    for (size_t i = 0; i < size; i++)
        pool->slots[i].machine = NO_MACHINE;
    *out = pool;
    return 0;
}

static struct machine empty_slot(struct warm_pool *pool, struct pool_slot *slot)
{
    struct machine machine = slot->machine;
    epoll_ctl(pool->epoll_fd, EPOLL_CTL_DEL, machine.lease_fd, NULL);
    *slot = (struct pool_slot){ NO_MACHINE };
    return machine;
}

static void discard(struct warm_pool *pool, struct pool_slot *slot)
{
    struct machine machine = empty_slot(pool, slot);
    machine_end(&machine);
}

void warm_pool_free(struct warm_pool *pool)
{
    if (!pool)
        return;
    for (size_t i = 0; i < pool->size; i++)
        discard(pool, &pool->slots[i]);
    close(pool->image_fd);
    close(pool->epoll_fd);
    free(pool);
}

int warm_pool_fill(struct warm_pool *pool, struct error *err)
{
    for (struct pool_slot *slot = pool->slots; slot < pool->slots + pool->size; slot++) {
        if (slot->machine.pid)
            continue;
        int rc =
            machine_launch(pool->paths, NULL, pool->image_fd, &pool->boot, &slot->machine, err);
        if (rc < 0)
            return rc;
        struct epoll_event event = { EPOLLIN, { .ptr = slot } };
        if (epoll_ctl(pool->epoll_fd, EPOLL_CTL_ADD, slot->machine.lease_fd, &event) < 0) {
            rc = fail_errno(err, -errno, "cannot watch a machine");
            discard(pool, slot);
            return rc;
        }
    }
    return 0;
}

int warm_pool_fd(const struct warm_pool *pool)
{
    return pool->epoll_fd;
}

int warm_pool_update(struct warm_pool *pool, struct error *err)
{
    int rc = 0, ready_count = 0;
    for (struct epoll_event event; epoll_wait(pool->epoll_fd, &event, 1, 0) == 1;) {
        struct pool_slot *slot = event.data.ptr;
        int news = slot->is_ready
                       ? fail(err, ERR_MACHINE_LOST, "a machine of the warm pool has died")
                       : machine_await(&slot->machine, err);
        slot->is_ready = true;
        if (news < 0) {
            rc = news;
            discard(pool, slot);
        }
    }
    for (size_t i = 0; i < pool->size; i++)
        ready_count += pool->slots[i].is_ready;
    return rc < 0 ? rc : ready_count;
}

int warm_pool_take(struct warm_pool *pool, struct machine *out, struct error *err)
{
    warm_pool_update(pool, err);
    for (size_t i = 0; i < pool->size; i++) {
        if (pool->slots[i].is_ready) {
            *out = empty_slot(pool, &pool->slots[i]);
            return 0;
        }
    }
    return fail(err, ERR_TRY_AGAIN, "the warm pool has no machine ready");
}
