#include "sandbox/sandbox.h"

#include "base/time.h"
#include "blobs/sparse.h"
#include "sandbox/disk.h"
#include "sandbox/network.h"
#include "sandbox/network_log.h"
#include "sandbox/orphans.h"
#include "sandbox/sealed.h"
#include "sandbox/snapshot_files.h"
#include "sandbox/sweep.h"
#include "sandbox/vmm/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

/* Returns the lock. */
static int lock_existing(const struct places *places, const char *name,
                         struct sandbox_record *record, struct error *err)
{
    auto_close int fd = lock_name(places, places->home_fd, name, err);
    int rc = fd < 0 ? fd : sandboxes_find(places->store, name, record, err);
    return rc < 0 ? rc : take_fd(&fd);
}

static int check_unused(const struct places *places, const char *name, struct error *err)
{
    struct sandbox_record other;
    int rc = name_check(name, err) ?: sandboxes_find(places->store, name, &other, err);
    if (rc == 0)
        return fail(err, -EEXIST, "there is already a sandbox \"%s\"", name);
    return rc == -ENOENT ? 0 : rc;
}

static int lock_unused(const struct places *places, const char *name, struct error *err)
{
    auto_close int fd = lock_name(places, places->home_fd, name, err);
    int rc = fd < 0 ? fd : check_unused(places, name, err);
    return rc < 0 ? rc : take_fd(&fd);
}

/* Fills in what the record takes from its origin, and makes the disk that it then starts with. */
static int make_disk(const struct places *places, struct sandbox_record *record, struct claim *disk,
                     struct error *err)
{
    struct snapshot_record snapshot;
    int rc;
    if (!record->origin[0]) {
        if ((rc = claim_new_file(places->disks_fd, disk, err)) == 0)
            rc = disk_format(disk->fd, record->disk_bytes, false, err)
                     ?: disk_sync(disk->fd, places->disks_fd, err);
    } else if ((rc = snapshots_find(places->store, record->origin, &snapshot, err)) == 0) {
        COPY_TEXT(record->image, snapshot.image);
        COPY_TEXT(record->image_name, snapshot.image_name);
        record->disk_bytes = snapshot.disk_bytes;
        rc = snapshot_file_get(places, snapshot.id, disk, err);
    }
    COPY_TEXT(record->disk, disk->id);
    record->reset_ms = wall_ms();
    return rc;
}

static int boot_disk(const struct places *places, const struct sandbox_record *record,
                     const struct claim *disk, struct machine *machine, struct error *err)
{
    auto_close int image_fd = image_open(places, record->image, err);
    struct boot boot = { record->vcpus, record->memory_bytes, .has_image = true,
                         .vmm = record->vmm };
    int rc = image_fd < 0 ? image_fd : machine_launch(places, disk, image_fd, &boot, machine, err);
    return rc ?: machine_await(machine, err);
}

/* Makes the machine the sandbox's own, so that it no longer ends with this process. */
static int hand_over(const struct places *places, const struct sandbox_record *record,
                     struct machine *machine, struct error *err)
{
    uint64_t lifetime_ms = record->lifetime_ms, now_ms = wall_ms();
    uint64_t too_old_ms = record->reset_ms + record->max_age_ms;
    if (record->max_age_ms)
        lifetime_ms = MIN(lifetime_ms, too_old_ms > now_ms ? too_old_ms - now_ms + 1 : 1);
    int rc = sandboxes_note_start(places->store, record->disk, err)
                 ?: machine_begin(machine, lifetime_ms, record->idle_ms, true, err);
    if (rc == 0) {
        close_fd(&machine->lease_fd);
        if (places->on_let_go)
            places->on_let_go(machine->pid);
        machine->pid = 0;
    }
    return rc;
}

/* Gives a draft its row, and with that its lasting name. */
static int add_row(const struct places *places, const struct sandbox_record *record,
                   const struct document *policy, struct error *err)
{
    auto_close int pin_fd = image_pin(places, record->image, err);
    if (pin_fd < 0)
        return pin_fd;

    auto_buf struct buf sealed = { 0 };
    int rc = document_seal(policy, &sealed, err);
    if (rc < 0)
        return rc;

    rc = sandboxes_add(places->store, record, buf_span(&sealed), err);
    if (rc < 0)
        return rc;

    draft_keep(places->disks_fd, record->disk);
    label_write(places, record->disk);
    return 0;
}

int sandbox_create(const struct places *places, struct sandbox_record *record,
                   const struct document *policy, struct error *err)
{
    auto_close int lock_fd = lock_unused(places, record->name, err);
    auto_buf struct buf network = { 0 };
    int rc = lock_fd < 0 ? lock_fd : network_prepare(places, policy, record->name, &network, err);
    if (rc < 0)
        return rc;
    struct claim disk = NO_CLAIM;
    auto_machine struct machine machine = NO_MACHINE;
    record->created_ms = wall_ms();
    rc = make_disk(places, record, &disk, err) ?: boot_disk(places, record, &disk, &machine, err);
    if (rc == -EUCLEAN && record->origin[0])
        rc = fail(err, rc, "snapshot %s does not boot: %s", record->origin, err->message);
    if (rc == 0)
        rc = network_apply(&machine, &network, err) ?: add_row(places, record, policy, err) ?: hand_over(places, record, &machine, err);
    claim_drop(places, places->disks_fd, &disk);
    return rc;
}

int sandbox_adopt(const struct places *places, struct sandbox_record *record,
                  const struct document *policy, struct machine *machine, struct error *err)
{
    auto_close int lock_fd = lock_unused(places, record->name, err);
    auto_buf struct buf network = { 0 };
    int rc = lock_fd < 0 ? lock_fd : network_prepare(places, policy, record->name, &network, err);
    if (rc < 0 || (rc = network_apply(machine, &network, err)) < 0)
        return rc;
    COPY_TEXT(record->disk, machine->id);
    record->created_ms = record->reset_ms = wall_ms();
    if (fsync(places->disks_fd) < 0)
        return fail_errno(err, -errno, "cannot write a disk");
    return add_row(places, record, policy, err) ?: hand_over(places, record, machine, err);
}

static int replace_disk(const struct places *places, const struct sandbox_record *record,
                        const char *old_disk, struct error *err)
{
    auto_close int pin_fd = image_pin(places, record->image, err);
    if (pin_fd < 0)
        return pin_fd;

    int rc = machine_abandon(places, old_disk, err);
    if (rc < 0)
        return rc;

    return sandboxes_reset(places->store, record, err);
}

static int reset(const struct places *places, struct sandbox_record *record, struct error *err)
{
    struct sandbox_record old = *record;
    struct claim disk = NO_CLAIM;
    int rc = make_disk(places, record, &disk, err);
    if (rc == 0)
        rc = replace_disk(places, record, old.disk, err);
    claim_drop(places, places->disks_fd, &disk);
    sweep_deleted(places);
    return rc;
}

/* A store that is older than a reset names the disk from before that. Returns 0 if there is none.
 */
static int report_orphaned_disk(const struct places *places, const char *name, struct error *err)
{
    auto_buf struct buf orphans = { 0 };
    struct error ignored;
    orphans_list(places, &orphans, &ignored);
    buf_each(&orphans, const struct orphan, orphan)
        if (!orphan->is_snapshot && strcmp(orphan->label.sandbox, name) == 0)
            return fail(err, -EUCLEAN,
                        "the store names a disk for sandbox %s that has gone, and has no record of "
                        "another that it had. To use that one: cordon sandbox adopt %s",
                        name, orphan->id);
    return 0;
}

/* Names its newest snapshot, unless the disk came from that one and has never booted. */
static int report_bad_disk(const struct places *places, const struct sandbox_record *record,
                           struct error *err)
{
    auto_buf struct buf snapshots = { 0 };
    struct error ignored;
    snapshots_list(places->store, record->name, &snapshots, &ignored);
    const char *choice = NULL;
    bool has_booted = record->booted_ms >= record->reset_ms;
    for (size_t i = 0; i < buf_count(&snapshots, struct snapshot_record); i++) {
        const struct snapshot_record *each = &buf_items(&snapshots, struct snapshot_record)[i];
        if (has_booted || strcmp(each->id, record->origin) != 0)
            choice = each->id;
    }
    if (!choice && has_booted && record->origin[0])
        choice = record->origin;
    return fail(err, -EUCLEAN,
                "sandbox %s does not boot, and its disk has been left as it is: %.150s. If that "
                "happens again, give up its later changes for %s: cordon sandbox reset %s%s%s",
                record->name, err->message, choice ? "a snapshot" : "its image", record->name,
                choice ? " --to " : "", choice ?: "");
}

static int start(const struct places *places, const struct sandbox_record *record,
                 struct machine *out, struct error *err)
{
    struct claim disk = NO_CLAIM;
    auto_machine struct machine machine = NO_MACHINE;
    auto_document struct document policy = { 0 };
    auto_buf struct buf network = { 0 };
    int rc = network_load(places, record->name, false, &policy, err)
                 ?: network_prepare(places, &policy, record->name, &network, err);
    if (rc < 0)
        return rc;
    rc = disk_claim(places, record->disk, &disk, err);
    if (rc == -ENOENT && report_orphaned_disk(places, record->name, err) < 0)
        return -EUCLEAN;
    if (rc == -ENOENT)
        return report_bad_disk(places, record, err);
    if (rc == 0)
        rc = boot_disk(places, record, &disk, &machine, err);
    close_fd(&disk.fd);
    if (rc == -EUCLEAN)
        return report_bad_disk(places, record, err);
    if (rc < 0 || (rc = network_apply(&machine, &network, err)) < 0 ||
        (rc = hand_over(places, record, &machine, err)) < 0)
        return rc;
    *out = machine;
    machine = NO_MACHINE;
    return 0;
}

int sandbox_open(const struct places *places, const char *name, struct machine *out,
                 struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    if (lock_fd < 0)
        return lock_fd;
    if (record.max_age_ms && wall_ms() >= record.reset_ms + record.max_age_ms) {
        int rc = reset(places, &record, err);
        if (rc < 0)
            return rc;
        char notice[200];
        snprintf(notice, sizeof(notice),
                 "sandbox %s reached its maximum age, and was reset to %s%s", name,
                 record.origin[0] ? "snapshot " : "its image", record.origin);
        if (places->on_notice)
            places->on_notice(notice);
    }
    int rc = machine_find(places, record.disk, out, err);
    return rc == -ESRCH ? start(places, &record, out, err) : rc;
}

int sandbox_find_running(const struct places *places, const char *name, struct machine *out,
                         struct error *err)
{
    struct sandbox_record record;
    int rc = sandboxes_find(places->store, name, &record, err)
                 ?: machine_find(places, record.disk, out, err);
    return rc == -ESRCH
               ? fail(err, rc, "sandbox %s is stopped, and its commands went with it", name)
               : rc;
}

/* -ENODATA if the last stop of this one, which is not running, did not write all of its files. */
static int check_last_stop(const struct places *places, const char *name, struct error *err)
{
    struct sandbox_record record;
    int rc = sandboxes_find(places->store, name, &record, err);
    if (rc == 0 && record.has_lost_writes)
        return fail(err, -ENODATA, "the sandbox had already ended: %s", record.stop_reason);
    return rc;
}

int sandbox_stop(const struct places *places, const char *name, struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    if (lock_fd < 0)
        return lock_fd;

    int rc = machine_stop(places, record.disk, err);
    if (rc == -ESRCH)
        return check_last_stop(places, name, err);
    struct error ignored;
    if (rc == 0)
        sandboxes_note_clean_stop(places->store, record.disk, &ignored);
    return rc;
}

int sandbox_remove(const struct places *places, const char *name, bool keeps_snapshots,
                   struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    if (lock_fd < 0)
        return lock_fd;

    int rc = machine_abandon(places, record.disk, err);
    if (rc < 0)
        return rc;

    rc = sandboxes_remove(places->store, name, keeps_snapshots, err);
    if (rc < 0)
        return rc;

    struct log_name log = network_log_name(name, "");
    network_log_remove(places->logs_fd, &log);
    return 0;
}

/* Only a refusal keeps it out of the store: a guest that breaks its machine must not keep the old.
 */
int sandbox_set_policy(const struct places *places, const char *name, const struct document *policy,
                       struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    auto_machine struct machine machine = NO_MACHINE;
    auto_buf struct buf sealed = { 0 };
    auto_buf struct buf network = { 0 };
    int rc = lock_fd < 0 ? lock_fd : document_seal(policy, &sealed, err);
    if (rc < 0)
        return rc;
    struct error trouble;
    int live = machine_find(places, record.disk, &machine, &trouble);
    if (live == 0 && (rc = network_prepare(places, policy, name, &network, err)) < 0)
        return rc;
    if (live == 0 && (live = network_apply(&machine, &network, &trouble)) == -EPERM)
        return fail(err, live, "%s", trouble.message);
    rc = sandboxes_set_policy(places->store, name, buf_span(&sealed), err);
    if (rc == 0 && live == -ENETDOWN && places->on_notice)
        places->on_notice(trouble.message);
    if (rc < 0 || live == 0 || live == -ESRCH || live == -ENETDOWN)
        return rc;
    return fail(err, live,
                "the policy is stored, but may not hold until the sandbox is stopped: %s",
                trouble.message);
}

int sandbox_renew_policy(const struct places *places, const char *name, struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    auto_machine struct machine machine = NO_MACHINE;
    auto_document struct document policy = { 0 };
    int rc = lock_fd < 0 ? lock_fd : machine_find(places, record.disk, &machine, err);
    if (rc == 0)
        rc = network_load(places, name, false, &policy, err)
                 ?: network_impose(places, &machine, &policy, name, err);
    if (rc == 0 || rc == -ESRCH || rc == -ENETDOWN || lock_fd == -ENOENT)
        return 0;
    struct error trouble;
    bool is_cut_off = lock_fd >= 0 && network_impose(places, &machine, &(struct document){ 0 },
                                                     name, &trouble) == 0;
    return fail(err, rc, "sandbox %s %s: %s", name,
                is_cut_off ? "has no network until its next start or policy"
                           : "may keep the old policy until it is stopped",
                err->message);
}

int sandbox_reset(const struct places *places, const char *name, const char *snapshot,
                  const struct image *image, struct error *err)
{
    struct sandbox_record record;
    struct snapshot_record found = { 0 };
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    int rc = lock_fd < 0 ? lock_fd
             : snapshot  ? snapshots_find(places->store, snapshot, &found, err)
                         : 0;
    if (rc < 0)
        return rc;
    COPY_TEXT(record.origin, found.id);
    if (image) {
        COPY_TEXT(record.image, image->digest);
        COPY_TEXT(record.image_name, image->name);
    }
    return reset(places, &record, err);
}

typedef int copy_fn(const struct places *places, int disk_fd, struct claim *out, struct error *err);

static int copy_stopped_disk(const struct places *places, const struct sandbox_record *record,
                             copy_fn *copy, struct claim *out, struct error *err)
{
    struct claim disk = NO_CLAIM;
    int rc = disk_claim(places, record->disk, &disk, err);
    if (rc < 0)
        return rc;
    auto_close int fd = disk.fd;

    struct error loss;
    if (places->on_notice && check_last_stop(places, record->name, &loss) == -ENODATA)
        places->on_notice(loss.message);
    return copy(places, fd, out, err);
}

/* Copies its disk while that is still: locked if it is stopped, and otherwise frozen. */
static int copy_still_disk(const struct places *places, const struct sandbox_record *record,
                           copy_fn *copy, struct claim *out, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    int rc = machine_find(places, record->disk, &machine, err);
    if (rc == -ESRCH)
        return copy_stopped_disk(places, record, copy, out, err);
    if (rc < 0)
        return rc;

    auto_exchange struct exchange freeze = NO_EXCHANGE;
    rc = exchange_ask(&freeze, &machine, ASK_FREEZE, NULL, err);
    if (rc == -EREMOTE || rc == -EPIPE)
        return fail(err, -ENODATA, "its files could not be saved: %s", err->message);
    if (rc < 0)
        return rc;

    auto_close int fd = stored_file_open(places->disks_fd, record->disk, O_RDONLY);
    if (fd < 0)
        return fail_errno(err, fd, "its disk does not open");
    rc = copy(places, fd, out, err);
    return rc < 0 ? rc : exchange_thaw(&freeze, err);
}

int sandbox_snapshot(const struct places *places, const char *name, uint64_t ttl_ms,
                     struct snapshot_record *out, struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    struct claim file = NO_CLAIM;
    int rc =
        lock_fd < 0 ? lock_fd : copy_still_disk(places, &record, snapshot_file_put, &file, err);
    if (rc == 0) {
        *out = (struct snapshot_record){ .disk_bytes = record.disk_bytes,
                                         .stored_bytes = sparse_stored_bytes(file.fd),
                                         .created_ms = wall_ms() };
        out->expires_ms = out->created_ms + (ttl_ms ?: record.snapshot_ttl_ms);
        COPY_TEXT(out->id, file.id);
        COPY_TEXT(out->sandbox, record.name);
        COPY_TEXT(out->image, record.image);
        COPY_TEXT(out->image_name, record.image_name);
        rc = snapshots_add(places->store, out, record.keep_snapshots, err);
    }
    snapshot_file_release(places, &file);
    return rc;
}

static int copy_to_disk(const struct places *places, int disk_fd, struct claim *out,
                        struct error *err)
{
    return disk_copy(disk_fd, places->disks_fd, out, err);
}

/* Only the source is locked, so two forks cannot wait for each other. The store settles a tie. */
int sandbox_fork(const struct places *places, const char *name, const char *new_name,
                 struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    struct claim disk = NO_CLAIM;
    auto_document struct document policy = { 0 };
    int rc = lock_fd < 0 ? lock_fd : check_unused(places, new_name, err) ?: network_load(places, name, false, &policy, err);
    if (rc == 0 && (rc = copy_still_disk(places, &record, copy_to_disk, &disk, err)) == 0) {
        COPY_TEXT(record.name, new_name);
        COPY_TEXT(record.disk, disk.id);
        record.created_ms = wall_ms();
        record.cpu_ms = record.peak_memory_bytes = 0;
        record.stop_reason[0] = '\0';
        record.has_lost_writes = false;
        rc = add_row(places, &record, &policy, err);
    }
    claim_drop(places, places->disks_fd, &disk);
    return rc;
}
