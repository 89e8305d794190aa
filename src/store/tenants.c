#include "store/tenants.h"

#include "base/text.h"
#include "base/time.h"
#include "store/records.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>

static const struct table tenants = {
    "tenants",
    sizeof(struct tenant),
    { TEXT(tenant, name), NUMBER(tenant, created_ms), NUMBER(tenant, max_runs),
      NUMBER(tenant, max_sandboxes), NUMBER(tenant, max_memory_bytes),
      NUMBER(tenant, max_snapshot_bytes), NUMBER(tenant, max_rate), NUMBER(tenant, max_run_ms),
      NUMBER(tenant, max_lifetime_ms), NUMBER(tenant, approval_ms), TEXT(tenant, webhook_url),
      TEXT(tenant, webhook_salt) }
};

static const struct table keys = { "keys",
                                   sizeof(struct key),
                                   { TEXT(key, id), TEXT(key, hash), TEXT(key, tenant),
                                     TEXT(key, role), TEXT(key, label), NUMBER(key, created_ms),
                                     NUMBER(key, revoked_ms) } };

struct tenant tenant_new(const char *name)
{
    const uint64_t gib = 1 << 30, minute_ms = 60000, day_ms = 1440 * minute_ms;
    struct tenant tenant = {
        .created_ms = wall_ms(),
        .max_runs = 16,
        .max_sandboxes = 8,
        .max_memory_bytes = 8 * gib,
        .max_snapshot_bytes = 50 * gib,
        .max_rate = 500,
        .max_run_ms = 5 * minute_ms,
        .max_lifetime_ms = day_ms,
        .approval_ms = day_ms,
    };
    snprintf(tenant.name, sizeof(tenant.name), "%s", name);
    return tenant;
}

int tenants_list(struct cordon_store *store, struct buf *out, struct error *err)
{
    return records_select(store, &tenants, out, err, "ORDER BY name", "");
}

int tenants_find(struct cordon_store *store, const char *name, struct tenant *out,
                 struct error *err)
{
    int rc = records_find(store, &tenants, "name", span_of(name), out, err);
    return rc == -ENOENT ? fail(err, rc, "there is no tenant \"%.100s\"", name) : rc;
}

int tenants_put(struct cordon_store *store, const struct tenant *tenant, struct error *err)
{
    return records_put(store, &tenants, tenant, err);
}

int tenants_set_policy(struct cordon_store *store, const char *name, struct span policy,
                       struct error *err)
{
    return database_do(store, err, "UPDATE tenants SET policy = ? WHERE name = ?", "bt", policy,
                       span_of(name));
}

int tenants_read_policy(struct cordon_store *store, const char *name, struct buf *out,
                        struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_prepare(store, "SELECT policy FROM tenants WHERE name = ?", "t", span_of(name));
    int rc = database_step(store, row, err);
    if (rc <= 0)
        return rc ?: fail(err, -ENOENT, "there is no tenant \"%.100s\"", name);
    buf_add_span(out, database_column(row, 0));
    return out->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

int keys_list(struct cordon_store *store, const char *tenant, struct buf *out, struct error *err)
{
    return records_select(store, &keys, out, err, "WHERE ? IN ('', tenant) ORDER BY rowid", "t",
                          span_of(tenant));
}

int keys_find(struct cordon_store *store, const char *tenant, const char *id, struct key *out,
              struct error *err)
{
    int rc = records_find(store, &keys, "id", span_of(id), out, err);
    if (rc == 0 && tenant && strcmp(out->tenant, tenant) != 0)
        rc = -ENOENT;
    return rc == -ENOENT ? fail(err, rc, "there is no key \"%.*s\"", OBJECT_ID_SIZE - 1, id) : rc;
}

int keys_find_by_hash(struct cordon_store *store, const char *hash, struct key *out,
                      struct error *err)
{
    int rc = records_find(store, &keys, "hash", span_of(hash), out, err);
    return rc == -ENOENT ? fail(err, rc, "there is no such key") : rc;
}

int keys_put(struct cordon_store *store, const struct key *key, struct error *err)
{
    return records_put(store, &keys, key, err);
}

int audit_add(struct cordon_store *store, const struct audit_entry *entry, struct error *err)
{
    return database_do(store, err,
                       "INSERT INTO audit VALUES (?1, (SELECT coalesce(max(number), 0) + 1 FROM"
                       " audit WHERE tenant = ?1), ?, ?, ?, ?, ?)",
                       "titttt", span_of(entry->tenant), wall_ms(), span_of(entry->actor),
                       span_of(entry->action), span_of(entry->subject), span_of(entry->detail));
}

int audit_list(struct cordon_store *store, const char *tenant, uint64_t after, uint64_t limit,
               void (*visit)(const struct audit_entry *entry, void *data), void *data,
               struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_prepare(store,
                         "SELECT actor, action, subject, detail, number, time_ms FROM audit"
                         " WHERE tenant = ? AND number > ? ORDER BY number LIMIT ?",
                         "tii", span_of(tenant), after, limit);
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        const char *texts[4];
        for (int i = 0; i < (int)ARRAY_LEN(texts); i++)
            texts[i] =
                sqlite3_column_bytes(row, i) ? (const char *)sqlite3_column_text(row, i) : NULL;
        visit(&(struct audit_entry){ tenant, texts[0], texts[1], texts[2], texts[3],
                                     database_number(row, 4), database_number(row, 5) },
              data);
    }
    return rc;
}
