#include "store/announcements.h"

#include "base/time.h"
#include "store/records.h"

static const struct table announcements = {
    "announcements",
    sizeof(struct announcement),
    { TEXT(announcement, approval), TEXT(announcement, tenant), NUMBER(announcement, due_ms),
      NUMBER(announcement, attempts) }
};

int announcements_list_due(struct cordon_store *store, const char *tenant, struct buf *out,
                           struct error *err)
{
    return records_select(store, &announcements, out, err,
                          "WHERE rowid IN (SELECT (SELECT rowid FROM announcements WHERE tenant ="
                          " name AND due_ms <= ? ORDER BY due_ms LIMIT 1) FROM tenants"
                          " WHERE ? IN ('', name))",
                          "it", wall_ms(), span_of(tenant));
}

int announcements_put(struct cordon_store *store, const struct announcement *announcement,
                      struct error *err)
{
    return records_put(store, &announcements, announcement, err);
}

int announcements_remove(struct cordon_store *store, const char *approval, struct error *err)
{
    return database_do(store, err, "DELETE FROM announcements WHERE approval = ?", "t",
                       span_of(approval));
}
