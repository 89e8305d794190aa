#include "service/tenants/quotas.h"

#include "base/time.h"
#include "service/context.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>

enum {
    /* Each holds a thread. */
    MAX_REQUESTS = 256,
    MAX_PORT_CONNECTIONS = 128,
    SECOND_NS = 1000000000
};

struct account {
    char tenant[NAME_SIZE];
    struct load load;
    uint64_t booked_until_ns[2];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *accounts;

static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

/* With the lock. Only the operator makes tenants, so there cannot be too many. */
static struct account *account_of(const char *tenant)
{
    struct account **found = tfind(tenant, &accounts, compare_names);
    if (found)
        return *found;
    struct account *account = calloc(1, sizeof(*account));
    if (!account || !tsearch(memcpy(account->tenant, tenant, strnlen(tenant, NAME_SIZE - 1)),
                             &accounts, compare_names))
        abort();
    return account;
}

static int check(const struct tenant *tenant, struct load sum, struct load more, struct error *err)
{
    const struct {
        uint64_t more, sum, max;
        const char *what;
    } quotas[] = {
        { more.requests, sum.requests, MAX_REQUESTS, "requests under way" },
        { more.deciders_requests, sum.deciders_requests, MAX_REQUESTS, "requests under way" },
        { more.port_connections, sum.port_connections, MAX_PORT_CONNECTIONS,
          "connections to published ports" },
        { more.runs, sum.runs, tenant->max_runs, "runs under way" },
        { more.sandboxes, sum.sandboxes, tenant->max_sandboxes, "running sandboxes" },
        { more.memory_bytes, sum.memory_bytes, tenant->max_memory_bytes, "bytes of memory in all" },
        { more.snapshot_bytes, sum.snapshot_bytes, tenant->max_snapshot_bytes,
          "bytes of snapshots, stopped sandboxes and stored runs" },
    };
    for (size_t i = 0; i < ARRAY_LEN(quotas); i++)
        if (quotas[i].more && quotas[i].sum > quotas[i].max)
            return fail(err, ERR_OVER_QUOTA, "the tenant may have %" PRIu64 " %s", quotas[i].max,
                        quotas[i].what);
    return 0;
}

static struct load add(struct load a, struct load b)
{
    return (struct load){ a.requests + b.requests,
                          a.port_connections + b.port_connections,
                          a.runs + b.runs,
                          a.sandboxes + b.sandboxes,
                          a.memory_bytes + b.memory_bytes,
                          a.snapshot_bytes + b.snapshot_bytes,
                          a.deciders_requests + b.deciders_requests };
}

int quota_take(const struct tenant *tenant, struct load more, struct error *err)
{
    pthread_mutex_lock(&lock);
    struct account *account = account_of(tenant->name);
    struct load sum = add(account->load, more);
    int rc = check(tenant, sum, more, err);
    if (rc == 0)
        account->load = sum;
    pthread_mutex_unlock(&lock);
    return rc;
}

void quota_return(const char *tenant, struct load less)
{
    pthread_mutex_lock(&lock);
    struct account *account = account_of(tenant);
    account->load =
        add(account->load,
            (struct load){ -less.requests, -less.port_connections, -less.runs, -less.sandboxes,
                           -less.memory_bytes, -less.snapshot_bytes, -less.deciders_requests });
    pthread_mutex_unlock(&lock);
}

struct load quota_load(const char *tenant)
{
    pthread_mutex_lock(&lock);
    struct load load = account_of(tenant)->load;
    pthread_mutex_unlock(&lock);
    return load;
}

int quota_check(struct cordon_store *store, const struct tenant *tenant, struct load asked,
                struct error *err)
{
    struct load load = quota_load(tenant->name);
    struct stored_usage stored;
    int rc = tenant_row_read_usage(store, tenant->name, asked.snapshot_bytes, &stored, err);
    if (rc < 0)
        return rc;

    load.sandboxes += stored.running_count;
    load.memory_bytes += stored.memory_bytes;
    load.snapshot_bytes += stored.snapshot_bytes;
    return check(tenant, load, asked, err);
}

int quota_admit(struct cordon_store *store, const struct tenant *tenant, struct load more,
                struct error *err)
{
    int rc = quota_take(tenant, more, err);
    if (rc < 0)
        return rc;

    rc = quota_check(store, tenant, more, err);
    if (rc < 0)
        quota_return(tenant->name, more);
    return rc;
}

/* Each request takes its share of a second, and may start up to a second ahead of the clock. */
static bool fits_rate(const struct tenant *tenant, bool is_deciders)
{
    pthread_mutex_lock(&lock);
    uint64_t *booked_until_ns = &account_of(tenant->name)->booked_until_ns[is_deciders];
    uint64_t now_ns = monotonic_us() * 1000;
    uint64_t end_ns = MAX(*booked_until_ns, now_ns) + SECOND_NS / tenant->max_rate;
    bool fits = end_ns <= now_ns + SECOND_NS;
    if (fits)
        *booked_until_ns = end_ns;
    pthread_mutex_unlock(&lock);
    return fits;
}

int quota_admit_request(const struct caller *caller, struct load *taken, struct error *err)
{
    const struct tenant *tenant = &caller->tenant;
    bool is_deciders = caller_may(caller, MAY_DECIDE);
    if (!fits_rate(tenant, is_deciders))
        return fail(err, ERR_OVER_RATE, "the tenant may make %" PRIu64 " request%s a second",
                    tenant->max_rate, tenant->max_rate == 1 ? "" : "s");

    *taken = (struct load){ .requests = !is_deciders, .deciders_requests = is_deciders };
    return quota_take(tenant, *taken, err);
}
