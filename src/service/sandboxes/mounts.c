#include "service/sandboxes/mounts.h"

#include "base/io.h"
#include "base/text.h"
#include "blobs/locks.h"
#include "blobs/sparse.h"
#include "sandbox/machine.h"
#include "service/sandboxes/internal.h"

#include <fcntl.h>
#include <stdio.h>

enum {
    /* In ext4's superblock: the features, of which this one says that the journal has more. */
    FEATURES_OFFSET = 1024 + 0x60,
    NEEDS_RECOVERY = 0x4
};

static bool is_plain_path(const char *path)
{
    struct span rest = span_of(path), part;
    if (!span_starts(rest, "/"))
        return false;

    rest = span_skip(rest, 1);
    for (bool has_more = true; has_more;) {
        has_more = span_cut(&rest, '/', &part);
        if (!part.len || text_among(part, ". .."))
            return false;
    }
    return true;
}

static int check_path(const char *path, struct error *err)
{
    if (!is_plain_path(path))
        return fail(err, ERR_INVALID,
                    "a volume's path must be absolute and plain, like /data, and not \"%s\"", path);

    struct span rest = span_of(path + 1), top;
    span_cut(&rest, '/', &top);
    if (text_among(top, "dev proc sys"))
        return fail(err, ERR_INVALID, "no volume can be mounted in /%.*s", SPAN_ARGS(top));
    return 0;
}

int mounts_check(const struct context *context, const struct sandbox_row *row,
                 const struct buf *mounts, struct error *err)
{
    if (buf_count(mounts, struct volume_mount) > MAX_MOUNTS)
        return fail(err, ERR_INVALID, "a sandbox can mount %d volumes", MAX_MOUNTS);

    buf_each(mounts, const struct volume_mount, mount) {
        struct volume_row volume;
        int rc = check_path(mount->path, err);
        if (rc == 0)
            rc = volume_row_find(context->store, row->tenant, mount->volume, &volume, err);
        if (rc < 0)
            return rc;

        for (const struct volume_mount *earlier = buf_items(mounts, struct volume_mount);
             earlier < mount; earlier++) {
            if (strcmp(earlier->path, mount->path) == 0)
                return fail(err, ERR_INVALID, "two volumes have the path %s", mount->path);
            if (strcmp(earlier->volume, mount->volume) == 0)
                return fail(err, ERR_INVALID, "volume %s is mounted twice", mount->volume);
        }
    }
    return 0;
}

static int find_mounted(const struct context *context, const struct sandbox_row *row,
                        const struct volume_mount *mount, struct volume_row *out, struct error *err)
{
    int rc = volume_row_find(context->store, row->tenant, mount->volume, out, err);
    if (rc == ERR_NOT_FOUND)
        return fail(err, ERR_INVALID,
                    "the sandbox mounts volume %s, which has been removed: create it again",
                    mount->volume);
    return rc;
}

/* Whoever is starting it holds its lock. */
static void clean_up_if_dead(const struct context *context, const char *id)
{
    struct error ignored;
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    auto_close int lock_fd = lock_name_try(context->paths->home_fd, id, &ignored);
    if (lock_fd < 0 || sandbox_load(context, id, &sandbox, &ignored) < 0)
        return;

    if (sandbox.row.is_active && !machine_is_alive(context->paths, sandbox.row.disk))
        sandbox_clean_up(context, &sandbox, &ignored);
}

void volume_release_from_dead(const struct context *context, const char *tenant, const char *name)
{
    struct error ignored;
    struct volume_row volume;
    auto_buf struct buf users = { 0 };
    if (volume_row_find(context->store, tenant, name, &volume, &ignored) == 0)
        volume_rows_list_users(context->store, &volume, &users, &ignored);
    buf_each(&users, const struct volume_user, user)
        clean_up_if_dead(context, user->sandbox);
}

void mounts_release_from_dead(const struct context *context, const struct sandbox_row *row,
                              const struct buf *new_mounts)
{
    struct error ignored;
    auto_buf struct buf stored = { 0 };
    if (!new_mounts)
        mount_rows_list(context->store, row->id, &stored, &ignored);
    const struct buf *mounts = new_mounts ?: &stored;
    buf_each(mounts, const struct volume_mount, mount)
        volume_release_from_dead(context, row->tenant, mount->volume);
}

static int claim(const struct context *context, const struct sandbox_row *row,
                 const struct volume_mount *mount, struct error *err)
{
    struct volume_row volume;
    auto_buf struct buf users = { 0 };
    int rc = find_mounted(context, row, mount, &volume, err);
    if (rc == 0)
        rc = volume_rows_list_users(context->store, &volume, &users, err);
    if (rc < 0)
        return rc;

    buf_each(&users, const struct volume_user, user) {
        if (strcmp(user->sandbox, row->id) == 0 || (user->is_read_only && mount->is_read_only))
            continue;
        return fail(err, ERR_VOLUME_IN_USE,
                    "volume %s can have one writer or else readers, and sandbox %s has it for %s: "
                    "stop that first, even if it is paused",
                    volume.name, user->name, user->is_read_only ? "reading" : "writing");
    }
    return 0;
}

int mounts_claim(const struct context *context, const struct sandbox_row *row, struct error *err)
{
    auto_buf struct buf mounts = { 0 };
    int rc = mount_rows_list(context->store, row->id, &mounts, err);
    if (rc < 0)
        return rc;

    buf_each(&mounts, const struct volume_mount, mount) {
        rc = claim(context, row, mount, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* A guest has written that bit, and only decides by it whether a machine replays its journal. */
static bool needs_recovery(const struct context *context, const struct volume_row *volume)
{
    auto_close int fd = stored_file_open(context->paths->volumes_fd, volume->id, O_RDONLY);
    uint8_t features;
    return io_read_at(fd, &features, 1, FEATURES_OFFSET) == 0 && features & NEEDS_RECOVERY;
}

/* After its writer has crashed, files that it had synced may be only in the journal. */
static int recover(const struct context *context, const struct sandbox_row *row,
                   const struct volume_row *volume, struct error *err)
{
    if (!needs_recovery(context, volume))
        return 0;

    /* No sandbox's name has a space. */
    char name[sizeof("volume ") + ID_SIZE];
    snprintf(name, sizeof(name), "volume %s", volume->id);
    auto_close int lock_fd = context_lock(context, name, err);
    if (lock_fd < 0 || !needs_recovery(context, volume))
        return MIN(lock_fd, 0);

    struct boot boot = {
        DEFAULT_VCPUS,   DEFAULT_MEMORY_BYTES, MIN_DISK_BYTES,
        .vmm = row->vmm, .mount_count = 1,     .mounts = { { .path = "/volume" } }
    };
    COPY_TEXT(boot.mounts[0].volume, volume->id);
    auto_machine struct machine machine = NO_MACHINE;
    int rc = machine_boot(context->paths, NULL, NULL, boot, &machine, err);
    if (rc == 0)
        rc = machine_freeze(&machine, err);
    auto_close int freeze_fd = rc;
    /* While it is frozen, so that it does not open the journal again. */
    machine_end(&machine);
    if (freeze_fd < 0)
        return fail(err, freeze_fd, "volume %s was not left whole, and cannot be mended: %s",
                    volume->name, err->message);
    return 0;
}

int mounts_prepare(const struct context *context, const struct sandbox_row *row, struct boot *boot,
                   struct error *err)
{
    auto_buf struct buf mounts = { 0 };
    int rc = mount_rows_list(context->store, row->id, &mounts, err);
    if (rc < 0)
        return rc;
    if (buf_count(&mounts, struct volume_mount) > MAX_MOUNTS)
        return fail(err, ERR_DAMAGED, "the sandbox has too many mounts");

    buf_each(&mounts, const struct volume_mount, mount) {
        struct volume_row volume;
        rc = find_mounted(context, row, mount, &volume, err);
        if (rc == 0 && mount->is_read_only)
            rc = recover(context, row, &volume, err);
        if (rc < 0)
            return rc;

        struct boot_mount *out = &boot->mounts[boot->mount_count++];
        COPY_TEXT(out->volume, volume.id);
        COPY_TEXT(out->path, mount->path);
        out->is_read_only = mount->is_read_only;
    }
    return 0;
}

void volume_measure(const struct context *context, struct volume_row *volume)
{
    auto_close int fd = stored_file_open(context->paths->volumes_fd, volume->id, O_PATH);
    volume->stored_bytes = sparse_stored_bytes(fd);
}

void mounts_measure(const struct context *context, const struct sandbox_row *row)
{
    auto_buf struct buf mounts = { 0 };
    struct error ignored;
    mount_rows_list(context->store, row->id, &mounts, &ignored);
    buf_each(&mounts, const struct volume_mount, mount) {
        struct volume_row volume;
        if (mount->is_read_only || find_mounted(context, row, mount, &volume, &ignored) < 0)
            continue;
        volume_measure(context, &volume);
        volume_row_measure(context->store, &volume, &ignored);
    }
}
