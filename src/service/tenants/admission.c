#include "service/tenants/admission.h"

#include "base/name_table.h"
#include "base/time.h"

#include <inttypes.h>
#include <pthread.h>

enum {
    SECOND_NS = 1000000000,
    /* Its socket, and what it waits for. */
    DESCRIPTORS_FOR_REQUEST = 2,
    /* One part in so many of each capacity is only for a tenant's first few. */
    RESERVE_DIVISOR = 4,
    MAX_HELD_FROM_RESERVE = 4
};

static struct resource_limit {
    uint64_t of_tenant, capacity, in_use;
    /* Apart for approvers and admins, so that no agent can lock out those who would stop it. */
    bool is_apart_for_deciders;
    const char *what;
} limits[RESOURCE_COUNT] = {
    [RESOURCE_REQUEST] = { 1024, 12288, 0, true, "requests open" },
    /* The rest of the threads are for what has no key, and for the steps of streams. */
    [RESOURCE_THREAD] = { 256, 1024, 0, true, "requests under way" },
    [RESOURCE_COMMAND_STREAM] = { 256, 4096, 0, false, "streams of commands" },
    [RESOURCE_PORT_CONNECTION] = { 128, 640, 0, false, "connections to published ports" },
    [RESOURCE_LARGE_BODY] = { 8, UINT32_MAX, 0, true, "large requests under way" },
};

struct request_account {
    uint64_t held[2][RESOURCE_COUNT], booked_until_ns[2]; /* By agents, and by deciders. */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t given_back = PTHREAD_COND_INITIALIZER;
static struct name_table accounts = NAME_TABLE_OF(struct request_account);

uint64_t admission_fit_descriptors(uint64_t count)
{
    struct resource_limit *requests = &limits[RESOURCE_REQUEST];
    requests->capacity = MIN(requests->capacity, count / DESCRIPTORS_FOR_REQUEST);
    return requests->capacity;
}

static uint64_t *held_of(const struct admission *admission, enum resource resource)
{
    bool is_apart = admission->is_decider && limits[resource].is_apart_for_deciders;
    return &admission->account->held[is_apart][resource];
}

static bool is_within_share(const struct resource_limit *limit, uint64_t held)
{
    if (held < MAX_HELD_FROM_RESERVE)
        return limit->in_use < limit->capacity;

    uint64_t unreserved = limit->capacity - limit->capacity / RESERVE_DIVISOR;
    return limit->in_use + held < unreserved;
}

/* With the lock. */
static int check_room(const struct resource_limit *limit, uint64_t held, struct error *err)
{
    if (held >= limit->of_tenant)
        return fail(err, ERR_OVER_QUOTA, "the tenant may have %" PRIu64 " %s", limit->of_tenant,
                    limit->what);
    if (!is_within_share(limit, held))
        return fail(err, ERR_OVER_QUOTA,
                    "the server is busy, and the tenant has its share of %" PRIu64 " %s", held,
                    limit->what);
    return 0;
}

/* With the lock. */
static int take(struct admission *admission, enum resource resource, struct error *err)
{
    uint64_t *held = held_of(admission, resource);
    int rc = check_room(&limits[resource], *held, err);
    if (rc < 0)
        return rc;

    ++*held;
    limits[resource].in_use++;
    admission->holds[resource] = true;
    return 0;
}

int admission_take(struct admission *admission, enum resource resource, struct error *err)
{
    pthread_mutex_lock(&lock);
    int rc = take(admission, resource, err);
    pthread_mutex_unlock(&lock);
    return rc;
}

int admission_await_large_body(struct admission *admission, uint64_t timeout_us, struct error *err)
{
    uint64_t deadline_us = monotonic_us() + timeout_us;
    struct timespec deadline = { (time_t)(deadline_us / 1000000),
                                 (long)(deadline_us % 1000000 * 1000) };
    pthread_mutex_lock(&lock);
    int rc = take(admission, RESOURCE_LARGE_BODY, err);
    while (rc < 0 && pthread_cond_clockwait(&given_back, &lock, CLOCK_MONOTONIC, &deadline) == 0)
        rc = take(admission, RESOURCE_LARGE_BODY, err);
    pthread_mutex_unlock(&lock);
    return rc;
}

void admission_give_back(struct admission *admission, enum resource resource)
{
    if (!admission->holds[resource])
        return;
    pthread_mutex_lock(&lock);
    --*held_of(admission, resource);
    limits[resource].in_use--;
    admission->holds[resource] = false;
    if (resource == RESOURCE_LARGE_BODY)
        pthread_cond_broadcast(&given_back);
    pthread_mutex_unlock(&lock);
}

/* Each request takes its share of a second, and may start up to a second ahead of the clock. */
static bool fits_rate(const struct admission *admission, uint64_t max_rate)
{
    pthread_mutex_lock(&lock);
    uint64_t *booked_until_ns = &admission->account->booked_until_ns[admission->is_decider];
    uint64_t now_ns = monotonic_us() * 1000;
    uint64_t end_ns = MAX(*booked_until_ns, now_ns) + SECOND_NS / max_rate;
    bool fits = end_ns <= now_ns + SECOND_NS;
    if (fits)
        *booked_until_ns = end_ns;
    pthread_mutex_unlock(&lock);
    return fits;
}

int admission_begin(const struct caller *caller, struct admission *out, struct error *err)
{
    const struct tenant *tenant = &caller->tenant;
    *out = (struct admission){ name_table_get(&accounts, tenant->name),
                               caller_may(caller, MAY_DECIDE) };
    if (!fits_rate(out, tenant->max_rate))
        return fail(err, ERR_OVER_RATE, "the tenant may make %" PRIu64 " request%s a second",
                    tenant->max_rate, tenant->max_rate == 1 ? "" : "s");

    int rc = admission_take(out, RESOURCE_REQUEST, err);
    if (rc < 0)
        return rc;
    return admission_take(out, RESOURCE_THREAD, err);
}

int admission_begin_port(const char *tenant, struct admission *out, struct error *err)
{
    *out = (struct admission){ name_table_get(&accounts, tenant) };
    return admission_take(out, RESOURCE_PORT_CONNECTION, err);
}

void admission_end(struct admission *admission)
{
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        admission_give_back(admission, resource);
    admission->account = NULL;
}

struct request_counts admission_read_counts(const char *tenant)
{
    const struct request_account *account = name_table_get(&accounts, tenant);
    struct request_counts counts = { 0 };
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < ARRAY_LEN(account->held); i++) {
        counts.open += account->held[i][RESOURCE_REQUEST];
        counts.on_threads += account->held[i][RESOURCE_THREAD];
    }
    pthread_mutex_unlock(&lock);
    return counts;
}
