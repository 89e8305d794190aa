/* A process's schedulers, which tenant has which, and the search for stored runs that are ready. */
#include "base/io.h"
#include "base/log.h"
#include "base/time.h"
#include "blobs/locks.h"
#include "service/runs/scheduler.h"

#include <poll.h>
#include <sys/eventfd.h>

enum {
    /* Each has a zygote. Beyond this many busy tenants, some share one. */
    MAX_SCHEDULERS = 32,
    /* A decision has its time a little before it is committed. */
    DECISION_OVERLAP_MS = 500
};

struct scheduler_pool {
    struct service *service;
    const struct tenant *only_tenant;
    int owner_lock_fd; /* It shows other processes that this owner is alive. */
    int wake_fd;       /* For the thread that polls. */

    pthread_mutex_t lock;
    struct scheduler schedulers[MAX_SCHEDULERS];
    size_t count, max_count;
    LIST_HEAD(, assignment) assignments;
};

/* No sandbox's name has a space. */
static int lock_owner(const struct service *service, struct span owner, struct error *err)
{
    char name[sizeof("scheduler ") + OWNER_SIZE];
    snprintf(name, sizeof(name), "scheduler %.*s", SPAN_ARGS(owner));
    return lock_name_try(service->paths.home_fd, name, err);
}

/*
 * ERR_BUSY shows that it is alive, and any other error leaves that open. To take a run from a live
 * owner would cut its calls off, whereas to wait for the next look costs only time.
 */
bool scheduler_is_alive(const struct service *service, struct span owner)
{
    if (!owner.len)
        return false;

    struct error ignored;
    auto_close int fd = lock_owner(service, owner, &ignored);
    return fd < 0;
}

static int add_scheduler(struct scheduler_pool *pool, struct error *err)
{
    int rc = scheduler_start(&pool->schedulers[pool->count], pool->service, pool->only_tenant, err);
    if (rc == 0)
        pool->count++;
    return rc;
}

/* With the lock. The first of those that have the fewest tenants, or else a new one. */
static struct scheduler *choose_scheduler(struct scheduler_pool *pool)
{
    struct scheduler *best = pool->schedulers;
    for (size_t i = 1; i < pool->count; i++)
        if (pool->schedulers[i].assignment_count < best->assignment_count)
            best = &pool->schedulers[i];
    if (!best->assignment_count || pool->count >= pool->max_count)
        return best;

    struct error err;
    if (add_scheduler(pool, &err) == 0)
        return &pool->schedulers[pool->count - 1];
    log_message("warn", "scheduler", NULL, err.message);
    return best;
}

static void on_poll(struct work *work)
{
    auto_assignment struct assignment *assignment = work_owner(work, struct assignment);
    assignment->is_poll_posted = false;
    queue_poll(assignment);
}

/* With the lock. NULL if memory has run out. */
static struct assignment *find_or_assign(struct scheduler_pool *pool, const char *tenant)
{
    struct assignment *assignment;
    LIST_FOREACH(assignment, &pool->assignments, link)
        if (strcmp(assignment->tenant, tenant) == 0)
            return assignment;

    assignment = malloc(sizeof(*assignment));
    if (!assignment)
        return NULL;
    *assignment = (struct assignment){ .scheduler = choose_scheduler(pool), .work.run = on_poll };
    COPY_TEXT(assignment->tenant, tenant);
    assignment->scheduler->assignment_count++;
    LIST_INSERT_HEAD(&pool->assignments, assignment, link);
    return assignment;
}

int assignment_acquire(struct service *service, const char *tenant, struct assignment **out,
                       struct error *err)
{
    struct scheduler_pool *pool = service->schedulers;
    pthread_mutex_lock(&pool->lock);
    struct assignment *assignment = find_or_assign(pool, tenant);
    if (assignment)
        assignment->use_count++;
    pthread_mutex_unlock(&pool->lock);
    *out = assignment;
    return assignment ? 0 : fail_memory(err);
}

static struct scheduler_pool *pool_of(const struct assignment *assignment)
{
    return assignment->scheduler->context.service->schedulers;
}

void assignment_release(struct assignment **place)
{
    struct assignment *assignment = take_pointer(place);
    if (!assignment)
        return;

    struct scheduler_pool *pool = pool_of(assignment);
    pthread_mutex_lock(&pool->lock);
    if (--assignment->use_count == 0) {
        assignment->scheduler->assignment_count--;
        LIST_REMOVE(assignment, link);
        free(assignment);
    }
    pthread_mutex_unlock(&pool->lock);
}

void assignment_poll(struct assignment *assignment)
{
    if (atomic_exchange(&assignment->is_poll_posted, true))
        return;

    struct scheduler_pool *pool = pool_of(assignment);
    pthread_mutex_lock(&pool->lock);
    assignment->use_count++;
    pthread_mutex_unlock(&pool->lock);
    scheduler_post(assignment->scheduler, &assignment->work);
}

static int poll_tenant(struct service *service, const char *tenant, struct error *err)
{
    auto_assignment struct assignment *assignment = NULL;
    int rc = assignment_acquire(service, tenant, &assignment, err);
    if (rc == 0)
        assignment_poll(assignment);
    return rc;
}

/* Any process can decide an approval, and none of the others can tell a watch. */
static int notify_of_decisions(const struct context *context, struct error *err)
{
    static uint64_t last_look_ms;
    uint64_t now_ms = wall_ms();
    uint64_t since_ms = MIN(last_look_ms ?: now_ms, now_ms) - DECISION_OVERLAP_MS;
    auto_buf struct buf runs = { 0 };
    int rc = approval_rows_list_decided_runs(context->store, since_ms, &runs, err);
    if (rc < 0)
        return rc;

    last_look_ms = now_ms;
    for (struct span rest = buf_span(&runs); rest.len;)
        run_watches_notify(strings_next(&rest));
    return 0;
}

static int poll_all(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf tenants = { 0 };
    rc = run_rows_list_due_tenants(context.store, &tenants, err);
    for (struct span rest = buf_span(&tenants); rc == 0 && rest.len;)
        rc = poll_tenant(service, strings_next(&rest), err);
    if (rc < 0)
        return rc;
    return notify_of_decisions(&context, err);
}

static void *run_poller(void *data)
{
    struct scheduler_pool *pool = data;
    while (!pool->service->is_shutting_down) {
        struct error err;
        if (approvals_expire(pool->service, &err) < 0)
            log_message("error", "expiry", NULL, err.message);
        if (poll_all(pool->service, &err) < 0)
            log_message("error", "run", NULL, err.message);
        io_wait(pool->wake_fd, POLLIN, monotonic_us() + POLL_EVERY_MS * UINT64_C(1000));
        eventfd_read(pool->wake_fd, &(eventfd_t){ 0 });
    }
    return NULL;
}

/* A queued run would be found anyway, a little later. */
static void poll_now(struct service *service)
{
    const struct scheduler_pool *pool = service->schedulers;
    struct error ignored;
    if (pool->only_tenant)
        poll_tenant(service, pool->only_tenant->name, &ignored);
    else
        eventfd_write(pool->wake_fd, 1);
}

static int start_poller(struct scheduler_pool *pool, struct error *err)
{
    pool->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (pool->wake_fd < 0)
        return fail_errno(err, -errno, "cannot start");
    return thread_spawn(run_poller, pool) ? 0 : fail(err, -EAGAIN, "cannot start a thread");
}

int runs_start(struct service *service, const struct tenant *tenant, struct error *err)
{
    static struct scheduler_pool pool;
    pool.service = service;
    pool.only_tenant = tenant;
    pool.max_count = tenant ? 1 : MAX_SCHEDULERS;
    pthread_mutex_init(&pool.lock, NULL);
    pool.owner_lock_fd = lock_owner(service, span_of(service->owner), err);
    if (pool.owner_lock_fd < 0)
        return pool.owner_lock_fd;

    service->schedulers = &pool;
    int rc = add_scheduler(&pool, err);
    if (rc < 0)
        return rc;

    service->on_run_queued = poll_now;
    return tenant ? 0 : start_poller(&pool, err);
}

void runs_stop(struct service *service, bool drains)
{
    struct scheduler_pool *pool = service->schedulers;
    pthread_mutex_lock(&pool->lock);
    size_t count = pool->max_count = pool->count;
    pthread_mutex_unlock(&pool->lock);

    for (size_t i = 0; i < count; i++)
        scheduler_stop(&pool->schedulers[i], drains);
    for (size_t i = 0; i < count; i++)
        scheduler_await_stop(&pool->schedulers[i]);
    close_fd(&pool->owner_lock_fd);
}
