#include "store/sandboxes.h"

#include "base/time.h"
#include "store/deletions.h"
#include "store/records.h"

#include <errno.h>

static const struct table sandboxes = { "sandboxes",
                                        sizeof(struct sandbox_record),
                                        { TEXT(sandbox_record, name),
                                          TEXT(sandbox_record, disk),
                                          TEXT(sandbox_record, image),
                                          TEXT(sandbox_record, image_name),
                                          TEXT(sandbox_record, origin),
                                          TEXT(sandbox_record, stop_reason),
                                          NUMBER(sandbox_record, vcpus),
                                          NUMBER(sandbox_record, memory_bytes),
                                          NUMBER(sandbox_record, disk_bytes),
                                          NUMBER(sandbox_record, lifetime_ms),
                                          NUMBER(sandbox_record, idle_ms),
                                          NUMBER(sandbox_record, max_age_ms),
                                          NUMBER(sandbox_record, keep_snapshots),
                                          NUMBER(sandbox_record, snapshot_ttl_ms),
                                          NUMBER(sandbox_record, created_ms),
                                          NUMBER(sandbox_record, reset_ms),
                                          NUMBER(sandbox_record, booted_ms),
                                          NUMBER(sandbox_record, cpu_ms),
                                          NUMBER(sandbox_record, peak_memory_bytes),
                                          TEXT(sandbox_record, vmm),
                                          NUMBER(sandbox_record, has_lost_writes) } };

static const struct table snapshots = {
    "snapshots",
    sizeof(struct snapshot_record),
    { TEXT(snapshot_record, id), TEXT(snapshot_record, sandbox), TEXT(snapshot_record, image),
      TEXT(snapshot_record, image_name), NUMBER(snapshot_record, disk_bytes),
      NUMBER(snapshot_record, stored_bytes), NUMBER(snapshot_record, created_ms),
      NUMBER(snapshot_record, expires_ms), TEXT(snapshot_record, tenant),
      TEXT(snapshot_record, session) }
};

int sandboxes_list(struct cordon_store *store, struct buf *out, struct error *err)
{
    return records_select(store, &sandboxes, out, err, "ORDER BY rowid", "");
}

int sandboxes_find(struct cordon_store *store, const char *name, struct sandbox_record *out,
                   struct error *err)
{
    int rc = records_find(store, &sandboxes, "name", span_of(name), out, err);
    return rc == -ENOENT ? fail(err, rc, "there is no sandbox \"%.100s\"", name) : rc;
}

int sandboxes_find_by_disk(struct cordon_store *store, const char *disk, struct sandbox_record *out,
                           struct error *err)
{
    int rc = records_find(store, &sandboxes, "disk", span_of(disk), out, err);
    return rc == -ENOENT ? fail(err, rc, "no sandbox has the disk %.100s", disk) : rc;
}

struct policy_change {
    const char *name;
    struct span policy;
    const struct sandbox_record *added;
};

static int change_policy(struct cordon_store *store, void *data, struct error *err)
{
    static const char *const updates[] = {
        "UPDATE sandboxes SET policy = nullif(?, x'') WHERE name = ?",
        "UPDATE snapshots SET policy = nullif(?, x'') WHERE sandbox = ?",
    };
    const struct policy_change *change = data;
    int rc = change->added ? records_insert(store, &sandboxes, change->added, err) : 0;
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(updates); i++)
        rc = database_run(
            store, database_prepare(store, updates[i], "bt", change->policy, span_of(change->name)),
            err);
    return rc;
}

int sandboxes_add(struct cordon_store *store, const struct sandbox_record *record,
                  struct span policy, struct error *err)
{
    return store_transact(store, change_policy,
                          &(struct policy_change){ record->name, policy, record }, err);
}

int sandboxes_set_policy(struct cordon_store *store, const char *name, struct span policy,
                         struct error *err)
{
    return store_transact(store, change_policy, &(struct policy_change){ name, policy }, err);
}

int store_read_policy(struct cordon_store *store, const char *owner, bool is_snapshot,
                      struct buf *out, struct error *err)
{
    const char *sql = is_snapshot ? "SELECT policy FROM snapshots WHERE id = ?"
                                  : "SELECT policy FROM sandboxes WHERE name = ?";
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "t", span_of(owner));
    int rc = database_step(store, row, err);
    if (rc <= 0)
        return rc
                   ?: fail(err, -ENOENT, "there is no %s \"%.100s\"",
                           is_snapshot ? "snapshot" : "sandbox", owner);
    buf_add_span(out, database_column(row, 0));
    return out->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

int sandboxes_reset(struct cordon_store *store, const struct sandbox_record *record,
                    struct error *err)
{
    return database_run(
        store,
        database_prepare(store,
                         "UPDATE sandboxes SET disk = ?, image = ?, image_name = ?,"
                         " has_lost_writes = 0,"
                         " origin = nullif(?, ''), disk_bytes = ?, reset_ms = ? WHERE name = ?",
                         "ttttiit", span_of(record->disk), span_of(record->image),
                         span_of(record->image_name), span_of(record->origin), record->disk_bytes,
                         record->reset_ms, span_of(record->name)),
        err);
}

int sandboxes_update(struct cordon_store *store, const struct sandbox_record *record,
                     struct error *err)
{
    return database_do(
        store, err,
        "UPDATE sandboxes SET vcpus = ?, memory_bytes = ?, lifetime_ms = ?,"
        " origin = nullif(?, ''), keep_snapshots = ?, snapshot_ttl_ms = ? WHERE name = ?",
        "iiitiit", record->vcpus, record->memory_bytes, record->lifetime_ms,
        span_of(record->origin), record->keep_snapshots, record->snapshot_ttl_ms,
        span_of(record->name));
}

/* Its supervisor replaces this reason, unless that is killed. */
int sandboxes_note_start(struct cordon_store *store, const char *disk, struct error *err)
{
    const char *note = "UPDATE sandboxes SET booted_ms = ?, has_lost_writes = 1, stop_reason ="
                       " 'its supervisor was killed, or the host went down" LOST_WRITES_NOTE "'"
                       " WHERE disk = ?";
    return database_do(store, err, note, "it", wall_ms(), span_of(disk));
}

int sandboxes_note_stop(struct cordon_store *store, const char *disk, const struct usage *usage,
                        const char *reason, bool has_lost_writes, struct error *err)
{
    const char *sandbox = "UPDATE sandboxes SET cpu_ms = cpu_ms + ?, stop_reason = ?,"
                          " has_lost_writes = ?, peak_memory_bytes = max(peak_memory_bytes, ?)"
                          " WHERE disk = ?";
    int rc = database_do(store, err, sandbox, "itiit", usage->cpu_ms, span_of(reason),
                         (int64_t)has_lost_writes, usage->peak_memory_bytes, span_of(disk));
    if (rc < 0)
        return rc;

    const char *session = "UPDATE sessions SET stopped_ms = ?, stop_reason = ?,"
                          " has_lost_writes = ?, cpu_ms = ?, ingress_bytes = ?, egress_bytes = ?"
                          " WHERE stopped_ms = 0"
                          " AND box = (SELECT name FROM sandboxes WHERE disk = ?)";
    return database_do(store, err, session, "itiiiit", wall_ms(), span_of(reason),
                       (int64_t)has_lost_writes, usage->cpu_ms, usage->ingress_bytes,
                       usage->egress_bytes, span_of(disk));
}

int sandboxes_note_clean_stop(struct cordon_store *store, const char *disk, struct error *err)
{
    const char *note = "UPDATE sandboxes SET has_lost_writes = 0, stop_reason = 'it was stopped'"
                       " WHERE disk = ? AND has_lost_writes";
    return database_do(store, err, note, "t", span_of(disk));
}

struct removal {
    struct span name;
    bool keeps_snapshots;
};

static int remove_sandbox(struct cordon_store *store, void *data, struct error *err)
{
    const struct removal *removal = data;
    const char *expire = "UPDATE snapshots SET expires_ms = 0 WHERE sandbox = ?";
    int rc = removal->keeps_snapshots
                 ? 0
                 : database_run(store, database_prepare(store, expire, "t", removal->name), err);
    const char *remove = "DELETE FROM sandboxes WHERE name = ?";
    return rc ?: database_run(store, database_prepare(store, remove, "t", removal->name), err);
}

int sandboxes_remove(struct cordon_store *store, const char *name, bool keeps_snapshots,
                     struct error *err)
{
    return store_transact(store, remove_sandbox,
                          &(struct removal){ span_of(name), keeps_snapshots }, err);
}

static int forget_sandbox(struct cordon_store *store, void *name, struct error *err)
{
    struct sandbox_record record;
    int rc = sandboxes_find(store, name, &record, err);
    if (rc < 0)
        return rc;

    rc = sandboxes_remove(store, name, true, err);
    if (rc < 0)
        return rc;

    return deletions_remove(store, DISKS_FOLDER, record.disk, err);
}

int sandboxes_forget(struct cordon_store *store, const char *name, struct error *err)
{
    return store_transact(store, forget_sandbox, (char *)name, err);
}

int snapshots_list(struct cordon_store *store, const char *sandbox, struct buf *out,
                   struct error *err)
{
    return records_select(store, &snapshots, out, err, "WHERE ?1 IN ('', sandbox) ORDER BY rowid",
                          "t", span_of(sandbox));
}

int snapshots_list_page(struct cordon_store *store, const char *tenant, const char *box,
                        struct page page, struct buf *out, struct error *err)
{
    return records_select_page(
        store, &snapshots,
        "tenant = ?1 AND ?2 IN ('', sandbox) AND expires_ms > strftime('%s') * 1000",
        (struct span[4]){ span_of(tenant), span_of(box) }, CURSOR_OF_TIME("created_ms"), page, out,
        err);
}

int snapshots_find(struct cordon_store *store, const char *id, struct snapshot_record *out,
                   struct error *err)
{
    int rc = records_find(store, &snapshots, "id", span_of(id), out, err);
    return rc == -ENOENT ? fail(err, rc, "there is no snapshot \"%.100s\": it may have expired", id)
                         : rc;
}

struct addition {
    const struct snapshot_record *record;
    uint64_t keep;
};

static int add_snapshot(struct cordon_store *store, void *data, struct error *err)
{
    const struct addition *addition = data;
    const char *expire = "UPDATE snapshots SET expires_ms = 0 WHERE id IN (SELECT id FROM snapshots"
                         " WHERE sandbox = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
    const char *inherit =
        "UPDATE snapshots SET policy ="
        " (SELECT policy FROM sandboxes WHERE name = sandbox), (tenant, session) ="
        " (SELECT tenant, session FROM boxes WHERE boxes.id = sandbox) WHERE id = ?";
    int rc = records_insert(store, &snapshots, addition->record, err)
                 ?: database_run(
                        store, database_prepare(store, inherit, "t", span_of(addition->record->id)),
                        err);
    return rc
               ?: database_run(store,
                               database_prepare(store, expire, "ti",
                                                span_of(addition->record->sandbox), addition->keep),
                               err);
}

int snapshots_add(struct cordon_store *store, const struct snapshot_record *record, uint64_t keep,
                  struct error *err)
{
    return store_transact(store, add_snapshot, &(struct addition){ record, keep }, err);
}

int snapshots_adopt(struct cordon_store *store, const struct snapshot_record *record,
                    struct error *err)
{
    int rc = records_insert(store, &snapshots, record, err);
    if (rc < 0)
        return rc;

    const char *inherit = "UPDATE snapshots SET policy ="
                          " (SELECT policy FROM sandboxes WHERE name = sandbox) WHERE id = ?";
    return database_do(store, err, inherit, "t", span_of(record->id));
}

int snapshots_remove(struct cordon_store *store, const char *id, struct error *err)
{
    struct snapshot_record snapshot;
    struct sandbox_record user;
    int rc = snapshots_find(store, id, &snapshot, err);
    if (rc < 0)
        return rc;
    if (records_find(store, &sandboxes, "origin", span_of(id), &user, err) == 0)
        return fail(err, -EBUSY, "sandbox %s came from snapshot %s: reset or remove it first",
                    user.name, id);
    const char *remove = "DELETE FROM snapshots WHERE id = ?";
    return database_run(store, database_prepare(store, remove, "t", span_of(id)), err);
}

int snapshots_prune(struct cordon_store *store, struct error *err)
{
    const char *prune = "DELETE FROM snapshots WHERE expires_ms <= ?"
                        " AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE origin = snapshots.id)";
    return database_run(store, database_prepare(store, prune, "i", wall_ms()), err);
}
