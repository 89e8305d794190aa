/*
 * An image's service is started once, and later sandboxes of that image begin as copies of the
 * first from the moment when it was ready. That is a live snapshot which nobody sees. It is its
 * tenant's own, since a service may have made secrets, and it is a spare, so it takes only room
 * that is left.
 */
#include "base/time.h"
#include "blobs/memory_images.h"
#include "blobs/sparse.h"
#include "service/images/images.h"
#include "service/sandboxes/internal.h"
#include "service/tenants/quotas.h"

#include <stdio.h>

#define KEPT_MS (UINT64_C(7) * 86400 * 1000)

static struct snapshot_row describe(const struct sandbox_row *row)
{
    struct snapshot_row snapshot = { .disk_bytes = row->disk_bytes,
                                     .vcpus = row->vcpus,
                                     .memory_bytes = row->memory_bytes,
                                     .created_ms = wall_ms(),
                                     .expires_ms = wall_ms() + KEPT_MS,
                                     .is_automatic = true,
                                     .is_spare = true,
                                     .is_of_service = true };
    COPY_TEXT(snapshot.tenant, row->tenant);
    COPY_TEXT(snapshot.image, row->image);
    COPY_TEXT(snapshot.image_name, row->image_name);
    return snapshot;
}

bool service_snapshot_find(const struct context *context, const struct sandbox_row *row,
                           char id[ID_SIZE])
{
    struct snapshot_row wanted = describe(row);
    struct error ignored;
    return snapshot_row_find_of_service(context->store, &wanted, id, &ignored) > 0;
}

void service_snapshot_remove(const struct context *context, const char *id)
{
    struct error ignored;
    snapshot_row_remove(context->store, id, &ignored);
    sweep_deleted(context);
}

static int make_room(const struct context *context, const char *tenant_name, struct error *err)
{
    if (!tenant_name[0])
        return 0;

    struct tenant tenant;
    int rc = tenant_row_find(context->store, tenant_name, &tenant, err);
    if (rc < 0)
        return rc;

    uint64_t room_bytes;
    rc = quota_read_room(context->store, &tenant, 0, &room_bytes, err);
    if (rc < 0)
        return rc;

    return snapshot_rows_drop_spares(context->store, tenant_name, room_bytes, err);
}

/* Of two that are created together, the second keeps nothing. */
static int store_unless_there(const struct context *context, const struct snapshot_row *snapshot,
                              struct error *err)
{
    char other[ID_SIZE];
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc == 0)
        rc = snapshot_row_find_of_service(context->store, snapshot, other, err);
    if (rc != 0)
        return MIN(rc, 0);

    rc = snapshot_row_add(context->store, snapshot, err);
    if (rc == 0)
        rc = make_room(context, snapshot->tenant, err);
    if (rc < 0)
        return rc;

    return store_commit(&transaction, err);
}

void service_snapshot_take(const struct context *context, const struct sandbox *sandbox)
{
    struct error ignored;
    struct locked_file file = NO_LOCKED_FILE;
    struct disk_copy copy = { sandbox->machine.id, COPY_AS_SNAPSHOT, .has_memory = true };
    auto_close int pin_fd = image_retain(context, sandbox->row.image, &ignored);
    if (pin_fd >= 0 && disk_copy(context, &copy, &file, &ignored) == 0) {
        struct snapshot_row snapshot = describe(&sandbox->row);
        COPY_TEXT(snapshot.id, file.id);
        snapshot.stored_bytes =
            sparse_stored_bytes(file.fd) + memory_image_stored_bytes(context->paths, file.id);
        store_unless_there(context, &snapshot, &ignored);
    }
    draft_settle(context, context->paths->snapshots_fd, &file);
    sweep_deleted(context);
}
