/*
 * What a tenant has used, for an operator to bill from. Each amount is added in the transaction
 * that notes it as counted, so no restart and no race counts one twice.
 */
#pragma once

#include "service/service.h"
#include "store/usage.h"

enum usage_step {
    USAGE_WHOLE,
    USAGE_BY_HOUR,
    USAGE_BY_DAY,
    USAGE_BY_MONTH
};

#define USAGE_STEP_NAMES "total hour day month"

struct usage_query {
    /* In UTC: 2027, 2027-01, 2027-01-31 or 2027-01-31T09. By default, this month so far. */
    struct span from, to;
    enum usage_step step;
};

struct usage_line {
    char tenant[NAME_SIZE];
    struct period period;
    struct usage_amounts amounts;
    double snapshot_byte_ms;
};

/* An array of struct usage_line, for the caller's tenant. The operator gets every tenant's. */
int usage_report(struct service *service, const struct caller *caller,
                 const struct usage_query *query, struct buf *lines, struct error *err);

/* In the longest of the forms that a query takes. */
void usage_format_time(char out[NAME_SIZE], uint64_t time_ms);

/* ---- For the service itself: meter.c -------------------------------------------------------- */

struct context;
struct session_row;

/* For a session whose machine works for its tenant before the session has started. */
int usage_meter_from_now(const struct context *context, const struct session_row *session,
                         struct error *err);

/* Adds what sandboxes have used since they were last metered: one tenant's, or with NULL all. */
int usage_meter_sessions(const struct context *context, const char *tenant, struct error *err);
int usage_meter_all(struct service *service, struct error *err);
