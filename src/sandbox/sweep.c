#include "sandbox/sweep.h"

#include "base/folder.h"
#include "base/time.h"
#include "sandbox/network_log.h"
#include "sandbox/orphans.h"
#include "sandbox/vmm/cgroup.h"
#include "sandbox/vmm/folder_tag.h"
#include "sandbox/vmm/jail.h"
#include "store/approvals.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

enum {
    TEMPLATE_UNUSED_SECONDS = 7 * 86400
};

void sweep_machine_folder(const struct places *places, const char *id, int folder_fd)
{
    cgroup_remove(folder_fd);
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    for (const char *name; (name = folder_next(listing));)
        unlinkat(folder_fd, name, 0);
    unlinkat(places->run_fd, id, AT_REMOVEDIR);
}

/* Returns a descriptor with the lock, if nobody else has it and the file is still there. */
static int try_lock(int folder_fd, const char *name)
{
    struct stat info;
    auto_close int fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool is_ours = flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &info) == 0 && info.st_nlink;
    return is_ours ? take_fd(&fd) : -1;
}

static void sweep_machines(const struct places *places)
{
    auto_listing DIR *listing = folder_list(places->run_fd, ".");
    for (const char *id; (id = folder_next(listing));) {
        auto_close int fd = try_lock(places->run_fd, id);
        if (fd < 0)
            continue;
        struct error ignored;
        jail_kill_strays(machine_name(id, fd).text);
        approvals_withdraw(places->store, id, NULL, &ignored);
        sweep_machine_folder(places, id, fd);
    }
}

/* Settles the drafts that nobody holds, and labels the files that have a row and no label. */
static void sweep_files(const struct places *places, int folder_fd)
{
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    for (const char *name; (name = folder_next(listing));) {
        struct claim claim = NO_CLAIM;
        struct error ignored;
        if (id_parse(name, DRAFT_SUFFIX, claim.id)) {
            claim.fd = try_lock(folder_fd, name);
            claim_drop(places, folder_fd, &claim);
        } else if (id_parse(name, "", claim.id) && !label_exists(places, name) &&
                   store_needs_file(places->store, name, &ignored) > 0) {
            label_write(places, name);
        }
    }
}

/* The record goes last, and only once a power cut cannot bring the file back. */
static void carry_out(const struct places *places, int folder_fd, const struct deletion *deletion)
{
    struct error ignored;
    if (unlinkat(folder_fd, deletion->file, 0) < 0 && errno != ENOENT)
        return;
    if (fsync(folder_fd) == 0)
        deletions_remove(places->store, deletion->folder, deletion->file, &ignored);
}

static void sweep_deleted_files(const struct places *places, const char *folder, int folder_fd)
{
    auto_buf struct buf deletions = { 0 };
    struct error ignored;
    deletions_list(places->store, folder, &deletions, &ignored);
    buf_each(&deletions, const struct deletion, deletion) {
        label_remove(places, deletion->file);
        carry_out(places, folder_fd, deletion);
    }
}

static bool may_be_needed(const struct buf *orphans, const char *digest)
{
    buf_each(orphans, const struct orphan, orphan)
        if (!orphan->has_label || strcmp(orphan->label.image, digest) == 0)
            return true;
    return false;
}

/* Whoever adds a pin holds a shared lock on the folder until its row is there. */
static void sweep_deleted_pins(const struct places *places)
{
    auto_close int lock_fd = try_lock(places->pins_fd, ".");
    if (lock_fd < 0)
        return;

    auto_buf struct buf deletions = { 0 };
    auto_buf struct buf orphans = { 0 };
    struct error ignored;
    deletions_list(places->store, PINS_FOLDER, &deletions, &ignored);
    if (!deletions.len || orphans_list(places, &orphans, &ignored) < 0)
        return;

    buf_each(&deletions, const struct deletion, deletion)
        if (!may_be_needed(&orphans, deletion->file))
            carry_out(places, places->pins_fd, deletion);
}

void sweep_deleted(const struct places *places)
{
    sweep_deleted_files(places, DISKS_FOLDER, places->disks_fd);
    sweep_deleted_files(places, SNAPSHOTS_FOLDER, places->snapshots_fd);
    sweep_deleted_pins(places);
}

static bool is_draft(const struct places *places, const char *name)
{
    char id[ID_SIZE];
    return id_parse(name, DRAFT_SUFFIX, id);
}

static bool has_no_name(const struct places *places, const char *digest)
{
    auto_listing DIR *names = folder_list(places->names_fd, ".");
    for (const char *name; (name = folder_next(names));) {
        char target[DIGEST_SIZE] = "";
        if (readlinkat(places->names_fd, name, target, sizeof(target) - 1) < 0 ||
            strcmp(target, digest) == 0)
            return false;
    }
    return names != NULL;
}

static bool is_unused_template(const struct places *places, const char *name)
{
    struct stat info;
    return strlen(name) != DIGEST_SIZE - 1 ||
           (fstatat(places->templates_fd, name, &info, 0) == 0 &&
            (uint64_t)info.st_mtime + TEMPLATE_UNUSED_SECONDS < wall_ms() / 1000);
}

/* Whoever adds to one of these folders holds a shared lock on it meanwhile. */
static void sweep_shared(const struct places *places, int folder_fd,
                         bool (*is_garbage)(const struct places *places, const char *name))
{
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    if (!listing || flock(dirfd(listing), LOCK_EX | LOCK_NB) < 0)
        return;
    for (const char *name; (name = folder_next(listing));)
        if (is_garbage(places, name))
            unlinkat(folder_fd, name, 0);
}

void sweep(const struct places *places)
{
    struct error ignored;
    sweep_machines(places);
    snapshots_prune(places->store, &ignored);
    sweep_files(places, places->disks_fd);
    sweep_files(places, places->snapshots_fd);
    sweep_deleted(places);
    sweep_shared(places, places->pins_fd, is_draft);
    sweep_shared(places, places->images_fd, has_no_name);
    sweep_shared(places, places->templates_fd, is_unused_template);
    sweep_shared(places, places->logs_fd, network_log_is_stale);
}
