/* What each tenant has used, by the hour. Nothing here is ever deleted. */
#pragma once

#include "store/store.h"

#define HOUR_MS UINT64_C(3600000)

struct usage_amounts {
    uint64_t runs, sessions, executions;
    uint64_t cpu_us, memory_mib_ms;
    uint64_t ingress_bytes, egress_bytes;
};

struct period {
    uint64_t from_ms, to_ms; /* The second is not part of it. */
};

/* Memory is counted in whole MiB, rounded up. */
static inline uint64_t usage_mib_ms(uint64_t memory_bytes, struct period period)
{
    return ((memory_bytes + (1 << 20) - 1) >> 20) * (period.to_ms - period.from_ms);
}

/*
 * In the caller's transaction. The three counts go to the hour in which the period starts. The rest
 * is shared out among its hours by their part of it, and none is lost to rounding.
 */
int usage_rows_add(struct cordon_store *store, const char *tenant, struct period period,
                   const struct usage_amounts *amounts, struct error *err);

/* Of the hours that start in the period. */
int usage_rows_total(struct cordon_store *store, const char *tenant, struct period period,
                     struct usage_amounts *out, struct error *err);

/*
 * The store itself notes each change in the size of a tenant's snapshots and stopped disks. This
 * gives that size just before a time.
 */
int storage_rows_size(struct cordon_store *store, const char *tenant, uint64_t time_ms,
                      uint64_t *bytes, struct error *err);

/* Sums the size over the period. `bytes` is the size before it, and becomes the size at its end. */
int storage_rows_integrate(struct cordon_store *store, const char *tenant, struct period period,
                           uint64_t *bytes, double *byte_ms, struct error *err);
