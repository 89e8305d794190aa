#include "sandbox/sweep.h"

#include "base/folder.h"
#include "base/time.h"
#include "sandbox/network_log.h"
#include "sandbox/protocol.h"
#include "sandbox/vmm/cgroup.h"
#include "sandbox/vmm/jail.h"
#include "store/approvals.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

enum {
    TEMPLATE_UNUSED_SECONDS = 7 * 86400
};

void sweep_machine_folder(const struct places *places, const char *id, int folder_fd)
{
    cgroup_remove(folder_fd);
    unlinkat(folder_fd, MACHINE_SOCKET, 0);
    unlinkat(folder_fd, MACHINE_TEMPLATE_LINK, 0);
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
        jail_kill_strays(id);
        approvals_withdraw(places->store, id, NULL, &ignored);
        sweep_machine_folder(places, id, fd);
    }
}

static bool has_no_row(const struct places *places, const char *name)
{
    struct error ignored;
    return store_needs_file(places->store, name, &ignored) == 0;
}

static void sweep_claims(const struct places *places, int folder_fd)
{
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    for (const char *id; (id = folder_next(listing));) {
        struct claim claim = NO_CLAIM;
        if (strlen(id) != ID_SIZE - 1 || !has_no_row(places, id))
            continue;
        memcpy(claim.id, id, ID_SIZE);
        claim.fd = try_lock(folder_fd, id);
        claim_drop(places, folder_fd, &claim);
    }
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
    sweep_claims(places, places->disks_fd);
    sweep_claims(places, places->snapshots_fd);
    sweep_shared(places, places->pins_fd, has_no_row);
    sweep_shared(places, places->images_fd, has_no_name);
    sweep_shared(places, places->templates_fd, is_unused_template);
    sweep_shared(places, places->logs_fd, network_log_is_stale);
}
