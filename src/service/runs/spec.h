/* What a caller asks to have run. It is stored as JSON, and read again at each attempt. */
#pragma once

#include "base/fields.h"
#include "cordon.h"
#include "store/tenants.h"

struct run_spec {
    struct buf source, input, file_name, locale, time_zone;
    enum cordon_language language;
    enum cordon_source_type source_type;
    struct cordon_limits limits; /* Zero for those that are left to the tenant's defaults. */
    bool is_awaited;             /* Its caller waits for its first pause, or for its end. */
};

/* From checked JSON, which POST /v1/runs takes in the same form. Free `out` either way. */
int run_spec_decode(const struct field *json, struct run_spec *out, struct error *err);

void run_spec_encode(const struct run_spec *spec, struct buf *json);

/* Its limits, with every one filled in. */
struct cordon_limits run_spec_limits(const struct run_spec *spec, const struct tenant *tenant);

/* ERR_INVALID unless it is whole, and the tenant's quotas allow its limits. */
int run_spec_check(const struct run_spec *spec, const struct tenant *tenant, struct error *err);

void run_spec_free(struct run_spec *spec);

#define auto_run_spec auto_with(run_spec_free)
