/*
 * New sandboxes. The row comes first, so that it has the name and counts against the quotas. Then
 * a machine boots on a draft, and the row gets that disk only once the machine has its policy.
 */
#include "base/log.h"
#include "base/time.h"
#include "blobs/bases.h"
#include "blobs/locks.h"
#include "service/images/images.h"
#include "service/sandboxes/internal.h"
#include "service/tenants/tenants.h"
#include "store/deletions.h"
#include "store/images.h"

/* What the steps of one creation share. */
struct creation {
    const struct context *context;
    const struct sandbox_spec *spec;
    struct sandbox *sandbox;
    const struct sandbox_row *parent; /* For a fork. */
    bool copies_parent;               /* Its files are the parent's, and not its origin's. */
    struct document inherited_policy, inherited_environment;
    struct buf inherited_mounts;
    struct fetch fetch;
    struct locked_file disk;
};

static void creation_free(struct creation *creation)
{
    document_free(&creation->inherited_policy);
    document_free(&creation->inherited_environment);
    buf_free(&creation->inherited_mounts);
    fetch_free(&creation->fetch);
}

static const struct document *policy_of(const struct creation *creation)
{
    return creation->spec->policy ?: &creation->inherited_policy;
}

static const struct buf *mounts_of(const struct creation *creation)
{
    return creation->spec->mounts ?: &creation->inherited_mounts;
}

static int choose_image(struct creation *creation, struct error *err)
{
    struct sandbox_row *row = &creation->sandbox->row;
    if (row->origin[0] || creation->parent)
        return 0;

    struct image image;
    int rc = image_ensure(creation->context, creation->spec->image, &image, err);
    if (rc < 0)
        return rc;
    COPY_TEXT(row->image, image.digest);
    COPY_TEXT(row->image_name, image.name);
    if (!image.is_tenants)
        return 0;

    /* From here on it counts against the quota, even if the tenant removes it during the boot. */
    rc = sandbox_save(creation->context, row, err);
    if (rc < 0)
        return rc;
    return image_rows_check_counted(creation->context->store, row->tenant, row->image, err);
}

static int create_disk(struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    struct sandbox_row *row = &creation->sandbox->row;
    if (!creation->copies_parent)
        return disk_create_from(context, row, row->origin, &creation->disk, err);

    struct disk_copy copy = { creation->parent->disk, .has_memory = creation->spec->is_live };
    copy.kind = machine_takes_layers(row->vmm) ? COPY_AS_SHARING_DISK : COPY_AS_WHOLE_DISK;
    row->is_paused = copy.has_memory && creation->parent->is_paused;
    return disk_copy(context, &copy, &creation->disk, err);
}

static int boot_copy(struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    const struct sandbox_row *row = &creation->sandbox->row;
    context->service->metrics.other_starts++;
    int rc = create_disk(creation, err);
    if (rc < 0)
        return rc;

    rc = sandbox_boot(context, creation->sandbox, &creation->disk, err);
    if (rc != ERR_BAD_DISK || !row->origin[0])
        return rc == ERR_BAD_DISK ? ERR_INTERNAL : rc;
    if (!caller_may(context->caller, MAY_OPERATE))
        return fail(err, rc, "the snapshot does not boot");
    return fail(err, rc, "snapshot %s does not boot: %s", row->origin, err->message);
}

/* False, with nothing left of the attempt, unless it is running with its service ready. */
static bool boot_from_service_snapshot(struct creation *creation)
{
    const struct context *context = creation->context;
    struct sandbox *sandbox = creation->sandbox;
    char id[ID_SIZE];
    if (!service_snapshot_find(context, &sandbox->row, id))
        return false;

    struct error ignored;
    struct sandbox_row copy = sandbox->row;
    int rc = disk_create_from(context, &copy, id, &creation->disk, &ignored);
    if (rc == 0)
        rc = sandbox_boot(context, sandbox, &creation->disk, &ignored);
    if (rc == 0 && sandbox->machine.boot_kind == BOOTED_FROM_MEMORY)
        return true;

    machine_end(&sandbox->machine);
    draft_settle(context, context->paths->disks_fd, &creation->disk);
    service_snapshot_remove(context, id);
    return false;
}

static int boot_fresh(struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    struct sandbox *sandbox = creation->sandbox;
    const struct sandbox_row *row = &sandbox->row;
    struct boot size = { row->vcpus, row->memory_bytes, row->disk_bytes };
    bool has_mounts = mounts_of(creation)->len;
    if (machine_pool_take(context->service, has_mounts ? "" : row->image, &size, &sandbox->machine))
        return 0;
    if (!has_mounts && boot_from_service_snapshot(creation))
        return 0;

    int rc = sandbox_boot(context, sandbox, NULL, err);
    if (rc == 0 && sandbox->machine.boot_kind == BOOTED_WITH_SERVICE && !has_mounts)
        service_snapshot_take(context, sandbox);
    return rc == ERR_BAD_DISK ? ERR_INTERNAL : rc;
}

static int boot(struct creation *creation, struct error *err)
{
    const struct paths *paths = creation->context->paths;
    struct sandbox *sandbox = creation->sandbox;
    if (sandbox->row.origin[0] || creation->copies_parent)
        return boot_copy(creation, err);

    sandbox->row.reset_ms = wall_ms();
    int rc = boot_fresh(creation, err);
    if (rc < 0)
        return rc;

    /* Its supervisor has made the disk, and has not synced it. */
    auto_disk_files struct disk_files disk = NO_DISK_FILES;
    rc = disk_files_open(paths, sandbox->machine.id, &disk, err);
    if (rc < 0)
        return rc;

    return file_sync(disk.fd, paths->disks_fd, err);
}

/* Gives a draft its row, and with that its lasting name. */
static int attach_disk(const struct creation *creation, const char *disk, struct error *err)
{
    const struct context *context = creation->context;
    struct sandbox_row *row = &creation->sandbox->row;
    auto_close int pin_fd = image_retain(context, row->image, err);
    if (pin_fd < 0)
        return pin_fd;

    const struct buf *environment =
        creation->spec->environment ?: &creation->inherited_environment.text;
    COPY_TEXT(row->disk, disk);
    int rc = sandbox_save_with_secrets(context, row, policy_of(creation), environment, err);
    if (rc == 0)
        draft_settle_by_id(context, context->paths->disks_fd, disk);
    return rc;
}

static int fetch_source(const struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    int rc = fetch_run(context, creation->sandbox, creation->spec->source, &creation->fetch, err);
    if (rc < 0)
        return rc;

    /* This writes the files out. Until its session has begun, a crash would kill the guest. */
    auto_close int freeze_fd = machine_freeze(&creation->sandbox->machine, err);
    if (freeze_fd < 0)
        return as_internal_error(freeze_fd);

    rc = machine_thaw(&freeze_fd, err);
    if (rc < 0)
        return as_internal_error(rc);
    return as_internal_error(policy_apply(context, creation->sandbox, policy_of(creation), err));
}

static int bring_up(struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    struct sandbox *sandbox = creation->sandbox;
    int rc = choose_image(creation, err);
    if (rc < 0)
        return rc;

    /* Before the boot, so that a missing secret is told at once. */
    auto_buf struct buf policy = { 0 };
    rc = policy_prepare(context, &sandbox->row, policy_of(creation), &policy, err);
    if (rc < 0)
        return rc;

    rc = boot(creation, err);
    if (rc < 0)
        return rc;

    rc = machine_set_policy(&sandbox->machine, &policy, err);
    if (rc < 0)
        return as_internal_error(rc);

    rc = attach_disk(creation, sandbox->machine.id, err);
    if (rc == 0 && creation->spec->source)
        rc = fetch_source(creation, err);
    if (rc < 0)
        return rc;

    if (creation->parent)
        return session_begin(context, sandbox, "sandbox.fork", creation->parent->name, err);
    return session_begin(context, sandbox, "sandbox.create", NULL, err);
}

static int copy_only(struct creation *creation, struct error *err)
{
    int rc = create_disk(creation, err);
    if (rc < 0)
        return rc;

    creation->sandbox->row.is_active = false;
    return attach_disk(creation, creation->disk.id, err);
}

/* Returns the lock of its id. A fork has its parent's, so it must not wait for another. */
static int lock_new_id(const struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    const struct sandbox_row *row = &creation->sandbox->row;
    if (!creation->parent)
        return context_lock(context, row->id, err);

    int fd = lock_name_try(context->paths->home_fd, row->id, err);
    if (fd == ERR_BUSY)
        return fail(err, ERR_EXISTS, "there is already a sandbox \"%s\"", row->name);
    return fd;
}

static int reserve(const struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    struct sandbox_row *row = &creation->sandbox->row;
    COPY_TEXT(row->owner, context->service->owner);
    row->is_active = true;
    if (!creation->spec->stays_stopped)
        return session_admit(context, creation->sandbox, mounts_of(creation), err);

    int rc = sandbox_row_add(context->store, row, err);
    if (rc < 0)
        return rc;

    return mount_rows_replace(context->store, row->id, mounts_of(creation), err);
}

/* With its lock. It reads the row again, since a save that failed may have changed it. */
static void discard_own(const struct context *context, const char *id)
{
    struct sandbox_row row;
    struct error err;
    int rc = sandbox_row_find(context->store, id, &row, &err);
    if (rc == 0 && strcmp(row.owner, context->service->owner) == 0)
        rc = sandbox_remove(context, &row, true, &err);
    if (rc < 0 && rc != ERR_NOT_FOUND && !context->service->settings.on_notice)
        log_message("error", "sandbox", id, err.message);
    sweep_deleted(context);
}

static int create(struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    struct sandbox *sandbox = creation->sandbox;
    auto_close int lock_fd = lock_new_id(creation, err);
    if (lock_fd < 0)
        return lock_fd;

    int rc = reserve(creation, err);
    if (rc == ERR_EXISTS)
        return rc;
    if (rc == 0)
        rc = creation->spec->stays_stopped ? copy_only(creation, err) : bring_up(creation, err);
    if (rc < 0)
        machine_end(&sandbox->machine);
    draft_settle(context, context->paths->disks_fd, &creation->disk);
    if (rc < 0)
        discard_own(context, sandbox->row.id);
    return rc;
}

static void start_from(struct sandbox_row *row, const char snapshot[ID_SIZE])
{
    memcpy(row->origin, snapshot, ID_SIZE);
    memcpy(row->snapshot, snapshot, ID_SIZE);
}

static int choose_snapshot(struct creation *creation, struct error *err)
{
    const struct sandbox_spec *spec = creation->spec;
    struct snapshot_row snapshot;
    if (spec->image || spec->disk_bytes)
        return fail(err, ERR_INVALID, "a snapshot has its own image and disk size");

    int rc = snapshot_find_origin(creation->context, spec->snapshot, &creation->sandbox->row,
                                  &snapshot, err);
    if (rc < 0)
        return rc;

    struct sandbox_row *row = &creation->sandbox->row;
    start_from(row, snapshot.id);
    row->disk_bytes = snapshot.disk_bytes;
    if (snapshot.memory_bytes) {
        row->vcpus = spec->vcpus ?: snapshot.vcpus;
        row->memory_bytes = spec->memory_bytes ?: snapshot.memory_bytes;
    }
    if (spec->policy)
        return 0;
    return policy_load(creation->context, snapshot.id, true, &creation->inherited_policy, err);
}

/* Its row has the settings that it starts from. */
static int describe_new(struct creation *creation, const char *name, struct error *err)
{
    const struct context *context = creation->context;
    struct sandbox_row *row = &creation->sandbox->row;
    char made_up[OBJECT_ID_SIZE];
    bool is_temporary = creation->spec->is_temporary;
    int rc = is_temporary ? object_id_new("tmp", made_up, err) : 0;
    if (rc == 0)
        rc = sandbox_assign_ids(row, caller_tenant(context->caller),
                                is_temporary && !name ? made_up : name, err);
    if (rc == 0 && is_temporary)
        rc = temporary_hold(context, row, err);
    if (rc < 0)
        return rc;

    rc = sandbox_apply_spec(context, creation->spec, row, err);
    if (rc < 0 || !creation->spec->policy)
        return rc;
    return policy_check(context, creation->spec->policy, err);
}

/* One that comes from a snapshot has the snapshot's. */
static int choose_default_policy(struct creation *creation, struct error *err)
{
    const struct context *context = creation->context;
    const char *tenant = caller_tenant(context->caller);
    if (!tenant || creation->spec->policy || creation->spec->snapshot)
        return 0;
    return tenant_load_default_policy(context->store, tenant, &creation->inherited_policy, err);
}

int sandbox_create(const struct context *context, const struct sandbox_spec *spec, bool is_scratch,
                   struct sandbox *out, struct error *err)
{
    auto_with(creation_free) struct creation creation = { context, spec, out,
                                                          .disk = NO_LOCKED_FILE };
    out->row = sandbox_defaults(context->caller);
    int rc = describe_new(&creation, is_scratch ? NULL : spec->name, err);
    if (rc == 0 && spec->snapshot)
        rc = choose_snapshot(&creation, err);
    if (rc == 0 && spec->source)
        rc = fetch_prepare(spec->source, &creation.fetch, err);
    if (rc == 0 && is_scratch)
        rc = policy_mirror_ceiling(context, &creation.inherited_policy, err);
    else if (rc == 0)
        rc = choose_default_policy(&creation, err);
    if (rc == 0)
        rc = image_pull_for_tenant(context, spec->image, err);
    if (rc < 0)
        return rc;

    if (is_scratch)
        COPY_TEXT(out->row.name, spec->name);
    return create(&creation, err);
}

int sandboxes_create(struct service *service, const struct caller *caller,
                     const struct sandbox_spec *spec, struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;
    return sandbox_create(&context, spec, false, out, err);
}

/* Its memory has their files open, so a live fork needs the same ones, and can only read them. */
static int inherit_mounts(struct creation *creation, struct error *err)
{
    const struct sandbox_row *parent = creation->parent;
    struct buf *mounts = &creation->inherited_mounts;
    /* The operator's fork of a tenant's sandbox could not find them by their names. */
    bool is_same_tenant = strcmp(parent->tenant, creation->sandbox->row.tenant) == 0;
    int rc =
        is_same_tenant ? mount_rows_list(creation->context->store, parent->id, mounts, err) : 0;
    if (rc < 0 || !creation->spec->is_live)
        return rc;
    if (mounts->len && creation->spec->mounts)
        return fail(err, ERR_INVALID, "a fork with memory has the mounts of its source");

    buf_each(mounts, const struct volume_mount, mount)
        if (!mount->is_read_only)
            return fail(err, ERR_VOLUME_IN_USE,
                        "sandbox %s writes to volume %s, which can have one writer, so it cannot "
                        "be forked with its memory",
                        parent->name, mount->volume);
    return 0;
}

static int inherit(struct creation *creation, struct sandbox *parent, struct error *err)
{
    const struct context *context = creation->context;
    const struct sandbox_row *row = &parent->row;
    int rc = policy_load(context, row->id, false, &creation->inherited_policy, err);
    if (rc == 0 && strcmp(row->tenant, creation->sandbox->row.tenant) == 0)
        rc = environment_load(context, row->id, &creation->inherited_environment, err);
    if (rc == 0)
        rc = inherit_mounts(creation, err);
    if (rc < 0)
        return rc;

    bool is_as_now = creation->spec->is_live || creation->spec->copies_disk;
    int origin = is_as_now ? fork_choose_live_origin(context, parent, err)
                           : fork_choose_origin(context, parent, err);
    creation->copies_parent = origin == FORK_FROM_DISK;
    if (origin != FORK_FROM_SNAPSHOT)
        return MIN(origin, 0);

    /* One that is not persistent starts from the snapshot each time. */
    struct sandbox_row *fork = &creation->sandbox->row;
    start_from(fork, row->snapshot);
    return fork->is_persistent ? 0 : snapshot_row_keep(context->store, row->snapshot, err);
}

int sandboxes_fork(struct service *service, const struct caller *caller, const char *name,
                   const struct sandbox_spec *spec, struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc =
        context_open(&context, service, caller, spec->stays_stopped ? MAY_OPERATE : MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox parent = NO_SANDBOX;
    auto_close int lock_fd = sandbox_lock(&context, BY_NAME(name), &parent, err);
    if (lock_fd < 0)
        return lock_fd;
    if (spec->image)
        return fail(err, ERR_UNSUPPORTED,
                    "image is not supported here: a fork has the image of its source");

    auto_with(creation_free) struct creation creation = { &context, spec, out, &parent.row,
                                                          .disk = NO_LOCKED_FILE };
    out->row = parent.row;
    /* A change of its size may still be waiting for its next start. */
    if (spec->is_live && (session_is_running(&parent.session) || parent.row.is_paused) &&
        parent.session.vcpus) {
        out->row.vcpus = parent.session.vcpus;
        out->row.memory_bytes = parent.session.memory_bytes;
    }
    rc = describe_new(&creation, spec->name, err);
    if (rc < 0)
        return rc;

    /* The operator's fork has no tenant, so its own entry would go to no log. */
    rc =
        caller_tenant(caller) ? 0 : sandbox_audit(&context, &parent.row, "sandbox.copy", NULL, err);
    if (rc < 0)
        return rc;

    rc = inherit(&creation, &parent, err);
    if (rc < 0)
        return rc;
    return create(&creation, err);
}

/* Removes only its row. Its disk is not deleted, and becomes an orphan. */
static int forget(const struct context *context, const struct sandbox_row *row, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = sandbox_row_remove(context->store, row, true, err);
    if (rc < 0)
        return rc;

    rc = deletions_remove(context->store, DISKS_FOLDER, row->disk, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

/* A store that was restored from a backup may not know that its creation went on to succeed. */
int sandbox_discard_unfinished(const struct context *context, const char *id, struct error *err)
{
    auto_close int lock_fd = lock_name_try(context->paths->home_fd, id, err);
    if (lock_fd < 0)
        return lock_fd == ERR_BUSY ? 0 : lock_fd;

    struct sandbox_row row;
    int rc = sandbox_row_find(context->store, id, &row, err);
    if (rc < 0 || sandbox_is_created(&row))
        return rc == ERR_NOT_FOUND ? 0 : rc;
    if (!row.disk[0] || disk_is_labelled_persistent(context, &row))
        return forget(context, &row, err);
    return sandbox_remove(context, &row, true, err);
}
