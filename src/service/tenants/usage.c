#include "service/tenants/usage.h"

#include "base/time.h"
#include "service/context.h"

enum {
    MAX_PERIODS = 1000,
    FIRST_YEAR = 2000
};

static struct tm parts_of(uint64_t time_ms)
{
    struct tm parts;
    gmtime_r(&(time_t){ (time_t)(time_ms / 1000) }, &parts);
    return parts;
}

static uint64_t time_of(struct tm parts)
{
    return (uint64_t)timegm(&parts) * 1000;
}

void usage_format_time(char out[NAME_SIZE], uint64_t time_ms)
{
    struct tm parts = parts_of(time_ms);
    strftime(out, NAME_SIZE, "%FT%TZ", &parts);
}

/* What is left out is the start of the year, month or day. A report's own times are read too. */
static int read_time(struct span text, const char *name, uint64_t *out, struct error *err)
{
    static const char start[] = "0000-01-01T00:00:00Z";
    static const size_t lengths[] = { 4, 7, 10, 13, sizeof(start) - 1 };
    char whole[NAME_SIZE] = "", again[NAME_SIZE];
    for (size_t i = 0; i < ARRAY_LEN(lengths); i++)
        if (text.len == lengths[i])
            snprintf(whole, sizeof(whole), "%.*s%s", SPAN_ARGS(text), start + text.len);

    struct tm parts = { 0 };
    bool is_time = strptime(whole, "%FT%TZ", &parts) && parts.tm_year + 1900 >= FIRST_YEAR;
    uint64_t time_ms = is_time ? time_of(parts) : 0;
    usage_format_time(again, time_ms);
    if (!is_time || strcmp(again, whole) != 0 || time_ms % HOUR_MS)
        return fail(err, ERR_INVALID,
                    "%s must be a month, a day or an hour in UTC, like 2027-01, 2027-01-31 or "
                    "2027-01-31T09",
                    name);
    *out = time_ms;
    return 0;
}

/* The start of the next hour, day or month. */
static uint64_t step_on(uint64_t time_ms, enum usage_step step)
{
    struct tm parts = parts_of(time_ms);
    struct tm next = { .tm_year = parts.tm_year, .tm_mon = parts.tm_mon, .tm_mday = parts.tm_mday };
    switch (step) {
    case USAGE_BY_HOUR:
        next.tm_hour = parts.tm_hour + 1;
        return time_of(next);
    case USAGE_BY_DAY:
        next.tm_mday++;
        return time_of(next);
    case USAGE_BY_MONTH:
        next.tm_mon++;
        next.tm_mday = 1;
        return time_of(next);
    default:
        return NEVER;
    }
}

static int read_period(const struct usage_query *query, uint64_t now_ms, struct period *out,
                       struct error *err)
{
    struct tm now = parts_of(now_ms);
    out->from_ms =
        time_of((struct tm){ .tm_year = now.tm_year, .tm_mon = now.tm_mon, .tm_mday = 1 });
    out->to_ms = step_on(now_ms, USAGE_BY_HOUR);
    int rc = query->from.len ? read_time(query->from, "from", &out->from_ms, err) : 0;
    if (rc == 0 && query->to.len)
        rc = read_time(query->to, "to", &out->to_ms, err);
    if (rc < 0)
        return rc;
    if (out->to_ms <= out->from_ms)
        return fail(err, ERR_INVALID, "to must be later than from%s, and is not part of the period",
                    query->from.len ? "" : ", which is the start of this month");

    uint64_t time_ms = out->from_ms;
    for (int count = 0; time_ms < out->to_ms; count++) {
        if (count == MAX_PERIODS)
            return fail(err, ERR_INVALID, "a report has at most %d periods", MAX_PERIODS);
        time_ms = step_on(time_ms, query->step);
    }
    return 0;
}

struct usage_request {
    struct period period;
    enum usage_step step;
    uint64_t now_ms;
};

static int report_tenant(struct cordon_store *store, const char *tenant,
                         const struct usage_request *request, struct buf *lines, struct error *err)
{
    struct usage_line line = { .period.to_ms = request->period.from_ms };
    uint64_t stored_bytes;
    COPY_TEXT(line.tenant, tenant);
    int rc = storage_rows_size(store, tenant, request->period.from_ms, &stored_bytes, err);
    while (rc == 0 && line.period.to_ms < request->period.to_ms) {
        line.period.from_ms = line.period.to_ms;
        line.period.to_ms = MIN(step_on(line.period.from_ms, request->step), request->period.to_ms);
        rc = usage_rows_total(store, tenant, line.period, &line.amounts, err);
        if (rc < 0)
            return rc;

        /* Nobody is charged for storage ahead of time. */
        struct period past = { MIN(line.period.from_ms, request->now_ms),
                               MIN(line.period.to_ms, request->now_ms) };
        rc =
            storage_rows_integrate(store, tenant, past, &stored_bytes, &line.snapshot_byte_ms, err);
        buf_add(lines, &line, sizeof(line));
    }
    return lines->failed ? fail_memory(err) : rc;
}

static int report_all(const struct context *context, const struct usage_request *request,
                      struct buf *lines, struct error *err)
{
    auto_buf struct buf tenants = { 0 };
    int rc = tenant_rows_list(context->store, &tenants, err);
    /* With the wrong state folder, an empty report would pass for a bill of nothing. */
    if (rc == 0 && !tenants.len)
        return fail(err, ERR_NOT_FOUND, "there are no tenants in %s", context->paths->home);

    buf_each(&tenants, const struct tenant, tenant) {
        bool had_gone = tenant->removed_ms && tenant->removed_ms < request->period.from_ms;
        if (rc == 0 && !had_gone)
            rc = report_tenant(context->store, tenant->name, request, lines, err);
    }
    return rc;
}

int usage_report(struct service *service, const struct caller *caller,
                 const struct usage_query *query, struct buf *lines, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    struct usage_request request = { .step = query->step, .now_ms = wall_ms() };
    rc = read_period(query, request.now_ms, &request.period, err);
    if (rc < 0)
        return rc;

    const char *tenant = caller_tenant(caller);
    rc = usage_meter_sessions(&context, tenant, err);
    if (rc < 0)
        return rc;

    auto_transaction struct transaction moment = store_begin_reading(context.store);
    if (tenant)
        return report_tenant(context.store, tenant, &request, lines, err);
    return report_all(&context, &request, lines, err);
}
