#include "store/sessions.h"

#include "base/time.h"
#include "store/records.h"

static const struct record_table sessions = { "sessions",
                                              sizeof(struct session_row),
                                              { TEXT(session_row, id),
                                                TEXT(session_row, tenant),
                                                TEXT(session_row, sandbox),
                                                TEXT(session_row, sandbox_name),
                                                TEXT(session_row, image_name),
                                                TEXT(session_row, folder),
                                                TEXT(session_row, snapshot),
                                                TEXT(session_row, routes),
                                                TEXT(session_row, stop_reason),
                                                TEXT(session_row, memory_loss),
                                                NUMBER(session_row, vcpus),
                                                NUMBER(session_row, memory_bytes),
                                                NUMBER(session_row, timeout_ms),
                                                NUMBER(session_row, created_ms),
                                                NUMBER(session_row, started_ms),
                                                NUMBER(session_row, stopped_ms),
                                                NUMBER(session_row, cpu_ms),
                                                NUMBER(session_row, ingress_bytes),
                                                NUMBER(session_row, egress_bytes),
                                                NUMBER(session_row, has_lost_writes),
                                                NUMBER(session_row, metered_ms),
                                                NUMBER(session_row, metered_cpu_ms),
                                                NUMBER(session_row, metered_ingress_bytes),
                                                NUMBER(session_row, metered_egress_bytes) } };

int session_row_add(struct cordon_store *store, const struct session_row *row, struct error *err)
{
    return records_insert(store, &sessions, row, err);
}

int session_row_update(struct cordon_store *store, const struct session_row *row, struct error *err)
{
    const char *sql = "UPDATE sessions SET started_ms = ?, timeout_ms = ?, routes = ?, image_name "
                      "= ?, folder = ?,"
                      " memory_loss = nullif(?, '') WHERE id = ? AND stopped_ms = 0";
    int count = database_change(store, err, sql, "iittttt", row->started_ms, row->timeout_ms,
                                span_of(row->routes), span_of(row->image_name),
                                span_of(row->folder), span_of(row->memory_loss), span_of(row->id));
    return count ? MIN(count, 0) : fail(err, ERR_NOT_RUNNING, "the sandbox has stopped");
}

int session_row_start(struct cordon_store *store, const struct session_row *row, struct error *err)
{
    int rc = session_row_update(store, row, err);
    if (rc < 0)
        return rc;

    /* Its supervisor has this reason replaced, unless that is killed. */
    const char *sql = "UPDATE sandboxes SET booted_ms = ?, has_lost_writes = 1, stop_reason ="
                      " 'its supervisor was killed, or the host went down" LOST_WRITES_NOTE "'"
                      " WHERE id = ? AND session = ?";
    return database_do(store, err, sql, "itt", row->started_ms, span_of(row->sandbox),
                       span_of(row->id));
}

int session_row_stop(struct cordon_store *store, const struct stop_report *end, struct error *err)
{
    const struct usage *usage = &end->usage;
    const char *sandbox = "UPDATE sandboxes SET cpu_ms = cpu_ms + ?, stop_reason = ?,"
                          " has_lost_writes = ?, peak_memory_bytes = max(peak_memory_bytes, ?)"
                          ", is_paused = is_paused OR ? WHERE disk = ? AND ? IN ('', session)";
    int count = database_change(store, err, sandbox, "itiiitt", usage->cpu_ms, end->reason,
                                (int64_t)end->has_lost_writes, usage->peak_memory_bytes,
                                (int64_t)end->is_paused, span_of(end->disk), end->session);
    if (count <= 0)
        return count;

    const char *session = "UPDATE sessions SET stopped_ms = ?, stop_reason = ?,"
                          " has_lost_writes = ?, cpu_ms = ?, ingress_bytes = ?, egress_bytes = ?"
                          " WHERE sandbox = (SELECT id FROM sandboxes WHERE disk = ?)"
                          " AND ? IN ('', id) AND stopped_ms = 0";
    return database_do(store, err, session, "itiiiitt", wall_ms(), end->reason,
                       (int64_t)end->has_lost_writes, usage->cpu_ms, usage->ingress_bytes,
                       usage->egress_bytes, span_of(end->disk), end->session);
}

int session_row_set_stop_reason(struct cordon_store *store, const struct sandbox_row *sandbox,
                                const char *reason, bool has_lost_writes, struct error *err)
{
    const char *of_sandbox =
        "UPDATE sandboxes SET stop_reason = ?, has_lost_writes = ? WHERE id = ? AND epoch = ?";
    int count = database_change(store, err, of_sandbox, "titi", span_of(reason),
                                (int64_t)has_lost_writes, span_of(sandbox->id), sandbox->epoch);
    if (count < 0)
        return count;
    if (count == 0)
        return sandbox_row_refuse_stale(sandbox, err);

    const char *of_session = "UPDATE sessions SET stop_reason = ?, has_lost_writes = ? WHERE"
                             " stopped_ms AND id = ?";
    return database_do(store, err, of_session, "tit", span_of(reason), (int64_t)has_lost_writes,
                       span_of(sandbox->session));
}

int session_row_note_clean_stop(struct cordon_store *store, const struct sandbox_row *sandbox,
                                struct error *err)
{
    const char *sql = "UPDATE sandboxes SET has_lost_writes = 0, stop_reason = 'it was stopped'"
                      " WHERE id = ? AND epoch = ? AND has_lost_writes";
    return database_do(store, err, sql, "ti", span_of(sandbox->id), sandbox->epoch);
}

int session_rows_close(struct cordon_store *store, const struct sandbox_row *sandbox,
                       struct error *err)
{
    /* The host may have been down for a week, and its supervisor would have ended it in time. */
    const char *sql =
        "UPDATE sessions SET stopped_ms = min(?1, max(created_ms, started_ms) + timeout_ms),"
        " (stop_reason, has_lost_writes) = (SELECT stop_reason, has_lost_writes FROM sandboxes"
        " WHERE id = ?2) WHERE sandbox = ?2 AND stopped_ms = 0"
        " AND ?3 = (SELECT epoch FROM sandboxes WHERE id = ?2)";
    return database_do(store, err, sql, "iti", wall_ms(), span_of(sandbox->id), sandbox->epoch);
}

int session_row_find(struct cordon_store *store, const char *tenant, const char *id,
                     struct session_row *out, struct error *err)
{
    int rc = records_find(store, &sessions, "id", span_of(id), out, err);
    if (rc == ERR_NOT_FOUND || (rc == 0 && strcmp(out->tenant, tenant) != 0))
        return fail(err, ERR_NOT_FOUND, "there is no session \"%.100s\"", id);
    return rc;
}

int session_rows_list(struct cordon_store *store, const char *tenant, const char *sandbox,
                      struct page page, struct buf *out, struct error *err)
{
    const char *filter = sandbox ? "+tenant = ?1 AND sandbox = ?2" : "tenant = ?1";
    struct span values[4] = { span_of(tenant), span_of(sandbox) };
    return records_select_page(store, &sessions, filter, values, CURSOR_OF_TIME("created_ms"), page,
                               out, err);
}

int session_rows_total(struct cordon_store *store, const char *sandbox, struct usage *usage,
                       uint64_t *duration_ms, struct error *err)
{
    const char *sql = "SELECT total(cpu_ms), total(ingress_bytes), total(egress_bytes),"
                      " total(max(stopped_ms - started_ms, 0)) FROM sessions"
                      " WHERE sandbox = ? AND started_ms AND stopped_ms";
    uint64_t *numbers[] = { &usage->cpu_ms, &usage->ingress_bytes, &usage->egress_bytes,
                            duration_ms, NULL };
    return database_read_numbers(store, database_prepare(store, sql, "t", span_of(sandbox)),
                                 numbers, err);
}

int session_rows_last_is_unstarted(struct cordon_store *store, const char *sandbox,
                                   struct error *err)
{
    const char *sql = "SELECT count(*) FROM sessions WHERE started_ms = 0"
                      " AND rowid = (SELECT max(rowid) FROM sessions WHERE sandbox = ?)";
    uint64_t count;
    int rc = database_read_numbers(store, database_prepare(store, sql, "t", span_of(sandbox)),
                                   (uint64_t *[]){ &count, NULL }, err);
    return rc < 0 ? rc : count > 0;
}

int session_rows_count_running(struct cordon_store *store, uint64_t *count, struct error *err)
{
    const char *sql = "SELECT count(*) FROM sessions"
                      " WHERE tenant IN (SELECT name FROM tenants) AND stopped_ms = 0";
    return database_read_numbers(store, database_prepare(store, sql, ""),
                                 (uint64_t *[]){ count, NULL }, err);
}

int session_rows_list_unsettled(struct cordon_store *store, const char *tenant, struct buf *out,
                                struct error *err)
{
    const char *filter = "INDEXED BY sessions_unsettled WHERE NOT is_settled AND tenant IS NOT NULL"
                         " AND ? IN ('', tenant)";
    return records_select(store, &sessions, out, err, filter, "t", span_of(tenant));
}

int session_row_set_metered(struct cordon_store *store, const struct session_row *row,
                            const struct session_row *earlier, bool is_settled, struct error *err)
{
    const char *sql =
        "UPDATE sessions SET metered_ms = ?, metered_cpu_ms = ?, metered_ingress_bytes = ?,"
        " metered_egress_bytes = ?, is_settled = ? WHERE id = ? AND NOT is_settled AND"
        " stopped_ms = ? AND metered_ms = ? AND metered_cpu_ms = ? AND"
        " metered_ingress_bytes = ? AND metered_egress_bytes = ?";
    return database_change(store, err, sql, "iiiiitiiiii", row->metered_ms, row->metered_cpu_ms,
                           row->metered_ingress_bytes, row->metered_egress_bytes,
                           (int64_t)is_settled, span_of(row->id), earlier->stopped_ms,
                           earlier->metered_ms, earlier->metered_cpu_ms,
                           earlier->metered_ingress_bytes, earlier->metered_egress_bytes);
}

int session_rows_prune(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                       struct error *err)
{
    const char *sql =
        "DELETE FROM sessions WHERE rowid IN (SELECT rowid FROM sessions WHERE tenant = ? AND"
        " stopped_ms BETWEEN 1 AND ? AND is_settled AND"
        " sandbox NOT IN (SELECT id FROM sandboxes) LIMIT 100)";
    return database_change(store, err, sql, "ti", span_of(tenant), before_ms);
}
