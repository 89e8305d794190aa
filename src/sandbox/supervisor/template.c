#include "sandbox/supervisor/template.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/text.h"
#include "base/time.h"
#include "blobs/locks.h"
#include "blobs/memory_images.h"
#include "sandbox/supervisor/supervisor.h"
#include "sandbox/vmm/host.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define MAX_TEMPLATES_BYTES (UINT64_C(4) << 30)

enum {
    FAILURE_KEPT_SECONDS = 3600
};

/* A note of a failure holds one of these, and then the reason. */
#define FAILED_ONCE "once: "
#define FAILED_TWICE "twice: "

/* The host's boot counts, because a template is not synced. */
int template_lock(const struct paths *paths, struct span facts, char key[DIGEST_SIZE],
                  struct error *err)
{
    char boot_id[64];
    io_read_setting(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot_id, sizeof(boot_id));
    auto_buf struct buf all = { 0 };
    buf_add_span(&all, buf_span(&supervisor.fingerprint));
    strings_add(&all, boot_id);
    buf_add_u64(&all, supervisor.config.window.size_bytes);
    buf_add_span(&all, facts);

    uint8_t sum[SHA256_DIGEST_LENGTH];
    if (all.failed || !SHA256((const uint8_t *)all.data, all.len, sum))
        return fail_memory(err);

    char name[DIGEST_SIZE];
    hex_encode(name, sum, sizeof(sum));
    int fd = lock_name(paths->cache_fd, name, host_deadline_us(LOCK_PATIENCE), NULL, err);
    if (fd < 0)
        return fd;

    /* The sweep removes nothing meanwhile. */
    flock(paths->templates_fd, LOCK_SH);
    memcpy(key, name, DIGEST_SIZE);
    return fd;
}

int template_find(const struct paths *paths, const char *key)
{
    auto_close int fd = openat(paths->templates_fd, key, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || faccessat(fd, MEMORY_STATE_FILE, F_OK, 0) < 0)
        return -ENOENT;

    futimens(fd, NULL);
    return take_fd(&fd);
}

static int boot_and_save(int folder_fd, struct error *err)
{
    struct vmm_config config = supervisor.config;
    for (int slot = 0; slot < DRIVE_COUNT; slot++)
        config.drives[slot] = (struct vmm_drive){ -1, -1, slot == DRIVE_IMAGE };

    auto_with(vmm_free) struct vmm vmm = NO_VMM;
    int rc = vmm_start(&vmm, &config, err);
    if (rc == 0)
        rc = vmm_await_banner(&vmm, err);
    if (rc == 0)
        rc = vmm.driver->set_halted(&vmm, true, err);
    if (rc < 0)
        return rc;

    struct save_plan plan = { folder_fd, "", -1, UINT64_MAX, .may_fill_disk = true };
    auto_with(saved_machine_close) struct saved_machine saved = NO_SAVED_MACHINE;
    rc = saved_machine_write(&vmm, &plan, &saved, err);
    if (rc < 0)
        return rc;

    return saved_machine_finish(&plan, &saved, span_of(""), err);
}

static uint64_t measure_template(const struct paths *paths, const char *name)
{
    auto_listing DIR *files = folder_list(paths->templates_fd, name);
    uint64_t bytes = 0;
    struct stat info;
    for (const char *file; (file = folder_next(files));)
        if (fstatat(dirfd(files), file, &info, AT_SYMLINK_NOFOLLOW) == 0)
            bytes += (uint64_t)info.st_blocks * 512;
    return bytes;
}

/* Returns what they all take, counting what they share in full. */
static uint64_t find_least_recent(const struct paths *paths, char oldest[NAME_MAX + 1])
{
    auto_listing DIR *listing = folder_list(paths->templates_fd, ".");
    uint64_t total_bytes = 0;
    time_t oldest_time = INT64_MAX;
    struct stat info;
    for (const char *name; (name = folder_next(listing));) {
        if (fstatat(paths->templates_fd, name, &info, 0) < 0 || !S_ISDIR(info.st_mode))
            continue;
        total_bytes += measure_template(paths, name);
        if (info.st_mtime >= oldest_time)
            continue;
        oldest_time = info.st_mtime;
        snprintf(oldest, NAME_MAX + 1, "%s", name);
    }
    return total_bytes;
}

/* Tenants choose their sizes and images, and no quota counts templates. */
int template_begin(const struct paths *paths, const char *key, struct error *err)
{
    char oldest[NAME_MAX + 1];
    while (find_least_recent(paths, oldest) > MAX_TEMPLATES_BYTES) {
        folder_remove(paths->templates_fd, oldest);
        if (faccessat(paths->templates_fd, oldest, F_OK, 0) == 0)
            return fail(err, -EIO, "the cache has too many templates, and one cannot be removed");
    }
    return memory_image_begin(paths->templates_fd, key, err);
}

/* Returns its folder. */
static int build(const struct paths *paths, const char *key, struct error *err)
{
    auto_close int folder_fd = template_begin(paths, key, err);
    if (folder_fd < 0)
        return folder_fd;

    int rc = boot_and_save(folder_fd, err);
    if (rc < 0)
        folder_remove(paths->templates_fd, key);
    return rc < 0 ? rc : take_fd(&folder_fd);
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
    folder_remove(paths->templates_fd, key);
    /* A refusal is no new failure, and must not prolong itself. */
    if (has_failed && span_starts(span_of(earlier.message), FAILED_TWICE))
        return;
    auto_close int fd = openat(paths->templates_fd, failure_name(key).text,
                               O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0)
        dprintf(fd, "%s%s", has_failed ? FAILED_TWICE : FAILED_ONCE, reason);
}

int template_open(const struct paths *paths, char key[DIGEST_SIZE], struct saved_machine *out,
                  struct error *err)
{
    /* If another start is slow, the key stays empty, since that is not the template's fault. */
    auto_close int lock_fd = template_lock(paths, span_of(""), key, err);
    if (lock_fd < 0)
        return lock_fd;

    struct error note;
    if (read_recent_failure(paths, key, &note) && span_starts(span_of(note.message), FAILED_TWICE))
        return fail(err, -ECANCELED, "none is tried for an hour after two have failed: %s",
                    note.message + strlen(FAILED_TWICE));

    auto_close int folder_fd = template_find(paths, key);
    if (folder_fd < 0)
        folder_fd = build(paths, key, err);
    if (folder_fd < 0)
        return folder_fd;

    return saved_machine_open(folder_fd, "", out, err);
}
