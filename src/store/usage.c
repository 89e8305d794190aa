#include "store/usage.h"

#include "store/database.h"

static int add_to_hour(struct cordon_store *store, const char *tenant, uint64_t hour_ms,
                       const struct usage_amounts *more, struct error *err)
{
    const char *sql =
        "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET"
        " runs = runs + ?3, sessions = sessions + ?4, executions = executions + ?5,"
        " cpu_us = cpu_us + ?6, memory_mib_ms = memory_mib_ms + ?7,"
        " ingress_bytes = ingress_bytes + ?8, egress_bytes = egress_bytes + ?9";
    return database_do(store, err, sql, "tiiiiiiii", span_of(tenant), hour_ms, more->runs,
                       more->sessions, more->executions, more->cpu_us, more->memory_mib_ms,
                       more->ingress_bytes, more->egress_bytes);
}

/* Takes the share of `part_ms` in `whole_ms` out of what is left. */
static uint64_t take_share(uint64_t *left, uint64_t part_ms, uint64_t whole_ms)
{
    uint64_t share = (uint64_t)((long double)*left * part_ms / whole_ms);
    *left -= share;
    return share;
}

int usage_rows_add(struct cordon_store *store, const char *tenant, struct period period,
                   const struct usage_amounts *amounts, struct error *err)
{
    struct usage_amounts left = *amounts;
    uint64_t hour_ms = period.from_ms - period.from_ms % HOUR_MS;
    for (; hour_ms + HOUR_MS < period.to_ms; hour_ms += HOUR_MS) {
        uint64_t start_ms = MAX(hour_ms, period.from_ms);
        uint64_t part_ms = hour_ms + HOUR_MS - start_ms, whole_ms = period.to_ms - start_ms;
        struct usage_amounts share = left;
        left.runs = left.sessions = left.executions = 0;
        share.cpu_us = take_share(&left.cpu_us, part_ms, whole_ms);
        share.memory_mib_ms = take_share(&left.memory_mib_ms, part_ms, whole_ms);
        share.ingress_bytes = take_share(&left.ingress_bytes, part_ms, whole_ms);
        share.egress_bytes = take_share(&left.egress_bytes, part_ms, whole_ms);

        int rc = add_to_hour(store, tenant, hour_ms, &share, err);
        if (rc < 0)
            return rc;
    }
    return add_to_hour(store, tenant, hour_ms, &left, err);
}

int usage_rows_total(struct cordon_store *store, const char *tenant, struct period period,
                     struct usage_amounts *out, struct error *err)
{
    const char *sql = "SELECT sum(runs), sum(sessions), sum(executions), sum(cpu_us),"
                      " sum(memory_mib_ms), sum(ingress_bytes), sum(egress_bytes) FROM usage"
                      " WHERE tenant = ? AND hour_ms >= ? AND hour_ms < ?";
    sqlite3_stmt *row =
        database_prepare(store, sql, "tii", span_of(tenant), period.from_ms, period.to_ms);
    uint64_t *numbers[] = { &out->runs,          &out->sessions,
                            &out->executions,    &out->cpu_us,
                            &out->memory_mib_ms, &out->ingress_bytes,
                            &out->egress_bytes,  NULL };
    return database_read_numbers(store, row, numbers, err);
}

int storage_rows_size(struct cordon_store *store, const char *tenant, uint64_t time_ms,
                      uint64_t *bytes, struct error *err)
{
    const char *sql = "SELECT sum(bytes) FROM storage_changes WHERE tenant = ? AND time_ms < ?";
    sqlite3_stmt *row = database_prepare(store, sql, "ti", span_of(tenant), time_ms);
    return database_read_numbers(store, row, (uint64_t *[]){ bytes, NULL }, err);
}

int storage_rows_integrate(struct cordon_store *store, const char *tenant, struct period period,
                           uint64_t *bytes, double *byte_ms, struct error *err)
{
    const char *sql = "SELECT sum(bytes), total(bytes * 1.0 * (?3 - time_ms)) FROM storage_changes"
                      " WHERE tenant = ?1 AND time_ms >= ?2 AND time_ms < ?3";
    auto_statement sqlite3_stmt *row =
        database_prepare(store, sql, "tii", span_of(tenant), period.from_ms, period.to_ms);
    int rc = database_step(store, row, err);
    if (rc < 0)
        return rc;

    /* The size is negative only for as long as the clock was once set back. */
    double earlier = (double)(int64_t)*bytes * (double)(period.to_ms - period.from_ms);
    *byte_ms = MAX(earlier + sqlite3_column_double(row, 1), 0.0);
    *bytes += database_number(row, 0);
    return 0;
}
