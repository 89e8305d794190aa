#include "sandbox/adoption.h"

#include "base/time.h"
#include "sandbox/machine.h"
#include "sandbox/network_log.h"
#include "sandbox/orphan_image.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

/* What the steps of one adoption share. */
struct plan {
    const struct places *places;
    const struct adoption *adoption;
    struct orphan orphan;
    struct image image;
    struct sandbox_record record;
};

/* It gets a full term, so that the next sweep does not remove it as expired. */
static int adopt_snapshot(const struct plan *plan, struct error *outcome)
{
    const struct orphan *orphan = &plan->orphan;
    const struct label *label = &orphan->label;
    struct cordon_store *store = plan->places->store;
    uint64_t full_term_ms = wall_ms() + plan->adoption->defaults.snapshot_ttl_ms;
    struct snapshot_record record = { .disk_bytes = orphan->disk_bytes,
                                      .stored_bytes = orphan->stored_bytes,
                                      .created_ms = label->created_ms ?: orphan->changed_ms,
                                      .expires_ms = MAX(label->expires_ms, full_term_ms) };
    COPY_TEXT(record.id, orphan->id);
    COPY_TEXT(record.image, plan->image.digest);
    COPY_TEXT(record.image_name, plan->image.name);
    COPY_TEXT(record.tenant, label->tenant);

    /* Not to a later sandbox with that name, whose removal would take the snapshot along. */
    struct sandbox_record owner;
    if (sandboxes_find(store, label->sandbox, &owner, outcome) == 0 &&
        owner.created_ms <= record.created_ms)
        COPY_TEXT(record.sandbox, owner.name);

    int rc = snapshots_adopt(store, &record, outcome);
    if (rc == 0)
        error_format(outcome, 0, "%s is a snapshot again", orphan->id);
    return rc;
}

static void use_orphan_as_disk(struct plan *plan)
{
    struct sandbox_record *record = &plan->record;
    COPY_TEXT(record->disk, plan->orphan.id);
    COPY_TEXT(record->image, plan->image.digest);
    COPY_TEXT(record->image_name, plan->image.name);
    record->disk_bytes = plan->orphan.disk_bytes;
    record->reset_ms = wall_ms();
}

/* A box must not discard these files at its next stop or start. */
static int store_replacement(struct cordon_store *store, void *data, struct error *err)
{
    const struct plan *plan = data;
    int rc = sandboxes_reset(store, &plan->record, err);
    if (rc < 0)
        return rc;

    struct box box;
    rc = boxes_find_by_id(store, plan->record.name, &box, err);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    box.is_persistent = true;
    box.needs_restore = false;
    box.stored_bytes = plan->orphan.stored_bytes;
    return boxes_put(store, &box, err);
}

static int replace_missing_disk(struct plan *plan, struct error *outcome)
{
    use_orphan_as_disk(plan);
    int rc = store_transact(plan->places->store, store_replacement, plan, outcome);
    if (rc == 0)
        error_format(outcome, 0, "%s is the disk of sandbox %s", plan->orphan.id,
                     plan->record.name);
    return rc;
}

static void describe_new_sandbox(struct plan *plan, const char *name)
{
    const struct label *label = &plan->orphan.label;
    struct sandbox_record *record = &plan->record;
    *record = plan->adoption->defaults;
    if (plan->orphan.has_label) {
        record->vcpus = label->vcpus;
        record->memory_bytes = label->memory_bytes;
        record->lifetime_ms = label->lifetime_ms;
        record->idle_ms = label->idle_ms;
        record->keep_snapshots = label->keep_snapshots;
        record->snapshot_ttl_ms = label->snapshot_ttl_ms;
    }
    record->created_ms = label->created_ms ?: wall_ms();
    COPY_TEXT(record->name, name);
    COPY_TEXT(record->stop_reason, "it was adopted");
    use_orphan_as_disk(plan);
}

static int add_sandbox(struct plan *plan, struct error *outcome)
{
    const struct places *places = plan->places;
    bool moves_log = orphan_owns_log(places, &plan->orphan);
    int rc = sandboxes_add(places->store, &plan->record, span_of(""), outcome);
    if (rc < 0)
        return rc;

    if (moves_log)
        network_log_rename(places->logs_fd, plan->orphan.label.sandbox, plan->record.name);
    error_format(outcome, 0, "%s is sandbox %s, with no network until you give it a policy",
                 plan->orphan.id, plan->record.name);
    return 0;
}

/* A box has a session, so it gets one that has ended. */
static int store_box(struct cordon_store *store, void *data, struct error *err)
{
    const struct plan *plan = data;
    const struct label *label = &plan->orphan.label;
    const struct sandbox_record *record = &plan->record;
    uint64_t now_ms = wall_ms();
    struct box_session session = { .vcpus = record->vcpus,
                                   .memory_bytes = record->memory_bytes,
                                   .timeout_ms = record->lifetime_ms,
                                   .created_ms = now_ms,
                                   .started_ms = now_ms,
                                   .stopped_ms = now_ms };
    struct box box = { .is_persistent = true,
                       .stored_bytes = plan->orphan.stored_bytes,
                       .expiry_ms = plan->adoption->defaults.snapshot_ttl_ms,
                       .created_ms = record->created_ms,
                       .updated_ms = now_ms };
    char key[OBJECT_ID_SIZE];
    int rc = object_id_new("ses", session.id, err);
    if (rc == 0)
        rc = object_id_new("key", key, err);
    if (rc < 0)
        return rc;

    snprintf(box.id, sizeof(box.id), "%.*s", OBJECT_ID_SIZE - 1, record->name);
    COPY_TEXT(box.tenant, label->tenant);
    COPY_TEXT(box.name, label->box_name);
    COPY_TEXT(box.session, session.id);
    COPY_TEXT(box.route_key, key + strlen("key_"));
    COPY_TEXT(session.tenant, box.tenant);
    COPY_TEXT(session.box, box.id);
    COPY_TEXT(session.box_name, box.name);
    COPY_TEXT(session.stop_reason, record->stop_reason);
    rc = boxes_put(store, &box, err);
    if (rc == 0)
        rc = sessions_add(store, &session, err);
    if (rc == 0)
        rc = sandboxes_add(store, record, span_of(""), err);
    return rc;
}

static int add_box(struct plan *plan, struct error *outcome)
{
    struct cordon_store *store = plan->places->store;
    const struct label *label = &plan->orphan.label;
    const char *id = plan->orphan.id;
    struct tenant tenant;
    int rc = tenants_find(store, label->tenant, &tenant, outcome);
    if (rc == -ENOENT)
        return fail(outcome, rc,
                    "%s belongs to tenant %s, whom the store lacks: run cordon key create "
                    "--tenant %s first, or give it a name to make it your own",
                    id, label->tenant, label->tenant);
    if (rc < 0)
        return rc;

    struct box other;
    if (boxes_find(store, label->tenant, span_of(label->box_name), &other, outcome) == 0)
        return fail(outcome, -EEXIST,
                    "tenant %s has another sandbox %s now: give %s a name to make it your own",
                    label->tenant, label->box_name, id);

    rc = store_transact(store, store_box, plan, outcome);
    if (rc == 0)
        error_format(outcome, 0, "%s is sandbox %s of tenant %s, with no network", id,
                     label->box_name, label->tenant);
    return rc;
}

/* Returns 1 if a sandbox has this name and has lost its disk, and 0 if the name is free. */
static int find_namesake(struct plan *plan, const char *name, struct error *err)
{
    int rc = sandboxes_find(plan->places->store, name, &plan->record, err);
    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;

    auto_close int fd = stored_file_open(plan->places->disks_fd, plan->record.disk, O_PATH);
    if (fd == -ENOENT)
        return 1;
    return fail(err, -EEXIST, "sandbox %s has a disk of its own: give %s another name", name,
                plan->orphan.id);
}

/* Its machine has a policy that the row will not have, so that must start afresh. */
static int stop_machine(const struct plan *plan, struct error *err)
{
    int rc = machine_stop(plan->places, plan->orphan.id, err);
    if (rc == -ENODATA && plan->places->on_notice)
        plan->places->on_notice(err->message);
    return rc == -ENODATA || rc == -ESRCH ? 0 : rc;
}

static int adopt_disk(struct plan *plan, struct error *outcome)
{
    const struct places *places = plan->places;
    const struct label *label = &plan->orphan.label;
    const char *own_name = label->sandbox[0] ? label->sandbox : plan->orphan.id;
    const char *name = plan->adoption->name ?: own_name;
    int rc = name_check(name, outcome);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = lock_name(places, places->home_fd, name, outcome);
    if (lock_fd < 0)
        return lock_fd;

    int has_namesake = find_namesake(plan, name, outcome);
    if (has_namesake < 0)
        return has_namesake;

    rc = stop_machine(plan, outcome);
    if (rc < 0)
        return rc;

    if (has_namesake)
        return replace_missing_disk(plan, outcome);
    describe_new_sandbox(plan, name);
    if (label->is_persistent && strcmp(name, own_name) == 0)
        return add_box(plan, outcome);
    return add_sandbox(plan, outcome);
}

int orphan_adopt(const struct places *places, const struct adoption *adoption,
                 struct error *outcome)
{
    struct plan plan = { places, adoption };
    auto_close int lock_fd = orphan_lock(places, adoption->id, &plan.orphan, outcome);
    if (lock_fd < 0)
        return lock_fd;
    if (plan.orphan.is_snapshot && adoption->name)
        return fail(outcome, -EINVAL, "%s is a snapshot, and takes no name", adoption->id);

    int rc = orphan_find_image(places, &plan.orphan, adoption->image, &plan.image, outcome);
    if (rc < 0)
        return rc;

    auto_close int pin_fd = image_pin(places, plan.image.digest, outcome);
    if (pin_fd < 0)
        return pin_fd;

    rc = plan.orphan.is_snapshot ? adopt_snapshot(&plan, outcome) : adopt_disk(&plan, outcome);
    if (rc == 0)
        label_write(places, plan.orphan.id);
    return rc;
}
