/*
 * A guest that was saved just after its boot, before it had a disk, and that clones start from.
 *
 * QEMU opens a clone's memory for writing even though it never writes there, so one that had been
 * taken over could plant code in every later sandbox. It therefore never gets the cache's file,
 * only a sealed copy in memory. Clones share pages only if they share that copy, so a supervisor
 * borrows it from any other that has it, and it goes when the last of them does.
 *
 * The file is the guest's memory, and then the state of its devices.
 */
#include "base/folder.h"
#include "base/io.h"
#include "base/text.h"
#include "base/time.h"
#include "blobs/drafts.h"
#include "blobs/locks.h"
#include "blobs/sparse.h"
#include "sandbox/supervisor/boot.h"
#include "sandbox/vmm/host.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum {
    SEALS = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE,
    FAILURE_KEPT_SECONDS = 3600
};

/* A note of a failure holds one of these, and then the reason. */
#define FAILED_ONCE "once: "
#define FAILED_TWICE "twice: "

static void add_identity(struct buf *out, int fd, const char *path)
{
    struct stat info = { 0 };
    fstatat(fd, path, &info, AT_EMPTY_PATH);
    buf_printf(out, "%ju %ju %jd %jd.%ld\n", info.st_dev, info.st_ino, info.st_size,
               info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
}

/* The host's boot counts, because a guest remembers the CPU and the rate of its clock. */
static int make_key(const struct vmm_config *config, char key[DIGEST_SIZE], struct error *err)
{
    auto_free char *program = NULL;
    int rc = vmm_driver()->locate(&program, err);
    if (rc < 0)
        return rc;
    char boot_id[64];
    io_read_setting(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot_id, sizeof(boot_id));
    auto_buf struct buf facts = { 0 };
    buf_printf(&facts, "%d %" PRIu64 " %" PRIu64 " %s", config->has_kvm, config->vcpus,
               config->memory_bytes, boot_id);
    add_identity(&facts, AT_FDCWD, program);
    add_identity(&facts, AT_FDCWD, "/proc/self/exe");
    add_identity(&facts, config->kernel_fd, "");
    add_identity(&facts, config->initrd_fd, "");
    uint8_t sum[SHA256_DIGEST_LENGTH];
    if (facts.failed || !SHA256((const uint8_t *)facts.data, facts.len, sum))
        return fail_memory(err);
    hex_encode(key, sum, sizeof(sum));
    return 0;
}

static int memory_file(const char *name, uint64_t size)
{
    auto_close int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return fd < 0 || ftruncate(fd, (off_t)size) < 0 ? -errno : take_fd(&fd);
}

static int boot_and_save(struct vmm_config config, int state_fd, struct error *err)
{
    auto_with(vmm_free) struct vmm vmm = NO_VMM;
    config.image_fd = config.disk_fd = -1;
    int rc = vmm_start(&vmm, &config, err);
    if (rc < 0)
        return rc;

    rc = vmm_await_banner(&vmm, err);
    if (rc < 0)
        return rc;
    return vmm.driver->save(&vmm, state_fd, err);
}

static int write_file(int fd, int memory_fd, int state_fd)
{
    uint64_t memory_bytes = sparse_size(memory_fd), state_bytes = sparse_size(state_fd);
    if (ftruncate(fd, (off_t)(memory_bytes + state_bytes)) < 0)
        return -errno;
    int rc = sparse_copy_range(memory_fd, 0, memory_bytes, fd, 0);
    if (rc < 0)
        return rc;
    return sparse_copy_range(state_fd, 0, state_bytes, fd, memory_bytes);
}

/* Returns the file's descriptor. */
static int build(const struct paths *paths, struct vmm_config config, const char *key,
                 struct error *err)
{
    auto_close int memory_fd = config.memory_fd = memory_file("memory", config.memory_bytes);
    auto_close int state_fd = memory_file("state", 0);
    if (memory_fd < 0 || state_fd < 0)
        return fail_errno(err, MIN(memory_fd, state_fd), "cannot create a template");
    int rc = boot_and_save(config, state_fd, err);
    if (rc < 0)
        return rc;

    struct locked_file file;
    flock(paths->templates_fd, LOCK_SH);
    rc = draft_create(paths->templates_fd, &file, err);
    if (rc < 0)
        return rc;
    /* No sync: after a power cut the key is another. */
    rc = write_file(file.fd, memory_fd, state_fd);
    if (rc == 0 &&
        renameat(paths->templates_fd, draft_name(file.id).text, paths->templates_fd, key) < 0)
        rc = -errno;
    if (rc < 0) {
        draft_discard(paths->templates_fd, &file);
        return fail_errno(err, rc, "cannot save a template in the cache");
    }
    return file.fd;
}

static int sealed_copy(int file_fd, uint64_t offset, uint64_t len, const char *name)
{
    auto_close int fd = memory_file(name, len);
    int rc = fd < 0 ? fd : sparse_copy_stored(file_fd, offset, len, fd);
    if (rc < 0)
        return rc;
    if (fcntl(fd, F_ADD_SEALS, SEALS) < 0)
        return -errno;
    return take_fd(&fd);
}

struct fd_path {
    char text[64];
};

static struct fd_path path_of(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof(path.text), "/proc/%d/fd/%d", getpid(), fd);
    return path;
}

/* A link can be stale, and lead to anything. So look before opening, and check what was opened. */
static int borrow(const struct paths *paths, const char *name)
{
    char wanted[200];
    snprintf(wanted, sizeof(wanted), "/memfd:%s (deleted)", name);
    auto_listing DIR *machines = folder_list(paths->run_fd, ".");
    for (const char *id; (id = folder_next(machines));) {
        char link[300], found[sizeof(wanted)] = "";
        snprintf(link, sizeof(link), "%s/" MACHINE_TEMPLATE_LINK, id);
        auto_close int handle = openat(paths->run_fd, link, O_PATH | O_CLOEXEC);
        struct fd_path path = path_of(handle);
        struct stat info;
        if (fstat(handle, &info) < 0 || info.st_uid != geteuid() ||
            readlink(path.text, found, sizeof(found) - 1) < 0 || strcmp(found, wanted) != 0)
            continue;
        auto_close int fd = open(path.text, O_RDONLY | O_CLOEXEC);
        int seals = fcntl(fd, F_GET_SEALS);
        if (seals >= 0 && (seals & SEALS) == SEALS)
            return take_fd(&fd);
    }
    return -ENOENT;
}

static int load(const struct paths *paths, int file_fd, const char *key, struct vmm_config *config)
{
    /* The name tells this template from an earlier one with the same key. */
    struct statx info;
    char name[160];
    if (statx(file_fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &info) < 0)
        return -errno;
    if (info.stx_size <= config->memory_bytes)
        return -EBADMSG;
    snprintf(name, sizeof(name), "%s-%llu-%lld.%u", key, info.stx_ino, info.stx_btime.tv_sec,
             info.stx_btime.tv_nsec);

    int fd = borrow(paths, name);
    if (fd < 0)
        fd = sealed_copy(file_fd, 0, config->memory_bytes, name);
    if (fd < 0)
        return fd;
    config->memory_fd = fd;
    unlinkat(SUPERVISOR_FOLDER, MACHINE_TEMPLATE_LINK, 0);
    struct fd_path path = path_of(fd);
    if (symlinkat(path.text, SUPERVISOR_FOLDER, MACHINE_TEMPLATE_LINK) < 0)
        return -errno;
    config->state_fd =
        sealed_copy(file_fd, config->memory_bytes, info.stx_size - config->memory_bytes, "state");
    return MIN(config->state_fd, 0);
}

struct failure_name {
    char text[DIGEST_SIZE];
};

/* As long as a key, so that the sweep keeps it as it keeps a template. */
static struct failure_name failure_name(const char *key)
{
    struct failure_name name;
    snprintf(name.text, sizeof(name.text), "failed-%s", key + strlen("failed-"));
    return name;
}

static bool read_recent_failure(const struct paths *paths, const char *key, struct error *note)
{
    struct failure_name name = failure_name(key);
    struct stat info;
    if (fstatat(paths->templates_fd, name.text, &info, 0) < 0 ||
        (uint64_t)info.st_mtime + FAILURE_KEPT_SECONDS < wall_ms() / 1000)
        return false;
    return io_read_setting(paths->templates_fd, name.text, note->message, sizeof(note->message)) ==
           0;
}

void template_reject(const struct paths *paths, const char *key, const char *reason)
{
    struct error earlier;
    bool has_failed = read_recent_failure(paths, key, &earlier);
    unlinkat(paths->templates_fd, key, 0);
    /* A refusal is no new failure, and must not prolong itself. */
    if (has_failed && span_starts(span_of(earlier.message), FAILED_TWICE))
        return;
    auto_close int fd = openat(paths->templates_fd, failure_name(key).text,
                               O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0)
        dprintf(fd, "%s%s", has_failed ? FAILED_TWICE : FAILED_ONCE, reason);
}

void template_release(struct vmm_config *config)
{
    unlinkat(SUPERVISOR_FOLDER, MACHINE_TEMPLATE_LINK, 0);
    close_fd(&config->memory_fd);
    close_fd(&config->state_fd);
}

int template_use(const struct paths *paths, struct vmm_config *config, char key[DIGEST_SIZE],
                 struct error *err)
{
    int rc = make_key(config, key, err);
    if (rc < 0)
        return rc;

    /* Held until the link is there, so that sandboxes that start together share one copy. */
    auto_close int lock_fd =
        lock_name(paths->cache_fd, key, host_deadline_us(LOCK_PATIENCE), NULL, err);
    if (lock_fd < 0) {
        /* Another start is slow, which is not the template's fault. */
        key[0] = '\0';
        return lock_fd;
    }
    struct error note;
    if (read_recent_failure(paths, key, &note) && span_starts(span_of(note.message), FAILED_TWICE))
        return fail(err, -ECANCELED, "none is tried for an hour after two have failed: %s",
                    note.message + strlen(FAILED_TWICE));
    auto_close int fd = openat(paths->templates_fd, key, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        fd = build(paths, *config, key, err);
    if (fd < 0)
        return fd;
    futimens(fd, NULL);
    config->kernel_fd = config->initrd_fd = -1;
    rc = load(paths, fd, key, config);
    return rc < 0 ? fail_errno(err, rc, "cannot load a template") : 0;
}
