#include "store/tenants.h"

#include "base/time.h"
#include "store/contents.h"
#include "store/records.h"

static const struct record_table tenants = {
    "tenants",
    sizeof(struct tenant),
    { TEXT(tenant, name), NUMBER(tenant, created_ms), NUMBER(tenant, max_runs),
      NUMBER(tenant, max_sandboxes), NUMBER(tenant, max_memory_bytes),
      NUMBER(tenant, max_snapshot_bytes), NUMBER(tenant, max_rate), NUMBER(tenant, max_run_ms),
      NUMBER(tenant, max_lifetime_ms), NUMBER(tenant, approval_ms), TEXT(tenant, webhook_url),
      TEXT(tenant, webhook_salt), NUMBER(tenant, keep_runs_ms), NUMBER(tenant, keep_logs_ms),
      NUMBER(tenant, max_audit_bytes), NUMBER(tenant, keep_audit_ms), NUMBER(tenant, suspended_ms),
      NUMBER(tenant, removed_ms) }
};

static const struct record_table keys = {
    "keys",
    sizeof(struct key),
    { TEXT(key, id), TEXT(key, hash), TEXT(key, tenant), TEXT(key, role), TEXT(key, label),
      NUMBER(key, created_ms), NUMBER(key, revoked_ms), NUMBER(key, expires_ms),
      NUMBER(key, first_expires_ms), NUMBER(key, lifetime_ms) }
};

static int name_missing(int rc, const char *name, struct error *err)
{
    return rc == ERR_NOT_FOUND ? fail(err, rc, "there is no tenant \"%.100s\"", name) : rc;
}

int tenant_row_add(struct cordon_store *store, const struct tenant *tenant, struct error *err)
{
    return records_insert(store, &tenants, tenant, err);
}

#define UNLESS_ZERO(column) column " = coalesce(nullif(?, 0), " column ")"

int tenant_row_set_quotas(struct cordon_store *store, const struct tenant *tenant,
                          bool allows_no_sandboxes, struct error *err)
{
    // clang-format off
    const char *sql = "UPDATE tenants SET "
        "max_sandboxes = iif(?, 0, coalesce(nullif(?, 0), max_sandboxes)), "
        UNLESS_ZERO("max_runs") ", "
        UNLESS_ZERO("max_memory_bytes") ", "
        UNLESS_ZERO("max_snapshot_bytes") ", "
        UNLESS_ZERO("max_rate") ", "
        UNLESS_ZERO("max_run_ms") ", "
        UNLESS_ZERO("max_lifetime_ms") ", "
        UNLESS_ZERO("keep_runs_ms") ", "
        UNLESS_ZERO("keep_logs_ms") ", "
        UNLESS_ZERO("max_audit_bytes") ", "
        UNLESS_ZERO("keep_audit_ms") ", "
        UNLESS_ZERO("approval_ms") " WHERE name = ?";
    // clang-format on
    return database_do(
        store, err, sql, "iiiiiiiiiiiiit", (int64_t)allows_no_sandboxes, tenant->max_sandboxes,
        tenant->max_runs, tenant->max_memory_bytes, tenant->max_snapshot_bytes, tenant->max_rate,
        tenant->max_run_ms, tenant->max_lifetime_ms, tenant->keep_runs_ms, tenant->keep_logs_ms,
        tenant->max_audit_bytes, tenant->keep_audit_ms, tenant->approval_ms, span_of(tenant->name));
}

int tenant_row_check_active(struct cordon_store *store, const char *name, struct error *err)
{
    uint64_t count;
    const char *sql = "SELECT count(*) FROM tenants WHERE name = ? AND suspended_ms";
    sqlite3_stmt *row = database_prepare(store, sql, "t", span_of(name));
    int rc = database_read_numbers(store, row, (uint64_t *[]){ &count, NULL }, err);
    if (rc < 0)
        return rc;
    return count ? fail(err, ERR_SUSPENDED, "tenant %s is suspended", name) : 0;
}

int tenant_row_suspend(struct cordon_store *store, const char *name, struct error *err)
{
    const char *sql = "UPDATE tenants SET suspended_ms = ? WHERE name = ? AND NOT suspended_ms";
    return database_change(store, err, sql, "it", wall_ms(), span_of(name));
}

#define OF_SUSPENDED_TENANT                                                                        \
    " FROM tenants WHERE tenants.name = ?2 AND tenant = ?2 AND suspended_ms AND NOT removed_ms"

int tenant_row_resume(struct cordon_store *store, const char *name, struct error *err)
{
    /* Its keys could do nothing meanwhile, so whatever runs out with time gets that time back. */
    static const char *const extensions[] = {
        "UPDATE approvals SET expires_ms = expires_ms + max(?1 - max(suspended_ms,"
        " approvals.created_ms), 0)" OF_SUSPENDED_TENANT " AND state = 'pending' AND kind = 'call'",
        "UPDATE snapshots SET expires_ms = expires_ms + max(?1 - max(suspended_ms,"
        " snapshots.created_ms), 0)" OF_SUSPENDED_TENANT " AND expires_ms > suspended_ms",
        "UPDATE sandboxes SET updated_ms = ?1" OF_SUSPENDED_TENANT
        " AND sandboxes." IS_SCRATCH_SANDBOX,
    };
    for (size_t i = 0; i < ARRAY_LEN(extensions); i++) {
        int rc = database_do(store, err, extensions[i], "it", wall_ms(), span_of(name));
        if (rc < 0)
            return rc;
    }

    const char *resume =
        "UPDATE tenants SET suspended_ms = 0 WHERE name = ? AND suspended_ms AND NOT removed_ms";
    return database_change(store, err, resume, "t", span_of(name));
}

int tenant_row_mark_removed(struct cordon_store *store, const char *name, struct error *err)
{
    const char *sql = "UPDATE tenants SET removed_ms = ?, policy = NULL, default_policy = NULL,"
                      " webhook_url = NULL, webhook_salt = NULL WHERE name = ? AND suspended_ms "
                      "AND NOT removed_ms";
    return database_change(store, err, sql, "it", wall_ms(), span_of(name));
}

/* A few at a time, so that no other tenant's write waits long. */
#define ERASE_SOME(table)                                                                          \
    "DELETE FROM " table " WHERE rowid IN (SELECT rowid FROM " table " WHERE tenant ="             \
    " (SELECT name FROM tenants WHERE name = ? AND removed_ms) LIMIT 20)"

int tenant_rows_erase(struct cordon_store *store, const char *name, struct error *err)
{
    static const char *const statements[] = {
        ERASE_SOME("keys"),      ERASE_SOME("approvals"), ERASE_SOME("runs"),
        ERASE_SOME("snapshots"), ERASE_SOME("sessions"),  ERASE_SOME("images"),
        ERASE_SOME("volumes"),
    };
    int count = 0;
    for (size_t i = 0; count == 0 && i < ARRAY_LEN(statements); i++)
        count = database_change(store, err, statements[i], "t", span_of(name));
    return count;
}

int tenant_row_set_webhook(struct cordon_store *store, const struct tenant *tenant,
                           struct error *err)
{
    const char *sql =
        "UPDATE tenants SET webhook_url = nullif(?, ''), webhook_salt = ? WHERE name = ?";
    return database_do(store, err, sql, "ttt", span_of(tenant->webhook_url),
                       span_of(tenant->webhook_salt), span_of(tenant->name));
}

int tenant_row_set_policy(struct cordon_store *store, const char *name, struct span policy,
                          struct error *err)
{
    return database_do(store, err, "UPDATE tenants SET policy = ? WHERE name = ?", "bt", policy,
                       span_of(name));
}

int tenant_row_read_policy(struct cordon_store *store, const char *name, struct buf *out,
                           struct error *err)
{
    const char *sql = "SELECT policy FROM tenants WHERE name = ?";
    return name_missing(database_read_bytes(store, sql, name, out, err), name, err);
}

int tenant_row_set_default_policy(struct cordon_store *store, const char *name, struct span policy,
                                  struct error *err)
{
    return database_do(store, err, "UPDATE tenants SET default_policy = ? WHERE name = ?", "bt",
                       policy, span_of(name));
}

int tenant_row_read_default_policy(struct cordon_store *store, const char *name, struct buf *out,
                                   struct error *err)
{
    const char *sql = "SELECT default_policy FROM tenants WHERE name = ?";
    return name_missing(database_read_bytes(store, sql, name, out, err), name, err);
}

int tenant_row_find(struct cordon_store *store, const char *name, struct tenant *out,
                    struct error *err)
{
    return name_missing(records_find(store, &tenants, "name", span_of(name), out, err), name, err);
}

int tenant_rows_list(struct cordon_store *store, struct buf *out, struct error *err)
{
    return records_select(store, &tenants, out, err, "ORDER BY name", "");
}

int tenant_row_read_usage(struct cordon_store *store, const char *name, bool has_snapshots,
                          struct stored_usage *out, struct error *err)
{
    const char *running =
        "SELECT count(*), total(memory_bytes) FROM"
        " (SELECT memory_bytes FROM sessions WHERE tenant = ?1 AND stopped_ms = 0 UNION ALL"
        " SELECT memory_bytes FROM images WHERE tenant = ?1 AND state = 'running')";
    *out = (struct stored_usage){ 0 };
    sqlite3_stmt *row = database_prepare(store, running, "t", span_of(name));
    uint64_t *numbers[] = { &out->running_count, &out->memory_bytes, NULL };
    int rc = database_read_numbers(store, row, numbers, err);
    if (rc < 0 || !has_snapshots)
        return rc;

    const char *stored =
        "SELECT (SELECT total(stored_bytes) FROM snapshots WHERE tenant = ?1 AND expires_ms > ?2"
        " AND NOT is_spare) +"
        " (SELECT total(stored_bytes) FROM images WHERE tenant = ?1) +"
        " (SELECT total(stored_bytes) FROM volumes WHERE tenant = ?1) +"
        " (SELECT total(run_bytes) FROM counters WHERE tenant = ?1) +"
        " (SELECT total(stored_bytes) FROM sandboxes WHERE tenant = ?1 AND NOT is_active)";
    row = database_prepare(store, stored, "ti", span_of(name), wall_ms());
    return database_read_numbers(store, row, (uint64_t *[]){ &out->snapshot_bytes, NULL }, err);
}

int key_row_add(struct cordon_store *store, const struct key *key, struct error *err)
{
    return records_insert(store, &keys, key, err);
}

int key_row_revoke(struct cordon_store *store, const char *id, uint64_t now_ms, struct error *err)
{
    const char *sql = "UPDATE keys SET revoked_ms = ? WHERE id = ? AND revoked_ms = 0";
    return database_change(store, err, sql, "it", now_ms, span_of(id));
}

int key_row_expire_by(struct cordon_store *store, const char *id, uint64_t time_ms,
                      struct error *err)
{
    const char *sql =
        "UPDATE keys SET expires_ms = ?1 WHERE id = ?2 AND (expires_ms = 0 OR expires_ms > ?1)";
    return database_do(store, err, sql, "it", time_ms, span_of(id));
}

int key_rows_list(struct cordon_store *store, const char *tenant, struct buf *out,
                  struct error *err)
{
    return records_select(store, &keys, out, err, "WHERE ? IN ('', tenant) ORDER BY rowid", "t",
                          span_of(tenant));
}

int key_row_find(struct cordon_store *store, const char *tenant, const char *id, struct key *out,
                 struct error *err)
{
    int rc = records_find(store, &keys, "id", span_of(id), out, err);
    if (rc == ERR_NOT_FOUND || (rc == 0 && tenant && strcmp(out->tenant, tenant) != 0))
        return fail(err, ERR_NOT_FOUND, "there is no key \"%.*s\"", OBJECT_ID_SIZE - 1, id);
    return rc;
}

int key_rows_find_next_expiry(struct cordon_store *store, const char *tenant, uint64_t *time_ms,
                              struct error *err)
{
    const char *sql = "SELECT min(expires_ms) FROM keys WHERE tenant = ? AND NOT revoked_ms AND"
                      " expires_ms > ? AND expires_ms = first_expires_ms";
    sqlite3_stmt *row = database_prepare(store, sql, "ti", span_of(tenant), wall_ms());
    return database_read_numbers(store, row, (uint64_t *[]){ time_ms, NULL }, err);
}

int key_row_find_by_hash(struct cordon_store *store, const char *hash, struct key *out,
                         struct error *err)
{
    int rc = records_find(store, &keys, "hash", span_of(hash), out, err);
    return rc == ERR_NOT_FOUND ? fail(err, rc, "there is no such key") : rc;
}
