#include "service/volumes/volumes.h"

#include "base/time.h"
#include "blobs/sparse.h"
#include "sandbox/disk.h"
#include "service/sandboxes/internal.h"
#include "service/sandboxes/mounts.h"
#include "service/tenants/quotas.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#define MIB (UINT64_C(1) << 20)

/* What a running writer adds is counted only at its stop, so no volume is larger than the quota. */
static int choose_size(const struct caller *caller, uint64_t *size_bytes, struct error *err)
{
    uint64_t quota_bytes =
        caller_has_quotas(caller) ? caller->tenant.max_snapshot_bytes : UINT64_MAX;
    if (*size_bytes > quota_bytes)
        return fail(err, ERR_OVER_QUOTA, "the tenant may store %" PRIu64 " bytes in all",
                    quota_bytes);
    if (!*size_bytes)
        *size_bytes = MAX(MIN(DEFAULT_DISK_BYTES, quota_bytes / MIB * MIB), MIN_DISK_BYTES);
    if (*size_bytes % MIB || *size_bytes < MIN_DISK_BYTES || *size_bytes > MAX_DISK_BYTES)
        return fail(err, ERR_INVALID, "a volume is whole MiB, from %" PRIu64 "M to %" PRIu64 "G",
                    MIN_DISK_BYTES / MIB, MAX_DISK_BYTES >> 30);
    return 0;
}

static int audit(const struct context *context, const struct volume_row *row, const char *action,
                 struct error *err)
{
    return context_audit(context, row->tenant, action, row->name, NULL, err);
}

static int store_new(const struct context *context, const struct volume_row *row, struct error *err)
{
    const struct caller *caller = context->caller;
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc == 0)
        rc = tenant_row_check_active(context->store, row->tenant, err);
    if (rc == 0)
        rc = volume_row_add(context->store, row, err);
    if (rc == 0 && caller_has_quotas(caller))
        rc =
            quota_check(context->store, &caller->tenant, (struct load){ .snapshot_bytes = 1 }, err);
    if (rc == 0)
        rc = audit(context, row, "volume.create", err);
    if (rc < 0)
        return rc;

    return store_commit(&transaction, err);
}

static int create_file(const struct context *context, struct volume_row *row,
                       struct locked_file *file, struct error *err)
{
    int folder_fd = context->paths->volumes_fd;
    int rc = draft_create(folder_fd, file, err);
    if (rc == 0)
        rc = disk_format(file->fd, row->size_bytes, false, err);
    if (rc == 0)
        rc = file_sync(file->fd, folder_fd, err);
    COPY_TEXT(row->id, file->id);
    row->stored_bytes = sparse_stored_bytes(file->fd);
    return as_internal_error(rc);
}

int volumes_create(struct service *service, const struct caller *caller, const char *name,
                   uint64_t size_bytes, struct volume_row *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc == 0)
        rc = context_check_host(&context, false, err);
    if (rc == 0)
        rc = long_name_check(name, err);
    if (rc == 0)
        rc = choose_size(caller, &size_bytes, err);
    if (rc < 0)
        return rc;

    struct volume_row row = { .size_bytes = size_bytes };
    if (volume_row_find(context.store, caller->tenant.name, name, &row, err) == 0)
        return fail(err, ERR_EXISTS, "there is already a volume \"%s\"", name);

    row.created_ms = row.updated_ms = wall_ms();
    COPY_TEXT(row.tenant, caller->tenant.name);
    COPY_TEXT(row.name, name);
    struct locked_file file = NO_LOCKED_FILE;
    rc = create_file(&context, &row, &file, err);
    if (rc == 0)
        rc = store_new(&context, &row, err);
    draft_settle(&context, context.paths->volumes_fd, &file);
    if (rc == 0)
        *out = row;
    return rc;
}

static int find(const struct context *context, const char *name, struct volume_row *out,
                struct error *err)
{
    const struct caller *caller = context->caller;
    int rc = volume_row_find(context->store, caller->tenant.name, name, out, err);
    struct error ignored;
    if (rc == ERR_NOT_FOUND && !caller_tenant(caller) &&
        volume_row_find_by_id(context->store, name, out, &ignored) == 0)
        return 0;
    return rc;
}

int volumes_get(struct service *service, const struct caller *caller, const char *name,
                struct volume_row *out, struct buf *users, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc == 0)
        rc = find(&context, name, out, err);
    if (rc < 0)
        return rc;

    volume_measure(&context, out);
    return users ? volume_rows_list_users(context.store, out, users, err) : 0;
}

int volumes_list(struct service *service, const struct caller *caller, struct span name_prefix,
                 struct page page, struct buf *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    if (caller_tenant(caller))
        rc = volume_rows_list(context.store, caller->tenant.name, name_prefix, page, out, err);
    else
        rc = volume_rows_list_all(context.store, out, err);
    if (rc < 0)
        return rc;

    buf_each(out, struct volume_row, row)
        volume_measure(&context, row);
    return 0;
}

static int remove_unused(const struct context *context, const char *name, struct volume_row *row,
                         struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    auto_buf struct buf users = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc == 0)
        rc = find(context, name, row, err);
    if (rc == 0)
        rc = volume_rows_list_users(context->store, row, &users, err);
    if (rc < 0)
        return rc;
    if (users.len)
        return fail(err, ERR_VOLUME_IN_USE,
                    "sandbox %s is using volume %s: stop it first, even if it is paused",
                    buf_items(&users, struct volume_user)->name, row->name);

    rc = volume_row_remove(context->store, row, err);
    if (rc == 0)
        rc = audit(context, row, "volume.delete", err);
    if (rc < 0)
        return rc;

    return store_commit(&transaction, err);
}

int volumes_remove(struct service *service, const struct caller *caller, const char *name,
                   struct volume_row *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc == 0)
        rc = find(&context, name, out, err);
    if (rc < 0)
        return rc;

    volume_release_from_dead(&context, out->tenant, out->name);
    rc = remove_unused(&context, name, out, err);
    if (rc < 0)
        return rc;

    sweep_deleted(&context);
    return 0;
}

int volumes_read_mounts(struct service *service, const struct caller *caller, const char *sandbox,
                        struct buf *out, struct error *err)
{
    auto_context struct context context = { 0 };
    struct sandbox_row row;
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc == 0)
        rc = sandbox_find_by_id(&context, sandbox, &row, err);
    if (rc < 0)
        return rc;

    return mount_rows_list(context.store, row.id, out, err);
}
