/* What a tenant asked to have run. The body is stored as it came, and read again at each attempt.
 */
#pragma once

#include "cordon.h"
#include "store/tenants.h"

enum {
    MAX_ORDER_BODY_BYTES = 6 * 1024 * 1024
};

struct run_order {
    struct buf source, input, file_name, locale, time_zone;
    enum cordon_language language;
    enum cordon_source_type source_type;
    struct cordon_limits limits; /* With every one filled in. */
    bool waits;
};

/* `json` has been checked. -EINVAL names what is wrong. `out` needs freeing either way. */
int run_order_read(struct span json, const struct tenant *tenant, struct run_order *out,
                   struct error *err);

/* -EINVAL unless the server and the tenant's quotas allow its limits. */
int run_order_check(const struct run_order *order, const struct tenant *tenant, struct error *err);

void run_order_free(struct run_order *order);

#define auto_order auto_with(run_order_free)
