/* One file or folder at a time, for the server's routes. */
#include "protocol/files.h"
#include "base/folder.h"
#include "base/io.h"
#include "guest/task.h"
#include "tree/tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static int copy_to_end(int from_fd, int to_fd)
{
    static char bytes[MAX_OUTPUT_BYTES];
    for (;;) {
        ssize_t count = read(from_fd, bytes, sizeof(bytes));
        if (count <= 0)
            return count < 0 ? -errno : 0;

        int rc = io_write(to_fd, (struct span){ bytes, (size_t)count });
        if (rc < 0)
            return rc;
    }
}

/* A path that leads through a file names nothing. */
static int lookup_error(void)
{
    return errno == ENOTDIR ? -ENOENT : -errno;
}

int file_print(const char *path, struct error *err)
{
    struct stat info;
    auto_close int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0)
        return fail_errno(err, lookup_error(), "cannot read %.300s", path);
    if (!S_ISREG(info.st_mode))
        return fail(err, -EINVAL, "%.300s is not a regular file", path);

    int rc = copy_to_end(fd, STDOUT_FILENO);
    return rc < 0 ? fail_errno(err, rc, "cannot read %.300s", path) : 0;
}

/* It gets its name only once it is whole. */
static int replace_with_input(const char *path, mode_t mode)
{
    const char *slash = strrchr(path, '/');
    auto_buf struct buf spare = { 0 };
    buf_add(&spare, path, slash ? (size_t)(slash + 1 - path) : 0);
    buf_add_str(&spare, UNFINISHED_FILE_PREFIX "XXXXXX");
    if (spare.failed)
        return -ENOMEM;

    auto_close int fd = mkostemp(spare.data, O_CLOEXEC);
    if (fd < 0)
        return -errno;

    int rc = copy_to_end(STDIN_FILENO, fd);
    if (rc == 0 && (fchmod(fd, mode) < 0 || rename(spare.data, path) < 0))
        rc = -errno;
    if (rc < 0)
        unlink(spare.data);
    return rc;
}

/* As a program's write would, it follows a link. */
int file_write(const char *path, const char *mode, struct error *err)
{
    struct stat info = { .st_mode = S_IFREG | DEFAULT_FILE_MODE };
    auto_free char *real_path = realpath(path, NULL);
    int rc = real_path || errno == ENOENT ? 0 : -errno;
    if (real_path && stat(real_path, &info) < 0)
        rc = -errno;
    if (S_ISDIR(info.st_mode))
        rc = -EISDIR;
    else if (!S_ISREG(info.st_mode))
        return fail(err, -EINVAL, "%.300s is not a regular file", path);

    mode_t permissions = (mode ? (mode_t)strtoul(mode, NULL, 8) : info.st_mode) & ACCESSPERMS;
    if (rc == 0 && !real_path)
        rc = folder_create_parents(path, 0755);
    if (rc == 0)
        rc = replace_with_input(real_path ?: path, permissions);
    return rc < 0 ? fail(err, -EIO, "cannot write %.300s: %s", path, strerror(-rc)) : 0;
}

int record_print(const struct buf *record, struct error *err)
{
    auto_buf struct buf field = { .failed = record->failed };
    buf_add_field(&field, buf_span(record));
    int rc = field.failed ? -ENOMEM : io_write(STDOUT_FILENO, buf_span(&field));
    return rc < 0 ? fail_errno(err, rc, "cannot answer") : 0;
}

static int print_entry(int folder_fd, const char *path, const char *name, struct error *err)
{
    struct stat info;
    if (fstatat(folder_fd, path, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno(err, lookup_error(), "cannot find %.300s", path);

    char target[PATH_MAX];
    ssize_t len = S_ISLNK(info.st_mode) ? readlinkat(folder_fd, path, target, sizeof(target)) : 0;
    uint64_t seconds = info.st_mtim.tv_sec < 0 ? 0 : (uint64_t)info.st_mtim.tv_sec;
    struct file_entry entry = {
        .mode = info.st_mode,
        .uid = info.st_uid,
        .gid = info.st_gid,
        .size_bytes = (uint64_t)info.st_size,
        .modified_ms = seconds * 1000 + (uint64_t)info.st_mtim.tv_nsec / 1000000,
        .name = span_of(name),
        .target = { target, len < 0 ? 0 : (size_t)len },
    };
    auto_buf struct buf record = { 0 };
    file_entry_encode(&record, &entry);
    return record_print(&record, err);
}

int file_describe(const char *path, struct error *err)
{
    auto_free char *name = tree_source_name(path);
    return name ? print_entry(AT_FDCWD, path, name, err) : fail_memory(err);
}

static int is_own_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* The process ends after this, so the entries are not freed. */
int folder_describe(const char *path, struct error *err)
{
    static struct dirent **entries;
    auto_close int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int count = fd < 0 ? -1 : scandirat(fd, ".", &entries, is_own_entry, alphasort);
    if (count < 0)
        return fail_errno(err, -errno, "cannot list %.300s", path);

    for (int i = 0; i < count; i++) {
        int rc = print_entry(fd, entries[i]->d_name, entries[i]->d_name, err);
        /* It may have been removed meanwhile. */
        if (rc < 0 && rc != -ENOENT)
            return rc;
    }
    return 0;
}

int file_remove(const char *path, bool is_recursive, struct error *err)
{
    /* With a slash or a dot after it, a link would be followed, and its target emptied. */
    auto_free char *bare_path = strdup(path);
    auto_free char *name = tree_source_name(path);
    if (!bare_path || !name)
        return fail_memory(err);
    if (strcmp(name, ".") == 0)
        return fail(err, -EINVAL, "cannot remove %.300s: give its own name", path);
    for (char *last = strchr(bare_path, '\0') - 1; *last == '/'; last--)
        *last = '\0';

    int rc = remove(bare_path) < 0 ? lookup_error() : 0;
    if (rc == -ENOTEMPTY && is_recursive)
        rc = folder_remove(AT_FDCWD, bare_path);
    return rc < 0 ? fail_errno(err, rc, "cannot remove %.300s", path) : 0;
}

int file_rename(const char *from, const char *to, struct error *err)
{
    if (rename(from, to) < 0)
        return fail_errno(err, -errno, "cannot rename %.150s to %.150s", from, to);
    return 0;
}

int folder_make(const char *path, bool makes_parents, struct error *err)
{
    struct stat info;
    int rc = makes_parents ? folder_create_parents(path, 0755) : 0;
    if (rc == 0 && mkdir(path, 0755) < 0)
        rc = -errno;
    if (rc == 0 ||
        (rc == -EEXIST && makes_parents && stat(path, &info) == 0 && S_ISDIR(info.st_mode)))
        return 0;
    return fail_errno(err, rc, "cannot create %.300s", path);
}
