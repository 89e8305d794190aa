#include "base/time.h"
#include "store/boxes.h"
#include "store/records.h"

#include <errno.h>

static const struct table sessions = {
    "sessions",
    sizeof(struct box_session),
    { TEXT(box_session, id), TEXT(box_session, tenant), TEXT(box_session, box),
      TEXT(box_session, box_name), TEXT(box_session, snapshot), TEXT(box_session, routes),
      TEXT(box_session, stop_reason), NUMBER(box_session, vcpus), NUMBER(box_session, memory_bytes),
      NUMBER(box_session, timeout_ms), NUMBER(box_session, created_ms),
      NUMBER(box_session, started_ms), NUMBER(box_session, stopped_ms), NUMBER(box_session, cpu_ms),
      NUMBER(box_session, ingress_bytes), NUMBER(box_session, egress_bytes),
      NUMBER(box_session, has_lost_writes) }
};

int sessions_add(struct cordon_store *store, const struct box_session *session, struct error *err)
{
    return records_insert(store, &sessions, session, err);
}

int sessions_update(struct cordon_store *store, const struct box_session *session,
                    struct error *err)
{
    return database_do(
        store, err, "UPDATE sessions SET started_ms = ?, timeout_ms = ?, routes = ? WHERE id = ?",
        "iitt", session->started_ms, session->timeout_ms, span_of(session->routes),
        span_of(session->id));
}

int sessions_close(struct cordon_store *store, const struct sandbox_record *sandbox,
                   struct error *err)
{
    /* The host may have been down for a week, and its supervisor would have ended it in time. */
    return database_do(
        store, err,
        "UPDATE sessions SET stopped_ms = min(?, max(created_ms, started_ms) + timeout_ms),"
        " stop_reason = ?, has_lost_writes = ? WHERE box = ? AND stopped_ms = 0",
        "itit", wall_ms(), span_of(sandbox->stop_reason), sandbox->has_lost_writes,
        span_of(sandbox->name));
}

int sessions_find(struct cordon_store *store, const char *tenant, const char *id,
                  struct box_session *out, struct error *err)
{
    int rc = records_find(store, &sessions, "id", span_of(id), out, err);
    if (rc == -ENOENT || (rc == 0 && strcmp(out->tenant, tenant) != 0))
        return fail(err, -ENOENT, "there is no session \"%.100s\"", id);
    return rc;
}

int sessions_list(struct cordon_store *store, const char *tenant, const char *box, struct page page,
                  struct buf *out, struct error *err)
{
    return records_select_page(store, &sessions, box ? "+tenant = ?1 AND box = ?2" : "tenant = ?1",
                               (struct span[4]){ span_of(tenant), span_of(box) },
                               CURSOR_OF_TIME("created_ms"), page, out, err);
}

/* Into `numbers`, up to a NULL. */
static int read_numbers(struct cordon_store *store, sqlite3_stmt *statement,
                        uint64_t *const *numbers, struct error *err)
{
    auto_statement sqlite3_stmt *row = statement;
    int rc = database_step(store, row, err);
    for (int i = 0; rc > 0 && numbers[i]; i++)
        *numbers[i] = database_number(row, i);
    return MIN(rc, 0);
}

int sessions_total(struct cordon_store *store, const char *box, struct usage *usage,
                   uint64_t *duration_ms, struct error *err)
{
    const char *sql = "SELECT total(cpu_ms), total(ingress_bytes), total(egress_bytes),"
                      " total(max(stopped_ms - started_ms, 0)) FROM sessions WHERE box = ? AND "
                      "started_ms AND stopped_ms";
    return read_numbers(store, database_prepare(store, sql, "t", span_of(box)),
                        (uint64_t *[]){ &usage->cpu_ms, &usage->ingress_bytes, &usage->egress_bytes,
                                        duration_ms, NULL },
                        err);
}

int sessions_count_running(struct cordon_store *store, uint64_t *count, struct error *err)
{
    const char *sql = "SELECT count(*) FROM sessions WHERE tenant IN (SELECT name FROM tenants) "
                      "AND stopped_ms = 0";
    return read_numbers(store, database_prepare(store, sql, ""), (uint64_t *[]){ count, NULL },
                        err);
}

int sessions_prune(struct cordon_store *store, uint64_t before_ms, struct error *err)
{
    return database_do(store, err,
                       "DELETE FROM sessions WHERE tenant IN (SELECT name FROM tenants) AND "
                       "stopped_ms BETWEEN 1 AND ?"
                       " AND box NOT IN (SELECT id FROM boxes)",
                       "i", before_ms);
}

int holdings_read(struct cordon_store *store, const char *tenant, bool has_snapshots,
                  struct holdings *out, struct error *err)
{
    const char *running =
        "SELECT count(*), total(memory_bytes) FROM sessions WHERE tenant = ? AND stopped_ms = 0";
    const char *stored =
        "SELECT (SELECT total(stored_bytes) FROM snapshots WHERE tenant = ?1 AND expires_ms > ?2) +"
        " (SELECT total(stored_bytes) FROM run_totals WHERE tenant = ?1) +"
        " (SELECT total(stored_bytes) FROM boxes WHERE tenant = ?1 AND NOT is_unsettled)";
    *out = (struct holdings){ 0 };
    int rc = read_numbers(store, database_prepare(store, running, "t", span_of(tenant)),
                          (uint64_t *[]){ &out->running_count, &out->memory_bytes, NULL }, err);
    if (rc < 0 || !has_snapshots)
        return rc;
    return read_numbers(store, database_prepare(store, stored, "ti", span_of(tenant), wall_ms()),
                        (uint64_t *[]){ &out->snapshot_bytes, NULL }, err);
}
