#include "sandbox/sandbox.h"

#include "base/time.h"
#include "sandbox/disk.h"
#include "sandbox/host.h"
#include "sandbox/network.h"
#include "sandbox/network_log.h"
#include "sandbox/sealed.h"
#include "sandbox/snapshot_files.h"
#include "sandbox/sparse.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#define COPY_TEXT(to, from) snprintf(to, sizeof(to), "%s", from)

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

static int add_row(const struct places *places, const struct sandbox_record *record,
                   const struct document *policy, struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    auto_close int pin_fd = image_pin(places, record->image, err);
    int rc = pin_fd < 0 ? pin_fd : document_seal(policy, &sealed, err);
    return rc ?: sandboxes_add(places->store, record, buf_span(&sealed), err);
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

/* Afterwards the disk is free, or about to be if its supervisor was killed. */
static int stop(const struct places *places, const struct sandbox_record *record, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    int rc = machine_find(places, record->disk, &machine, err)
                 ?: exchange_ask(&exchange, &machine, ASK_STOP, NULL, err);
    return rc == -ESRCH ? 0 : rc;
}

/* For a disk that is to go, so that it does not matter how the machine ends. */
static int abandon(const struct places *places, const struct sandbox_record *record,
                   struct error *err)
{
    int rc = stop(places, record, err);
    return rc == -EPIPE || rc == -EREMOTE ? 0 : rc;
}

static int reset(const struct places *places, struct sandbox_record *record, struct error *err)
{
    struct sandbox_record old = *record;
    struct claim disk = NO_CLAIM;
    int rc = make_disk(places, record, &disk, err);
    auto_close int pin_fd = rc < 0 ? rc : image_pin(places, record->image, err);
    rc = pin_fd < 0 ? pin_fd : abandon(places, &old, err) ?: sandboxes_reset(places->store, record, err);
    claim_drop(places, places->disks_fd, &disk);
    if (rc == 0)
        unlinkat(places->disks_fd, old.disk, 0);
    return rc;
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
    rc = rc == -ENOENT ? -EUCLEAN : rc ?: boot_disk(places, record, &disk, &machine, err);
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

int sandbox_stop(const struct places *places, const char *name, struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    return lock_fd < 0 ? lock_fd : stop(places, &record, err);
}

int sandbox_remove(const struct places *places, const char *name, bool keeps_snapshots,
                   struct error *err)
{
    struct sandbox_record record;
    auto_close int lock_fd = lock_existing(places, name, &record, err);
    int rc = lock_fd < 0 ? lock_fd : abandon(places, &record, err);
    if (rc < 0)
        return rc;
    struct log_name log = network_log_name(name, "");
    network_log_remove(places->logs_fd, &log);
    return sandboxes_remove(places->store, name, keeps_snapshots, err);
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

/* Copies its disk while that is still: locked if it is stopped, and otherwise frozen. */
static int copy_still_disk(const struct places *places, const struct sandbox_record *record,
                           copy_fn *copy, struct claim *out, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    int rc = machine_find(places, record->disk, &machine, err);
    if (rc == -ESRCH) {
        struct claim disk = NO_CLAIM;
        rc = disk_claim(places, record->disk, &disk, err) ?: copy(places, disk.fd, out, err);
        close_fd(&disk.fd);
        return rc;
    }
    auto_exchange struct exchange freeze = NO_EXCHANGE;
    if (rc < 0 || (rc = exchange_ask(&freeze, &machine, ASK_FREEZE, NULL, err)) < 0)
        return rc;
    auto_close int fd = openat(places->disks_fd, record->disk, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "its disk does not open");
    return copy(places, fd, out, err) ?: exchange_thaw(&freeze, err);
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
        rc = add_row(places, &record, &policy, err);
    }
    claim_drop(places, places->disks_fd, &disk);
    return rc;
}
