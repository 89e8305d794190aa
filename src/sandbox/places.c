#include "sandbox/places.h"

#include "base/folder.h"
#include "base/home.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/label.h"
#include "sandbox/vmm/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define RESERVE "reserve"

enum {
    RESERVE_BYTES = 1024 * 1024,
    LOCK_RETRY_US = 5000,
    QUIET_WAIT_US = 5000000,
    /* In units of the host's patience: the holder may be building an image. */
    NAME_PATIENCE = 30
};

/* On a full disk the store cannot open, and then no sandbox could be removed to make room. */
static void manage_reserve(int home_fd)
{
    struct statvfs space;
    if (fstatvfs(home_fd, &space) < 0)
        return;
    uint64_t free_bytes = space.f_bavail * space.f_frsize;
    if (free_bytes < RESERVE_BYTES / 2) {
        unlinkat(home_fd, RESERVE, 0);
    } else if (free_bytes > 4 * RESERVE_BYTES) {
        auto_close int fd = openat(home_fd, RESERVE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0)
            posix_fallocate(fd, 0, RESERVE_BYTES);
    }
}

static int open_folder(int parent_fd, const char *parent, const char *name, int *fd,
                       struct error *err)
{
    *fd = folder_ensure(parent_fd, name);
    return *fd < 0 ? fail_errno(err, *fd, "cannot open %s in %s", name, parent) : 0;
}

int places_open(struct places *places, struct error *err)
{
    *places =
        (struct places){ NULL, NULL, NULL, NULL, NULL, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1 };
    auto_free char *home = NULL;
    auto_free char *cache = NULL;
    auto_free char *store = NULL;
    int rc;
    if ((rc = home_find(&home, err)) < 0 || (rc = home_find_cache(&cache, err)) < 0 ||
        (rc = home_find_store(&store, err)) < 0)
        return rc;
    if (!(places->home = realpath(home, NULL)) || !(places->cache = realpath(cache, NULL)))
        return fail_errno(err, -errno, "cannot open %s", places->home ? cache : home);
    if ((places->home_fd = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail_errno(err, -errno, "cannot open %s", home);
    manage_reserve(places->home_fd);
    auto_close int all_versions_fd = open(cache, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (all_versions_fd < 0)
        return fail_errno(err, -errno, "cannot open %s", cache);

    const struct {
        const int *parent_fd;
        const char *parent, *name;
        int *fd;
    } folders[] = {
        { &places->home_fd, home, DISKS_FOLDER, &places->disks_fd },
        { &places->home_fd, home, SNAPSHOTS_FOLDER, &places->snapshots_fd },
        { &places->home_fd, home, PINS_FOLDER, &places->pins_fd },
        { &places->home_fd, home, "run", &places->run_fd },
        { &places->home_fd, home, "logs", &places->logs_fd },
        { &places->home_fd, home, "labels", &places->labels_fd },
        { &all_versions_fd, cache, "v1", &places->cache_fd },
        { &places->cache_fd, cache, "images", &places->images_fd },
        { &places->cache_fd, cache, "names", &places->names_fd },
        { &places->cache_fd, cache, "templates", &places->templates_fd },
    };
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(folders); i++)
        rc = open_folder(*folders[i].parent_fd, folders[i].parent, folders[i].name, folders[i].fd,
                         err);
    return rc ?: store_open(store, &places->store, err);
}

void places_close(struct places *places)
{
    store_close(take_pointer(&places->store));
    free(take_pointer(&places->home));
    free(take_pointer(&places->cache));
    int *fds[] = { &places->home_fd,   &places->disks_fd, &places->snapshots_fd,
                   &places->pins_fd,   &places->run_fd,   &places->cache_fd,
                   &places->images_fd, &places->names_fd, &places->templates_fd,
                   &places->logs_fd,   &places->labels_fd };
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        close_fd(fds[i]);
}

struct draft_name draft_name(const char *id)
{
    struct draft_name name;
    snprintf(name.text, sizeof(name.text), "%.*s" DRAFT_SUFFIX, ID_SIZE - 1, id);
    return name;
}

int draft_keep(int folder_fd, const char *id)
{
    /* Not every file system has RENAME_NOREPLACE, and a rival could only rename the same draft. */
    if (faccessat(folder_fd, id, F_OK, 0) == 0)
        return -EEXIST;
    if (renameat(folder_fd, draft_name(id).text, folder_fd, id) < 0)
        return -errno;
    return fsync(folder_fd) < 0 ? -errno : 0;
}

int stored_file_open(int folder_fd, const char *id, int flags)
{
    draft_keep(folder_fd, id);
    int fd = openat(folder_fd, id, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* -ESTALE if a sweep came between its creation and the lock. */
static int lock_new(int fd)
{
    struct stat info;
    if (flock(fd, LOCK_EX) < 0 || fstat(fd, &info) < 0)
        return -errno;
    return info.st_nlink ? 0 : -ESTALE;
}

int claim_new_file(int folder_fd, struct claim *out, struct error *err)
{
    for (;;) {
        char random[ID_SIZE / 2];
        if (getentropy(random, sizeof(random)) < 0)
            return fail_errno(err, -errno, "get random bytes");
        hex_encode(out->id, random, sizeof(random));
        auto_close int fd = openat(folder_fd, draft_name(out->id).text,
                                   O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        int rc = fd < 0 ? -errno : lock_new(fd);
        if (rc == 0)
            out->fd = take_fd(&fd);
        if (rc != -ESTALE)
            return rc < 0 ? fail_errno(err, rc, "cannot create a file of Cordon's own") : 0;
    }
}

int claim_folder(int parent_fd, const char *name, struct error *err)
{
    int rc = 0;
    for (int attempt = 0; attempt < 100; attempt++) {
        auto_close int fd = folder_ensure(parent_fd, name);
        if ((rc = fd < 0 ? fd : lock_new(fd)) == 0)
            return take_fd(&fd);
        if (rc != -ESTALE && rc != -ENOENT)
            break;
    }
    return fail_errno(err, rc, "cannot create a folder of Cordon's own");
}

static void settle_draft(const struct places *places, int folder_fd, const char *id)
{
    struct error ignored;
    int is_needed = store_needs_file(places->store, id, &ignored);
    if (is_needed < 0)
        return;
    int rc = is_needed ? draft_keep(folder_fd, id) : 0;
    if (is_needed && rc == 0)
        label_write(places, id);
    /* A restored backup can bring back the draft of a file that has been kept since. */
    if (!is_needed || rc == -EEXIST)
        unlinkat(folder_fd, draft_name(id).text, 0);
}

void claim_drop(const struct places *places, int folder_fd, struct claim *claim)
{
    if (claim->fd >= 0)
        settle_draft(places, folder_fd, claim->id);
    close_fd(&claim->fd);
}

int lock_until(int fd, int operation, uint64_t deadline_us)
{
    while (flock(fd, operation | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK || monotonic_us() >= deadline_us)
            return -errno;
        usleep(LOCK_RETRY_US);
    }
    return 0;
}

int lock_name(const struct places *places, int folder_fd, const char *name, struct error *err)
{
    /* One byte of one file, at the name's FNV-1a hash. Two names that share one only take turns. */
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *c = name; *c; c++)
        hash = (hash ^ (uint8_t)*c) * 0x100000001b3;
    struct flock byte = { .l_type = F_WRLCK, .l_start = (off_t)(hash >> 2), .l_len = 1 };
    auto_close int fd = openat(folder_fd, "locks", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct error holder;
    error_format(&holder, 0, "waiting for another command that is using %.63s", name);
    uint64_t deadline_us = host_deadline_us(NAME_PATIENCE);
    for (unsigned tries = 0; fd < 0 || fcntl(fd, F_OFD_SETLK, &byte) < 0; tries++) {
        if (fd < 0 || errno != EAGAIN)
            return fail_errno(err, -errno, "cannot take a lock");
        if (monotonic_us() > deadline_us)
            return fail(err, -ETIMEDOUT, "gave up %s", holder.message);
        if (tries == QUIET_WAIT_US / LOCK_RETRY_US && places->on_notice)
            places->on_notice(holder.message);
        usleep(LOCK_RETRY_US);
    }
    return take_fd(&fd);
}
