/* A tarball is a stranger's bytes, so it is parsed here, where it can harm only its own image. */
#include "guest/unpack.h"

#include "guest/machine.h"
#include "guest/task.h"
#include "protocol/files.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

enum {
    MAX_NAMED_BYTES = 7000,
    REPLACE = ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_SAFE_WRITES
};

enum purpose {
    MAKE_ROOT,
    WRITE_FILES,
    WRITE_FILES_KEEPING_MODES
};

/*
 * Returns the side that failed, or NULL. A warning is about an attribute, such as an owner, but
 * archive_read_extract() would report an entry that it could not create as one too. `end` follows
 * how far into the entry it has written.
 */
static struct archive *unpack_entry(struct archive *tar, struct archive_entry *entry,
                                    struct archive *disk, la_int64_t *end)
{
    if (archive_write_header(disk, entry) < ARCHIVE_WARN)
        return disk;
    const void *bytes;
    size_t len;
    la_int64_t offset;
    int rc;
    while ((rc = archive_read_data_block(tar, &bytes, &len, &offset)) == ARCHIVE_OK) {
        if (archive_entry_size(entry) > 0 &&
            archive_write_data_block(disk, bytes, len, offset) != ARCHIVE_OK)
            return disk;
        *end = offset + (la_int64_t)len;
    }
    if (rc != ARCHIVE_EOF)
        return tar;
    return archive_write_finish_entry(disk) < ARCHIVE_WARN ? disk : NULL;
}

static int cannot_unpack(struct archive *failed, const char *path, struct error *err)
{
    return fail(err, -EIO, "cannot unpack %.150s: %.200s", path,
                archive_error_string(failed) ?: "it is cut short");
}

static int cannot_write(int cause, const char *path, struct error *err)
{
    return fail(err, -EIO, "cannot write %.300s: %s", path, strerror(cause));
}

int unpack_in_place(struct archive *tar, struct archive_entry *entry, struct archive *disk,
                    struct error *err)
{
    la_int64_t end = 0;
    struct archive *failed = unpack_entry(tar, entry, disk, &end);
    if (failed == tar && end > 0 && end == archive_entry_size(entry))
        return UNPACK_LACKS_PADDING;

    const char *path = archive_entry_pathname(entry) ?: "";
    /* The library's own words for this are "Write failed". */
    if (failed == disk && archive_errno(disk) == ENOSPC)
        return cannot_write(ENOSPC, path, err);
    return failed ? cannot_unpack(failed, path, err) : 0;
}

/* A file gets its name only once it is whole. The library would leave a failed one behind. */
static int unpack_whole(struct archive *tar, struct archive_entry *entry, struct archive *disk,
                        struct error *err)
{
    auto_free char *path = strdup(archive_entry_pathname(entry) ?: "");
    if (!path)
        return fail_memory(err);
    const char *slash = strrchr(path, '/');
    auto_buf struct buf spare = { 0 };
    buf_add(&spare, path, slash ? (size_t)(slash + 1 - path) : 0);
    buf_printf(&spare, UNFINISHED_FILE_PREFIX "%08x%08x", arc4random(), arc4random());
    if (spare.failed)
        return fail_memory(err);

    archive_entry_copy_pathname(entry, spare.data);
    struct archive *failed = unpack_entry(tar, entry, disk, &(la_int64_t){ 0 });
    int rc = 0;
    if (failed == disk && archive_errno(disk) > 0)
        rc = cannot_write(archive_errno(disk), path, err);
    else if (failed)
        rc = cannot_unpack(failed, path, err);
    else if (rename(spare.data, path) < 0)
        rc = cannot_write(errno, path, err);
    if (rc < 0)
        unlink(spare.data);
    return rc;
}

/* As a program's write would: it follows a link, and deletes nothing that is in its way. */
static int aim_as_write(struct archive_entry *entry, bool keeps_mode, struct error *err)
{
    const char *path = archive_entry_pathname(entry) ?: "";
    struct stat info;
    if (stat(path, &info) < 0)
        return errno == ENOENT ? 0 : fail_errno(err, -errno, "cannot write %.300s", path);
    bool is_folder = S_ISDIR(info.st_mode);
    if (is_folder != (archive_entry_filetype(entry) == AE_IFDIR))
        return fail_errno(err, is_folder ? -EISDIR : -ENOTDIR, "cannot write %.300s", path);
    if (archive_entry_filetype(entry) != AE_IFREG)
        return 0;
    if (!S_ISREG(info.st_mode))
        return fail(err, -EINVAL, "%.300s is not a regular file", path);

    auto_free char *real_path = realpath(path, NULL);
    if (!real_path)
        return fail_errno(err, -errno, "cannot write %.300s", path);
    archive_entry_copy_pathname(entry, real_path);
    if (keeps_mode && archive_entry_perm(entry) == DEFAULT_FILE_MODE)
        archive_entry_set_perm(entry, info.st_mode & ACCESSPERMS);
    return 0;
}

static int place_entry(struct archive *tar, struct archive_entry *entry, struct archive *disk,
                       enum purpose purpose, struct error *err)
{
    if (purpose == MAKE_ROOT)
        return unpack_in_place(tar, entry, disk, err);
    int rc = aim_as_write(entry, purpose == WRITE_FILES_KEEPING_MODES, err);
    if (rc < 0)
        return rc;
    if (archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry))
        return unpack_whole(tar, entry, disk, err);
    return unpack_in_place(tar, entry, disk, err);
}

/* For the host's audit log. It prints only so much that it need never wait for the host to read. */
static void name_entry(struct archive_entry *entry)
{
    static size_t named_bytes;
    const char *path = archive_entry_pathname(entry) ?: "";
    if (named_bytes > MAX_NAMED_BYTES)
        return;

    auto_free char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    bool needs_slash = folder && strcmp(folder, "/") != 0;
    int count = dprintf(STDOUT_FILENO, "%.500s%s%.500s%c", folder ?: "", needs_slash ? "/" : "",
                        path, '\0');
    named_bytes += (size_t)MAX(count, 0);
    if (named_bytes > MAX_NAMED_BYTES)
        dprintf(STDOUT_FILENO, "…%c", '\0');
}

static int unpack_entries(struct archive *tar, struct archive *disk, enum purpose purpose,
                          struct error *err)
{
    struct archive_entry *entry;
    int rc;
    /* Here a warning is about a name that is not ASCII, whose bytes stay as they are. */
    while ((rc = archive_read_next_header(tar, &entry)) == ARCHIVE_OK || rc == ARCHIVE_WARN) {
        if (purpose != MAKE_ROOT)
            name_entry(entry);
        rc = place_entry(tar, entry, disk, purpose, err);
        if (rc == UNPACK_LACKS_PADDING)
            return fail(err, -EIO, "the tarball is cut short: it lacks its end marker");
        if (rc < 0)
            return rc;
    }
    if (rc != ARCHIVE_EOF)
        return fail(err, -EIO, "the tarball is damaged: %s", archive_error_string(tar) ?: "");
    if (archive_filter_bytes(tar, 0) == archive_read_header_position(tar))
        return fail(err, -EIO, "the tarball is cut short: it lacks its end marker");
    if (archive_write_close(disk) < ARCHIVE_WARN)
        return fail(err, -EIO, "cannot finish unpacking: %s", archive_error_string(disk) ?: "");
    return archive_file_count(tar);
}

/* Returns how many entries there were. The process ends after this, so nothing is freed. */
static int unpack(enum purpose purpose, struct error *err)
{
    struct archive *tar = archive_read_new(), *disk = archive_write_disk_new();
    if (!tar || !disk)
        return fail_memory(err);
    archive_read_support_format_tar(tar);
    archive_read_support_filter_gzip(tar);
    archive_write_disk_set_options(disk, purpose == MAKE_ROOT ? UNPACK_RESTORES : REPLACE);
    if (archive_read_open_fd(tar, STDIN_FILENO, TARBALL_READ_BYTES) != ARCHIVE_OK)
        return fail(err, -EINVAL, "that is not a tarball, plain or with gzip");
    return unpack_entries(tar, disk, purpose, err);
}

/* An upload that is cut short leaves the file that it was to replace as it was. */
int unpack_files(bool keeps_modes, struct error *err)
{
    int count = unpack(keeps_modes ? WRITE_FILES_KEEPING_MODES : WRITE_FILES, err);
    return MIN(count, 0);
}

int unpack_hide_kernel_mounts(struct error *err)
{
    if (chdir("/") < 0 || unshare(CLONE_NEWNS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail_errno(err, -errno, "hide the kernel's file systems");
    for (size_t i = 0; i < ARRAY_LEN(kernel_mounts); i++)
        umount2(kernel_mounts[i], MNT_DETACH);
    return 0;
}

int unpack_root(struct error *err)
{
    int rc = unpack_hide_kernel_mounts(err);
    if (rc < 0)
        return rc;

    int count = unpack(MAKE_ROOT, err);
    if (count < 0)
        return count;
    if (count == 0)
        return fail(err, -ENODATA, "the tarball is empty");
    if (access("/etc", F_OK) < 0 && access("/bin", F_OK) < 0 && access("/usr", F_OK) < 0)
        return fail(err, -EINVAL,
                    "the tarball has no bin, etc or usr at its top, so it is not a root file "
                    "system (use `docker export`, or give the file of `docker save` to `cordon "
                    "image pull`)");
    return 0;
}
