/* The layout is commands/TENANT/SANDBOX.SESSION, and commands/.new/DISK before that. */
#include "blobs/command_logs.h"

#include "base/buf.h"
#include "base/folder.h"
#include "base/time.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define COMMANDS_FOLDER "commands"
/* No tenant's name starts with a dot. */
#define NEW_FOLDER ".new"

enum {
    KEPT_SECONDS = 86400,
    MAX_TENANT_FILES = 1000,
    MAX_TENANT_BYTES = 256 * 1024 * 1024
};

struct log_path {
    char text[sizeof(COMMANDS_FOLDER) + 2 * (size_t)(NAME_MAX + 1)];
};

static struct log_path path_in(const char *folder, const char *file)
{
    struct log_path path;
    snprintf(path.text, sizeof(path.text), COMMANDS_FOLDER "/%s/%s", folder, file);
    return path;
}

static struct log_path path_of(struct command_log_name name)
{
    char file[NAME_MAX + 1];
    snprintf(file, sizeof(file), "%s.%s", name.sandbox, name.session);
    return path_in(name.tenant, file);
}

static int open_file(const struct paths *paths, const char *path, int flags)
{
    int fd = openat(paths->home_fd, path, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : fd;
}

int command_log_create(const struct paths *paths, const char *disk)
{
    mkdirat(paths->home_fd, COMMANDS_FOLDER, 0700);
    mkdirat(paths->home_fd, path_in(NEW_FOLDER, "").text, 0700);
    return open_file(paths, path_in(NEW_FOLDER, disk).text, O_WRONLY | O_CREAT | O_TRUNC);
}

int command_log_open_new(const struct paths *paths, const char *disk)
{
    return open_file(paths, path_in(NEW_FOLDER, disk).text, O_RDONLY);
}

void command_log_remove_new(const struct paths *paths, const char *disk)
{
    unlinkat(paths->home_fd, path_in(NEW_FOLDER, disk).text, 0);
}

int command_log_open(const struct paths *paths, struct command_log_name name)
{
    return open_file(paths, path_of(name).text, O_RDONLY);
}

struct log_file {
    char name[NAME_MAX + 1];
    uint64_t written_ms, bytes;
};

static int compare_newest_first(const void *left, const void *right)
{
    const struct log_file *a = left, *b = right;
    return (a->written_ms < b->written_ms) - (a->written_ms > b->written_ms);
}

static void list_newest_first(DIR *listing, struct buf *files)
{
    for (const char *name; (name = folder_next(listing));) {
        struct stat info;
        if (fstatat(dirfd(listing), name, &info, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        struct log_file file = { .bytes = (uint64_t)info.st_size };
        file.written_ms = (uint64_t)(info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / 1000000);
        snprintf(file.name, sizeof(file.name), "%s", name);
        buf_add(files, &file, sizeof(file));
    }
    if (files->len)
        qsort(files->data, buf_count(files, struct log_file), sizeof(struct log_file),
              compare_newest_first);
}

/* Removes what has expired, and what is beyond a tenant's limits. */
static void trim(const struct paths *paths, const char *folder)
{
    auto_listing DIR *listing = folder_list(paths->home_fd, path_in(folder, "").text);
    if (!listing)
        return;

    auto_buf struct buf files = { 0 };
    list_newest_first(listing, &files);
    bool has_limits = strcmp(folder, NEW_FOLDER) != 0;
    uint64_t count = 0, bytes = 0, now_ms = wall_ms();
    buf_each(&files, const struct log_file, file) {
        count++;
        bytes += file->bytes;
        bool is_beyond = has_limits && (count > MAX_TENANT_FILES || bytes > MAX_TENANT_BYTES);
        if (is_beyond || file->written_ms + KEPT_SECONDS * UINT64_C(1000) < now_ms)
            unlinkat(dirfd(listing), file->name, 0);
    }
}

void command_log_keep(const struct paths *paths, const char *disk, struct command_log_name name)
{
    struct log_path new_path = path_in(NEW_FOLDER, disk);
    if (faccessat(paths->home_fd, new_path.text, F_OK, 0) < 0)
        return;

    mkdirat(paths->home_fd, path_in(name.tenant, "").text, 0700);
    if (renameat(paths->home_fd, new_path.text, paths->home_fd, path_of(name).text) < 0)
        command_log_remove_new(paths, disk);
    trim(paths, name.tenant);
}

void command_logs_remove(const struct paths *paths, const char *tenant, const char *sandbox)
{
    struct log_path folder = path_in(tenant, "");
    auto_listing DIR *listing = folder_list(paths->home_fd, folder.text);
    for (const char *name; (name = folder_next(listing));) {
        struct span rest = span_of(name), owner;
        span_cut(&rest, '.', &owner);
        if (!sandbox || span_is(owner, sandbox))
            unlinkat(dirfd(listing), name, 0);
    }
    if (!sandbox)
        unlinkat(paths->home_fd, folder.text, AT_REMOVEDIR);
}

void command_logs_sweep(const struct paths *paths)
{
    auto_listing DIR *listing = folder_list(paths->home_fd, COMMANDS_FOLDER);
    for (const char *name; (name = folder_next(listing));)
        trim(paths, name);
}
