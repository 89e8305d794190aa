#include "store/restores.h"

#include "base/time.h"
#include "protocol/usage.h"
#include "store/audit.h"
#include "store/contents.h"
#include "store/database.h"

#include <stdio.h>

#define IS_UNFINISHED "state IN ('queued', 'running', 'paused')"
#define HAS_OPEN_SESSION "id IN (SELECT sandbox FROM sessions WHERE stopped_ms = 0)"
#define STOP_REASON "'it was running when the backup was taken'"

static int count_affected(struct cordon_store *store, struct restore_counts *counts,
                          struct error *err)
{
    const char *sql =
        "SELECT (SELECT count(*) FROM runs WHERE " IS_UNFINISHED "),"
        " (SELECT count(*) FROM approvals WHERE state = 'pending' AND run IS NULL),"
        " (SELECT count(*) FROM sandboxes WHERE " IS_LASTING_SANDBOX " AND " HAS_OPEN_SESSION "),"
        " (SELECT count(*) FROM keys WHERE revoked_ms = 0 AND expires_ms NOT BETWEEN 1 AND ?1),"
        " (SELECT count(*) FROM snapshots WHERE expires_ms <= ?1)";
    uint64_t *numbers[] = { &counts->unfinished_runs,   &counts->held_requests,
                            &counts->running_sandboxes, &counts->keys,
                            &counts->expired_snapshots, NULL };
    return database_read_numbers(store, database_prepare(store, sql, "i", wall_ms()), numbers, err);
}

static int end_sessions(struct cordon_store *store, uint64_t backup_ms, struct error *err)
{
    const char *stop = "UPDATE sandboxes SET has_lost_writes = 0, stop_reason = " STOP_REASON
                       " WHERE " HAS_OPEN_SESSION ";"
                       "UPDATE sandboxes SET is_active = 0, owner = NULL, epoch = epoch + 1,"
                       " stored_bytes = iif(is_active, 0, stored_bytes)";
    int rc = database_exec(store, stop, err);
    if (rc < 0)
        return rc;

    /* Its supervisor may have died long before, and would have ended it in time. */
    const char *end =
        "UPDATE sessions SET stopped_ms = min(?, max(created_ms, started_ms) +"
        " timeout_ms), cpu_ms = metered_cpu_ms, ingress_bytes = metered_ingress_bytes,"
        " egress_bytes = metered_egress_bytes, has_lost_writes = 0,"
        " stop_reason = " STOP_REASON " WHERE stopped_ms = 0";
    rc = database_do(store, err, end, "i", backup_ms);
    if (rc < 0)
        return rc;

    const char *withdraw = "UPDATE approvals SET state = iif(expires_ms <= ?1, 'expired',"
                           " 'withdrawn'), decided_ms = ?1 WHERE state = 'pending' AND run IS NULL";
    rc = database_do(store, err, withdraw, "i", backup_ms);
    if (rc < 0)
        return rc;

    /* The backup has no file that was deleted, and none of these sandboxes' disks. */
    const char *forget = "DELETE FROM sandboxes WHERE NOT (" IS_LASTING_SANDBOX ");"
                         "DELETE FROM deletions";
    return database_exec(store, forget, err);
}

/* Its time is also its name, so that is later than every other, whatever this host's clock says. */
static int mark_runs(struct cordon_store *store, uint64_t backup_ms, struct error *err)
{
    const char *add = "INSERT INTO restores SELECT max(?1, ?2 + 1,"
                      " coalesce(max(restored_ms), 0) + 1), ?2 FROM restores";
    int rc = database_do(store, err, add, "ii", wall_ms(), backup_ms);
    if (rc < 0)
        return rc;

    const char *mark = "INSERT OR REPLACE INTO restored_runs SELECT serial,"
                       " (SELECT max(restored_ms) FROM restores) FROM runs WHERE " IS_UNFINISHED;
    return database_exec(store, mark, err);
}

/* What people were asked may have been answered since. The next scheduler asks them anew. */
static int reopen_questions(struct cordon_store *store, uint64_t backup_ms, struct error *err)
{
    const char *withdraw =
        "UPDATE approvals SET state = iif(state = 'pending', 'withdrawn', state), is_applied = 1,"
        " decided_ms = coalesce(decided_ms, ?) WHERE run IS NOT NULL AND NOT is_applied";
    int rc = database_do(store, err, withdraw, "i", backup_ms);
    if (rc < 0)
        return rc;

    const char *queue =
        "UPDATE runs SET state = 'queued' WHERE tenant IS NOT NULL AND state = 'paused'";
    return database_exec(store, queue, err);
}

static int release_runs(struct cordon_store *store, struct error *err)
{
    const char *sql =
        "UPDATE runs SET state = iif(state = 'running', 'queued', state),"
        " owner = NULL, epoch = epoch + 1 WHERE tenant IS NOT NULL AND " IS_UNFINISHED ";"
        "DELETE FROM deliveries WHERE approval NOT IN"
        " (SELECT id FROM approvals WHERE state = 'pending')";
    return database_exec(store, sql, err);
}

/* Later entries take the numbers of those that were lost, and this one tells a reader so. */
static int audit_tenants(struct cordon_store *store, const struct restore_change *change,
                         struct error *err)
{
    char subject[24];
    snprintf(subject, sizeof(subject), "%ju", (uintmax_t)change->backup_ms);
    auto_statement sqlite3_stmt *row = database_prepare(store, "SELECT name FROM tenants", "");
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        const char *tenant = (const char *)sqlite3_column_text(row, 0);
        struct audit_entry entry = { tenant, change->actor, "backup.restore", subject };
        rc = audit_row_add(store, &entry, err);
        if (rc < 0)
            break;
    }
    return rc;
}

int restore_apply(struct cordon_store *store, const struct restore_change *change,
                  struct restore_counts *counts, struct error *err)
{
    int rc = count_affected(store, counts, err);
    if (rc == 0)
        rc = end_sessions(store, change->backup_ms, err);
    if (rc == 0 && change->has_lost_work)
        rc = mark_runs(store, change->backup_ms, err);
    if (rc == 0 && change->has_lost_work)
        rc = reopen_questions(store, change->backup_ms, err);
    if (rc == 0)
        rc = release_runs(store, err);
    if (rc < 0)
        return rc;
    return audit_tenants(store, change, err);
}

int restore_note_disk(struct cordon_store *store, const char *disk, uint64_t stored_bytes,
                      bool has_lost_writes, struct error *err)
{
    /* A tenant is not charged for files that it had not asked to keep. */
    const char *charge = "UPDATE sandboxes SET stored_bytes = ? WHERE disk = ? AND is_persistent"
                         " AND tenant IS NOT NULL";
    int rc = database_do(store, err, charge, "it", stored_bytes, span_of(disk));
    if (rc < 0 || !has_lost_writes)
        return rc;

    const char *sql = "UPDATE sandboxes SET has_lost_writes = 1, stop_reason = 'its disk was not"
                      " at rest when the backup was taken" LOST_WRITES_NOTE "'"
                      " WHERE disk = ? AND NOT has_lost_writes";
    return database_do(store, err, sql, "t", span_of(disk));
}

static int read_time(struct cordon_store *store, sqlite3_stmt *statement, uint64_t *restored_ms,
                     struct error *err)
{
    *restored_ms = 0;
    return database_read_numbers(store, statement, (uint64_t *[]){ restored_ms, NULL }, err);
}

int restore_find_by_ledger(struct cordon_store *store, struct span ledger, uint64_t *restored_ms,
                           struct error *err)
{
    const char *sql = "SELECT restored_ms FROM restored_runs"
                      " WHERE run = (SELECT serial FROM runs WHERE ledger = ?)";
    return read_time(store, database_prepare(store, sql, "b", ledger), restored_ms, err);
}

int restore_find_by_run(struct cordon_store *store, const char *id, uint64_t *restored_ms,
                        struct error *err)
{
    const char *sql =
        "SELECT restored_ms FROM restored_runs WHERE run = (SELECT serial FROM runs WHERE id = ?)";
    return read_time(store, database_prepare(store, sql, "t", span_of(id)), restored_ms, err);
}

int restore_find_after(struct cordon_store *store, uint64_t started_ms, uint64_t *restored_ms,
                       struct error *err)
{
    const char *sql = "SELECT max(restored_ms) FROM restores WHERE restored_ms >= ?";
    return read_time(store, database_prepare(store, sql, "i", started_ms), restored_ms, err);
}
