#include "server/quota.h"

#include "base/time.h"
#include "store/boxes.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <search.h>

enum {
    /* Each holds a thread. */
    MAX_REQUESTS = 256,
    MAX_VISITS = 128,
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
        { more.visits, sum.visits, MAX_VISITS, "connections to published ports" },
        { more.runs, sum.runs, tenant->max_runs, "runs under way" },
        { more.sandboxes, sum.sandboxes, tenant->max_sandboxes, "running sandboxes" },
        { more.memory_bytes, sum.memory_bytes, tenant->max_memory_bytes, "bytes of memory in all" },
        { more.snapshot_bytes, sum.snapshot_bytes, tenant->max_snapshot_bytes,
          "bytes of snapshots, stopped sandboxes and stored runs" },
    };
    for (size_t i = 0; i < ARRAY_LEN(quotas); i++)
        if (quotas[i].more && quotas[i].sum > quotas[i].max)
            return fail(err, -EDQUOT, "the tenant may have %" PRIu64 " %s", quotas[i].max,
                        quotas[i].what);
    return 0;
}

static struct load add(struct load a, struct load b)
{
    return (struct load){ a.requests + b.requests,
                          a.visits + b.visits,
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
            (struct load){ -less.requests, -less.visits, -less.runs, -less.sandboxes,
                           -less.memory_bytes, -less.snapshot_bytes, -less.deciders_requests });
    pthread_mutex_unlock(&lock);
}

int quota_check(struct cordon_store *store, const struct tenant *tenant, struct load asked,
                struct error *err)
{
    struct holdings held;
    struct load load = quota_load(tenant->name);
    int rc = holdings_read(store, tenant->name, asked.snapshot_bytes, &held, err);
    return rc
               ?: check(tenant,
                        add(load, (struct load){ .sandboxes = held.running_count,
                                                 held.memory_bytes,
                                                 held.snapshot_bytes }),
                        asked, err);
}

int quota_admit(struct cordon_store *store, const struct tenant *tenant, struct load more,
                struct error *err)
{
    int rc = quota_take(tenant, more, err);
    if (rc == 0 && (rc = quota_check(store, tenant, more, err)) < 0)
        quota_return(tenant->name, more);
    return rc;
}

/* Each request takes its share of a second, and may start up to a second ahead of the clock. */
int quota_count_request(const struct tenant *tenant, bool is_deciders, struct error *err)
{
    pthread_mutex_lock(&lock);
    struct account *account = account_of(tenant->name);
    uint64_t now_ns = monotonic_us() * 1000,
             end_ns =
                 MAX(account->booked_until_ns[is_deciders], now_ns) + SECOND_NS / tenant->max_rate;
    bool fits = end_ns <= now_ns + SECOND_NS;
    if (fits)
        account->booked_until_ns[is_deciders] = end_ns;
    pthread_mutex_unlock(&lock);
    return fits ? 0
                : fail(err, -EDQUOT, "the tenant may make %" PRIu64 " requests a second",
                       tenant->max_rate);
}

struct load quota_load(const char *tenant)
{
    pthread_mutex_lock(&lock);
    struct load load = account_of(tenant)->load;
    pthread_mutex_unlock(&lock);
    return load;
}
