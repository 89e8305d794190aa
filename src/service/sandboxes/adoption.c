/* Giving an orphan a row again. */
#include "base/time.h"
#include "sandbox/network_log.h"
#include "service/images/images.h"
#include "service/sandboxes/internal.h"

#include <fcntl.h>

/* What the steps of one adoption share. */
struct adoption_plan {
    const struct context *context;
    struct orphan orphan;
    struct image image;
    struct sandbox_row row;
};

/* It gets a full term, so that the next sweep does not remove it as expired. */
static int adopt_snapshot(const struct adoption_plan *plan, struct error *outcome)
{
    const struct orphan *orphan = &plan->orphan;
    const struct label *label = &orphan->label;
    struct cordon_store *store = plan->context->store;
    uint64_t full_term_ms = wall_ms() + sandbox_defaults(plan->context->caller).expiry_ms;
    struct snapshot_row row = { .disk_bytes = orphan->disk_bytes,
                                .stored_bytes = orphan->stored_bytes,
                                .created_ms = label->created_ms ?: orphan->changed_ms,
                                .expires_ms = MAX(label->expires_ms, full_term_ms) };
    COPY_TEXT(row.id, orphan->id);
    COPY_TEXT(row.image, plan->image.digest);
    COPY_TEXT(row.image_name, plan->image.name);
    COPY_TEXT(row.tenant, label->tenant);

    /* Not to a later sandbox with that name, whose removal would take the snapshot along. */
    struct sandbox_row owner;
    if (sandbox_row_find(store, label->sandbox, &owner, outcome) == 0 &&
        owner.created_ms <= row.created_ms)
        COPY_TEXT(row.sandbox, owner.id);

    int rc = snapshot_row_add(store, &row, outcome);
    if (rc == 0)
        error_format(outcome, 0, "%s is a snapshot again", orphan->id);
    return rc;
}

/* A tenant's sandbox must not discard these files at its next stop or start. */
static void use_orphan_as_disk(struct adoption_plan *plan)
{
    struct sandbox_row *row = &plan->row;
    COPY_TEXT(row->disk, plan->orphan.id);
    COPY_TEXT(row->image, plan->image.digest);
    COPY_TEXT(row->image_name, plan->image.name);
    row->disk_bytes = plan->orphan.disk_bytes;
    row->stored_bytes = plan->orphan.stored_bytes;
    row->reset_ms = wall_ms();
    row->is_persistent = true;
    row->needs_restore = false;
}

static int replace_missing_disk(struct adoption_plan *plan, struct error *outcome)
{
    use_orphan_as_disk(plan);
    int rc = sandbox_save(plan->context, &plan->row, outcome);
    if (rc == 0)
        error_format(outcome, 0, "%s is the disk of sandbox %s", plan->orphan.id, plan->row.id);
    return rc;
}

static void take_settings(const struct label *label, struct sandbox_row *row)
{
    row->vcpus = label->vcpus;
    row->memory_bytes = label->memory_bytes;
    row->lifetime_ms = label->lifetime_ms;
    row->idle_ms = label->idle_ms;
    row->keep_count = label->keep_snapshots == INT32_MAX ? 0 : label->keep_snapshots;
    row->expiry_ms = label->snapshot_ttl_ms == CENTURY_MS ? 0 : label->snapshot_ttl_ms;
    row->kept_expiry_ms = row->expiry_ms;
}

/* With a NULL tenant it is the operator's. */
static int describe_new(struct adoption_plan *plan, const char *tenant, const char *id,
                        struct error *err)
{
    const struct label *label = &plan->orphan.label;
    struct sandbox_row *row = &plan->row;
    *row = sandbox_defaults(plan->context->caller);
    int rc = sandbox_assign_ids(row, tenant, tenant ? label->name : id, err);
    if (rc < 0)
        return rc;

    if (plan->orphan.has_label)
        take_settings(label, row);
    row->created_ms = label->created_ms ?: row->created_ms;
    COPY_TEXT(row->id, id);
    COPY_TEXT(row->stop_reason, "it was adopted");
    use_orphan_as_disk(plan);
    return 0;
}

static int add_for_operator(struct adoption_plan *plan, const char *id, struct error *outcome)
{
    const struct context *context = plan->context;
    int rc = describe_new(plan, NULL, id, outcome);
    if (rc < 0)
        return rc;

    bool moves_log = orphan_owns_log(context, &plan->orphan);
    rc = sandbox_row_add(context->store, &plan->row, outcome);
    if (rc < 0)
        return rc;

    if (moves_log)
        network_log_rename(context->paths->logs_fd, plan->orphan.label.sandbox, id);
    error_format(outcome, 0, "%s is sandbox %s, with no network until you give it a policy",
                 plan->orphan.id, id);
    return 0;
}

/* A tenant's sandbox always has a session, so it gets one that has ended. */
static int store_with_session(struct adoption_plan *plan, struct error *err)
{
    struct cordon_store *store = plan->context->store;
    struct sandbox_row *row = &plan->row;
    uint64_t now_ms = wall_ms();
    struct session_row session = { .vcpus = row->vcpus,
                                   .memory_bytes = row->memory_bytes,
                                   .timeout_ms = row->lifetime_ms,
                                   .created_ms = now_ms,
                                   .started_ms = now_ms,
                                   .stopped_ms = now_ms };
    int rc = object_id_new("ses", session.id, err);
    if (rc < 0)
        return rc;
    COPY_TEXT(row->session, session.id);
    COPY_TEXT(session.tenant, row->tenant);
    COPY_TEXT(session.sandbox, row->id);
    COPY_TEXT(session.sandbox_name, row->name);
    COPY_TEXT(session.stop_reason, row->stop_reason);

    auto_transaction struct transaction transaction = { 0 };
    rc = store_begin(store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = sandbox_row_add(store, row, err);
    if (rc < 0)
        return rc;

    rc = session_row_add(store, &session, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

static int add_for_tenant(struct adoption_plan *plan, const char *id, struct error *outcome)
{
    const struct label *label = &plan->orphan.label;
    const char *disk = plan->orphan.id;
    struct tenant tenant;
    int rc = tenant_row_find(plan->context->store, label->tenant, &tenant, outcome);
    if (rc == ERR_NOT_FOUND)
        return fail(outcome, rc,
                    "%s belongs to tenant %s, whom the store lacks: run cordon key create "
                    "--tenant %s first, or give it a name to make it your own",
                    disk, label->tenant, label->tenant);
    if (rc < 0)
        return rc;

    rc = describe_new(plan, label->tenant, id, outcome);
    if (rc < 0)
        return rc;

    rc = store_with_session(plan, outcome);
    if (rc == ERR_EXISTS)
        return fail(outcome, rc,
                    "tenant %s has another sandbox %s now: give %s a name to make it your own",
                    label->tenant, label->name, disk);
    if (rc == 0)
        error_format(outcome, 0, "%s is sandbox %s of tenant %s, with no network", disk,
                     label->name, label->tenant);
    return rc;
}

/* Returns 1 if a sandbox has this id and has lost its disk, and 0 if the id is free. */
static int find_namesake(struct adoption_plan *plan, const char *id, struct error *err)
{
    int rc = sandbox_row_find(plan->context->store, id, &plan->row, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;

    auto_close int fd = stored_file_open(plan->context->paths->disks_fd, plan->row.disk, O_PATH);
    if (fd == -ENOENT)
        return 1;
    return fail(err, ERR_EXISTS, "sandbox %s has a disk of its own: give %s another name", id,
                plan->orphan.id);
}

/* Its machine has a policy that the row will not have, so that must start afresh. */
static int stop_machine(const struct adoption_plan *plan, struct error *err)
{
    int rc = machine_stop(plan->context->paths, plan->orphan.id, err);
    if (rc == ERR_FILES_LOST)
        context_notify(plan->context, err->message);
    return rc == ERR_FILES_LOST || rc == ERR_NOT_RUNNING ? 0 : rc;
}

static int adopt_disk(struct adoption_plan *plan, const char *chosen_name, struct error *outcome)
{
    const struct label *label = &plan->orphan.label;
    const char *own_id = label->sandbox[0] ? label->sandbox : plan->orphan.id;
    const char *id = chosen_name ?: own_id;
    int rc = name_check(id, outcome);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = context_lock(plan->context, id, outcome);
    if (lock_fd < 0)
        return lock_fd;

    int has_namesake = find_namesake(plan, id, outcome);
    if (has_namesake < 0)
        return has_namesake;

    rc = stop_machine(plan, outcome);
    if (rc < 0)
        return rc;

    if (has_namesake)
        return replace_missing_disk(plan, outcome);
    if (label->is_persistent && strcmp(id, own_id) == 0)
        return add_for_tenant(plan, id, outcome);
    return add_for_operator(plan, id, outcome);
}

/* With a name, it becomes the operator's. */
static int adopt_volume(const struct adoption_plan *plan, const char *chosen_name,
                        struct error *outcome)
{
    const struct orphan *orphan = &plan->orphan;
    const struct label *label = &orphan->label;
    struct volume_row row = { .size_bytes = orphan->disk_bytes,
                              .stored_bytes = orphan->stored_bytes,
                              .created_ms = label->created_ms ?: orphan->changed_ms,
                              .updated_ms = orphan->changed_ms };
    const char *name = label->name[0] ? label->name : orphan->id;
    COPY_TEXT(row.id, orphan->id);
    COPY_TEXT(row.name, chosen_name ?: name);
    COPY_TEXT(row.tenant, chosen_name ? "" : label->tenant);
    int rc = long_name_check(chosen_name ?: name, outcome);
    if (rc < 0)
        return rc;

    struct tenant tenant;
    if (row.tenant[0] && tenant_row_find(plan->context->store, row.tenant, &tenant, outcome) < 0)
        return fail(outcome, ERR_NOT_FOUND,
                    "%s belongs to tenant %s, whom the store lacks: run cordon key create "
                    "--tenant %s first, or give it a name to make it your own",
                    row.id, row.tenant, row.tenant);

    rc = volume_row_add(plan->context->store, &row, outcome);
    if (rc < 0)
        return rc;

    label_update(plan->context, row.id);
    error_format(outcome, 0, "%s is volume %s again", row.id, row.name);
    return 0;
}

int orphans_adopt(struct service *service, const struct caller *caller,
                  const struct adoption *adoption, struct error *outcome)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, outcome);
    if (rc < 0)
        return rc;

    struct adoption_plan plan = { &context };
    auto_close int lock_fd = orphan_lock(&context, adoption->id, &plan.orphan, outcome);
    if (lock_fd < 0)
        return lock_fd;
    if (plan.orphan.kind == ORPHAN_SNAPSHOT && adoption->name)
        return fail(outcome, ERR_INVALID, "%s is a snapshot, and takes no name", adoption->id);

    if (plan.orphan.kind == ORPHAN_VOLUME)
        return adopt_volume(&plan, adoption->name, outcome);

    rc = orphan_find_image(&context, &plan.orphan, adoption->image, &plan.image, outcome);
    if (rc < 0)
        return rc;

    auto_close int pin_fd = image_retain(&context, plan.image.digest, outcome);
    if (pin_fd < 0)
        return pin_fd;

    if (plan.orphan.kind == ORPHAN_SNAPSHOT)
        rc = adopt_snapshot(&plan, outcome);
    else
        rc = adopt_disk(&plan, adoption->name, outcome);
    if (rc == 0)
        label_update(&context, plan.orphan.id);
    return rc;
}
