#include "store/deliveries.h"

#include "base/time.h"
#include "store/records.h"

static const struct record_table deliveries = { "deliveries",
                                                sizeof(struct delivery),
                                                { TEXT(delivery, approval), TEXT(delivery, tenant),
                                                  NUMBER(delivery, due_ms),
                                                  NUMBER(delivery, attempts) } };

int delivery_rows_list_due(struct cordon_store *store, const char *tenant, struct buf *out,
                           struct error *err)
{
    const char *filter = "WHERE rowid IN (SELECT (SELECT rowid FROM deliveries WHERE tenant = name"
                         " AND due_ms <= ? ORDER BY due_ms LIMIT 1) FROM tenants"
                         " WHERE ? IN ('', name) AND NOT suspended_ms)";
    return records_select(store, &deliveries, out, err, filter, "it", wall_ms(), span_of(tenant));
}

int delivery_row_postpone(struct cordon_store *store, const struct delivery *delivery,
                          uint64_t due_ms, struct error *err)
{
    const char *sql = "UPDATE deliveries SET due_ms = ?, attempts = attempts + 1"
                      " WHERE approval = ? AND attempts = ?";
    return database_do(store, err, sql, "iti", due_ms, span_of(delivery->approval),
                       delivery->attempts);
}

int delivery_row_remove(struct cordon_store *store, const char *approval, struct error *err)
{
    return database_do(store, err, "DELETE FROM deliveries WHERE approval = ?", "t",
                       span_of(approval));
}
