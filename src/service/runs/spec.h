/*
 * What a caller asks to have run. Its JSON is the service's own format, in which a run's row keeps
 * the spec for each later attempt.
 */
#pragma once

#include "base/members.h"
#include "cordon.h"
#include "store/tenants.h"

enum {
    MAX_RUN_SOURCE_BYTES = 256 * 1024,
    RUN_SPEC_MEMBER_COUNT = 8
};

struct run_spec {
    struct buf source, input, file_name, locale, time_zone;
    enum cordon_language language;
    enum cordon_source_type source_type;
    struct cordon_limits limits; /* Zero for those that are left to the tenant's defaults. */
};

#define RUN_SPEC_DEFAULTS ((struct run_spec){ .source_type = CORDON_SOURCE_FUNCTION_BODY })

/* An API that takes a spec in the same form can add members of its own to a copy of this. */
extern const struct member run_spec_members[RUN_SPEC_MEMBER_COUNT + 1];

/* From what a row has. Free `out` either way. */
int run_spec_decode(struct span json, struct run_spec *out, struct error *err);

void run_spec_encode(const struct run_spec *spec, struct buf *json);

/* Its limits, with every one filled in. */
struct cordon_limits run_spec_limits(const struct run_spec *spec, const struct tenant *tenant);

/* ERR_INVALID unless it is whole, and the tenant's quotas allow its limits. */
int run_spec_check(const struct run_spec *spec, const struct tenant *tenant, struct error *err);

void run_spec_free(struct run_spec *spec);

#define auto_run_spec auto_with(run_spec_free)
