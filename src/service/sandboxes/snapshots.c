/* Snapshots of a sandbox's files, and for a live one of its memory too. */
#include "base/time.h"
#include "blobs/memory_images.h"
#include "blobs/sparse.h"
#include "service/sandboxes/internal.h"
#include "service/tenants/quotas.h"

#include <fcntl.h>

enum {
    DEFAULT_SPARE_COUNT = 3
};

int snapshot_find(const struct context *context, const char *id, struct snapshot_row *out,
                  struct error *err)
{
    const char *tenant = caller_tenant(context->caller);
    bool has_prefix = span_starts(span_of(id), SNAPSHOT_PREFIX);
    int rc = ERR_NOT_FOUND;
    if (has_prefix || !tenant)
        rc = snapshot_row_find(context->store, has_prefix ? id + strlen(SNAPSHOT_PREFIX) : id, out,
                               err);
    if (rc == 0 && out->is_of_service)
        rc = ERR_NOT_FOUND;
    if (rc == 0 && tenant && (strcmp(out->tenant, tenant) != 0 || out->expires_ms <= wall_ms()))
        rc = ERR_NOT_FOUND;
    if (rc == ERR_NOT_FOUND)
        return fail(err, rc, "there is no snapshot \"%.100s\": it may have expired", id);
    return rc;
}

static int audit(const struct context *context, const struct snapshot_row *snapshot,
                 const char *action, struct error *err)
{
    char subject[sizeof(SNAPSHOT_PREFIX) + ID_SIZE];
    snprintf(subject, sizeof(subject), SNAPSHOT_PREFIX "%s", snapshot->id);
    return context_audit(context, snapshot->tenant, action, subject, NULL, err);
}

int snapshot_find_origin(const struct context *context, const char *id,
                         const struct sandbox_row *row, struct snapshot_row *out, struct error *err)
{
    int rc = snapshot_find(context, id, out, err);
    if (rc == 0 && out->is_spare)
        rc = snapshot_row_keep(context->store, out->id, err);
    if (rc < 0 || strcmp(out->tenant, row->tenant) == 0)
        return rc;
    return audit(context, out, "snapshot.copy", err);
}

int snapshot_check_restorable(const struct context *context, const char *id, struct error *err)
{
    struct snapshot_row snapshot;
    int rc = snapshot_row_find(context->store, id, &snapshot, err);
    if (rc == ERR_NOT_FOUND || (rc == 0 && snapshot.expires_ms <= wall_ms()))
        return fail(err, ERR_SNAPSHOT_GONE,
                    "the sandbox's files have not been kept, and it has no snapshot to start from");
    return rc;
}

static void describe(const struct sandbox_row *row, const struct locked_file *file,
                     uint64_t expiry_ms, struct snapshot_row *out)
{
    *out = (struct snapshot_row){ .disk_bytes = row->disk_bytes,
                                  .stored_bytes = sparse_stored_bytes(file->fd),
                                  .created_ms = wall_ms() };
    out->expires_ms = out->created_ms + (expiry_ms ?: sandbox_snapshot_ttl_ms(row));
    COPY_TEXT(out->id, file->id);
    COPY_TEXT(out->sandbox, row->id);
    COPY_TEXT(out->tenant, row->tenant);
    COPY_TEXT(out->session, row->session);
    COPY_TEXT(out->image, row->image);
    COPY_TEXT(out->image_name, row->image_name);
}

/* Not for a spare, which nobody asked for, and which must not displace one that somebody did. */
static int evict_and_audit(const struct context *context, const struct sandbox_row *row,
                           const struct snapshot_row *snapshot, struct error *err)
{
    int rc = snapshot_rows_evict(context->store, row->id, sandbox_keep_count(row), err);
    if (rc < 0)
        return rc;
    return sandbox_audit(context, row, "sandbox.snapshot", snapshot->id, err);
}

/* The sandbox's row is saved too, so that a stale owner adds no snapshot, and evicts none. */
static int store_snapshot(const struct context *context, struct sandbox_row *row,
                          const struct snapshot_row *snapshot, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = sandbox_save(context, row, err);
    if (rc < 0)
        return rc;

    rc = snapshot_row_add(context->store, snapshot, err);
    if (rc < 0)
        return rc;

    uint64_t spare_count = row->keep_count ? sandbox_keep_count(row) : DEFAULT_SPARE_COUNT;
    rc = snapshot_rows_evict_spares(context->store, row->id, spare_count, err);
    if (rc == 0 && !snapshot->is_spare)
        rc = evict_and_audit(context, row, snapshot, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

/* Its size is known only now. The room stays taken until the caller returns it. */
static int add_memory(const struct context *context, const struct sandbox_row *row,
                      struct snapshot_row *snapshot, struct load *taken, struct error *err)
{
    struct session_row session;
    int rc = session_row_find(context->store, row->tenant, row->session, &session, err);
    if (rc < 0)
        return rc;

    struct load load = { .snapshot_bytes =
                             memory_image_stored_bytes(context->paths, snapshot->id) };
    snapshot->vcpus = session.vcpus;
    snapshot->memory_bytes = session.memory_bytes;
    snapshot->stored_bytes += load.snapshot_bytes;
    if (!caller_has_quotas(context->caller))
        return 0;

    rc = quota_admit(context->store, &context->caller->tenant, load, err);
    if (rc == 0)
        *taken = load;
    return rc;
}

static int take(const struct context *context, struct sandbox_row *sandbox,
                struct snapshot_spec spec, bool is_spare, struct snapshot_row *out,
                struct error *err)
{
    struct sandbox_row row = *sandbox;
    struct locked_file file = NO_LOCKED_FILE;
    struct load taken = { 0 };
    struct disk_copy copy = { row.disk, COPY_AS_SNAPSHOT, spec.is_live };
    int rc = disk_copy(context, &copy, &file, err);
    if (rc == 0) {
        describe(&row, &file, spec.expiry_ms, out);
        out->is_automatic = out->is_spare = is_spare;
    }
    if (rc == 0 && memory_image_exists(context->paths, file.id))
        rc = add_memory(context, &row, out, &taken, err);
    if (rc == 0 && spec.ends_session) {
        COPY_TEXT(row.snapshot, out->id);
        row.needs_restore = false;
    }
    if (rc == 0)
        rc = store_snapshot(context, &row, out, err);
    if (taken.snapshot_bytes)
        quota_return(row.tenant, taken);
    if (rc == 0)
        *sandbox = row;
    draft_settle(context, context->paths->snapshots_fd, &file);
    if (rc < 0)
        sweep_deleted(context);
    return rc;
}

int snapshot_take_spare(const struct context *context, struct sandbox_row *row, struct error *err)
{
    struct snapshot_row taken;
    return take(context, row, (struct snapshot_spec){ .ends_session = true }, true, &taken, err);
}

static int stop_and_take(const struct context *context, struct sandbox *sandbox,
                         struct snapshot_spec spec, struct snapshot_row *out, struct error *err)
{
    /* The stop checks this too, but its errors are all taken for the machine's. */
    int rc = sandbox_row_check_epoch(context->store, &sandbox->row, err);
    if (rc < 0)
        return rc;

    rc = sandbox_stop_machine(context, &sandbox->row, err);
    if (rc == ERR_STALE_EPOCH)
        return rc;
    if (rc < 0 && rc != ERR_FILES_LOST)
        return ERR_BAD_DISK;

    if (rc == ERR_FILES_LOST)
        error_format(err, 0, "no snapshot was made: %s", err->message);
    else
        rc = take(context, &sandbox->row, spec, false, out, err);
    if (rc == 0)
        return sandbox_clean_up(context, sandbox, err);

    struct error ignored;
    sandbox_clean_up(context, sandbox, &ignored);
    return rc;
}

/* Before any stop, so that a refusal leaves it running. */
static int reserve_room(const struct context *context, const struct sandbox_row *row,
                        struct load *taken, struct error *err)
{
    if (!caller_has_quotas(context->caller))
        return 0;

    struct load load = { .snapshot_bytes = MAX(disk_measure(context, row->disk), UINT64_C(1)) };
    int rc = quota_admit(context->store, &context->caller->tenant, load, err);
    if (rc == 0)
        *taken = load;
    return rc;
}

/* A volume goes on changing, and the memory would hold what it was. */
static int check_live(const struct context *context, const struct sandbox_row *row,
                      struct error *err)
{
    auto_buf struct buf mounts = { 0 };
    int rc = mount_rows_list(context->store, row->id, &mounts, err);
    if (rc == 0 && mounts.len)
        return fail(err, ERR_INVALID,
                    "a snapshot cannot have the memory of a sandbox that mounts a volume: take "
                    "one of its files only");
    return rc;
}

int snapshots_create(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                     struct snapshot_spec spec, struct snapshot_row *out, struct sandbox *sandbox,
                     struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = sandbox_lock(&context, ref, sandbox, err);
    if (lock_fd < 0)
        return lock_fd;

    rc = ref.session ? sandbox_find_machine(&context, sandbox, err) : 0;
    if (rc == 0 && spec.is_live)
        rc = check_live(&context, &sandbox->row, err);
    if (rc < 0)
        return rc;

    struct load load = { 0 };
    rc = reserve_room(&context, &sandbox->row, &load, err);
    if (rc < 0)
        return rc;

    if (spec.ends_session)
        rc = stop_and_take(&context, sandbox, spec, out, err);
    else
        rc = take(&context, &sandbox->row, spec, false, out, err);
    if (load.snapshot_bytes)
        quota_return(caller->tenant.name, load);
    return rc;
}

int snapshots_get(struct service *service, const struct caller *caller, const char *id,
                  struct snapshot_row *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    return snapshot_find(&context, id, out, err);
}

int snapshots_remove(struct service *service, const struct caller *caller, const char *id,
                     struct snapshot_row *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    rc = snapshot_find(&context, id, out, err);
    if (rc < 0)
        return rc;

    rc = snapshot_row_remove(context.store, out->id, err);
    if (rc == ERR_SNAPSHOT_IN_USE && !caller_may(caller, MAY_OPERATE))
        return fail(err, rc, "a sandbox is starting from it");
    if (rc < 0)
        return rc;

    sweep_deleted(&context);
    return audit(&context, out, "snapshot.delete", err);
}

int snapshots_list(struct service *service, const struct caller *caller, const char *name,
                   struct page page, struct buf *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    char id[NAME_SIZE];
    rc = sandbox_find_id(&context, name, id, err);
    if (rc < 0)
        return rc;
    if (!caller_tenant(caller))
        return snapshot_rows_list_all(context.store, id, out, err);
    return snapshot_rows_list(context.store, caller->tenant.name, id, page, out, err);
}
