#include "service/tenants/quotas.h"

#include "base/name_table.h"
#include "service/context.h"

#include <inttypes.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct name_table loads = NAME_TABLE_OF(struct load);

static int check(const struct tenant *tenant, struct load sum, struct load more, struct error *err)
{
    const struct {
        uint64_t more, sum, max;
        const char *one, *many;
    } quotas[] = {
        { more.runs, sum.runs, tenant->max_runs, "run under way", "runs under way" },
        { more.sandboxes, sum.sandboxes, tenant->max_sandboxes, "running sandbox",
          "running sandboxes" },
        { more.memory_bytes, sum.memory_bytes, tenant->max_memory_bytes, NULL,
          "bytes of memory in all" },
        { more.snapshot_bytes, sum.snapshot_bytes, tenant->max_snapshot_bytes, NULL,
          "bytes of snapshots, stopped sandboxes, volumes, images and stored runs" },
    };
    for (size_t i = 0; i < ARRAY_LEN(quotas); i++)
        if (quotas[i].more && quotas[i].sum > quotas[i].max)
            return fail(err, ERR_OVER_QUOTA, "the tenant may have %" PRIu64 " %s", quotas[i].max,
                        quotas[i].max == 1 && quotas[i].one ? quotas[i].one : quotas[i].many);
    return 0;
}

static struct load add(struct load a, struct load b)
{
    return (struct load){ a.runs + b.runs, a.sandboxes + b.sandboxes,
                          a.memory_bytes + b.memory_bytes, a.snapshot_bytes + b.snapshot_bytes };
}

static int quota_take(const struct tenant *tenant, struct load more, struct error *err)
{
    pthread_mutex_lock(&lock);
    struct load *held = name_table_get(&loads, tenant->name);
    struct load sum = add(*held, more);
    int rc = check(tenant, sum, more, err);
    if (rc == 0)
        *held = sum;
    pthread_mutex_unlock(&lock);
    return rc;
}

void quota_return(const char *tenant, struct load less)
{
    pthread_mutex_lock(&lock);
    struct load *held = name_table_get(&loads, tenant);
    struct load negative = { -less.runs, -less.sandboxes, -less.memory_bytes,
                             -less.snapshot_bytes };
    *held = add(*held, negative);
    pthread_mutex_unlock(&lock);
}

int quota_read_load(struct cordon_store *store, const char *tenant, bool has_snapshots,
                    struct load *out, struct error *err)
{
    pthread_mutex_lock(&lock);
    const struct load *held = name_table_get(&loads, tenant);
    struct load load = *held;
    pthread_mutex_unlock(&lock);

    struct stored_usage stored;
    int rc = tenant_row_read_usage(store, tenant, has_snapshots, &stored, err);
    if (rc < 0)
        return rc;

    *out = add(
        load, (struct load){ 0, stored.running_count, stored.memory_bytes, stored.snapshot_bytes });
    return 0;
}

int quota_check(struct cordon_store *store, const struct tenant *tenant, struct load asked,
                struct error *err)
{
    struct load load;
    int rc = quota_read_load(store, tenant->name, asked.snapshot_bytes, &load, err);
    if (rc < 0)
        return rc;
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

int quota_read_room(struct cordon_store *store, const struct tenant *tenant, uint64_t more_bytes,
                    uint64_t *room_bytes, struct error *err)
{
    struct load load;
    int rc = quota_read_load(store, tenant->name, true, &load, err);
    if (rc < 0)
        return rc;

    uint64_t used_bytes = load.snapshot_bytes + more_bytes;
    *room_bytes = tenant->max_snapshot_bytes - MIN(used_bytes, tenant->max_snapshot_bytes);
    return 0;
}
