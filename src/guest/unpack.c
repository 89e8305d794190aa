/* A tarball is a stranger's bytes, so it is parsed here, where it can harm only its own image. */
#include "guest/machine.h"
#include "guest/task.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <sys/mount.h>

enum {
    READ_BYTES = 256 * 1024,
    RESTORE =
        ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR,
    REPLACE = ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_SAFE_WRITES
};

enum purpose {
    MAKE_ROOT,
    WRITE_FILES,
    WRITE_FILES_KEEPING_MODES
};

/*
 * Returns the side that failed, or NULL. A warning is about an attribute, such as an owner, but
 * archive_read_extract() would report an entry that it could not create as one too.
 */
static struct archive *unpack_entry(struct archive *tar, struct archive_entry *entry,
                                    struct archive *disk)
{
    if (archive_write_header(disk, entry) < ARCHIVE_WARN)
        return disk;
    const void *bytes;
    size_t len;
    la_int64_t offset;
    int rc;
    while ((rc = archive_read_data_block(tar, &bytes, &len, &offset)) == ARCHIVE_OK)
        if (archive_entry_size(entry) > 0 &&
            archive_write_data_block(disk, bytes, len, offset) != ARCHIVE_OK)
            return disk;
    if (rc != ARCHIVE_EOF)
        return tar;
    return archive_write_finish_entry(disk) < ARCHIVE_WARN ? disk : NULL;
}

/* As a program's write would: it follows a link, and deletes nothing that is in its way. */
static int aim_as_write(struct archive_entry *entry, bool keeps_mode, struct error *err)
{
    const char *path = archive_entry_pathname(entry) ?: "";
    struct stat info;
    bool exists = stat(path, &info) == 0;
    int rc = !exists ? (errno == ENOENT ? 0 : -errno)
             : S_ISDIR(info.st_mode) == (archive_entry_filetype(entry) == AE_IFDIR) ? 0
             : S_ISDIR(info.st_mode)                                                ? -EISDIR
                                                                                    : -ENOTDIR;
    if (rc < 0)
        return fail_errno(err, rc, "cannot write %.300s", path);
    if (!exists || archive_entry_filetype(entry) != AE_IFREG)
        return 0;
    archive_entry_copy_pathname(entry, realpath(path, (char[PATH_MAX]){ 0 }) ?: "");
    if (keeps_mode && archive_entry_perm(entry) == DEFAULT_FILE_MODE)
        archive_entry_set_perm(entry, info.st_mode & ACCESSPERMS);
    return 0;
}

static int unpack_entries(struct archive *tar, struct archive *disk, enum purpose purpose,
                          struct error *err)
{
    struct archive_entry *entry;
    int rc;
    /* Here a warning is about a name that is not ASCII, whose bytes stay as they are. */
    while ((rc = archive_read_next_header(tar, &entry)) == ARCHIVE_OK || rc == ARCHIVE_WARN) {
        bool keeps_mode = purpose == WRITE_FILES_KEEPING_MODES;
        if (purpose != MAKE_ROOT && (rc = aim_as_write(entry, keeps_mode, err)) < 0)
            return rc;
        struct archive *failed = unpack_entry(tar, entry, disk);
        if (failed)
            return fail(err, -EIO, "cannot unpack %.150s: %.200s",
                        archive_entry_pathname(entry) ?: "",
                        archive_error_string(failed) ?: "it is cut short");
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
        return fail(err, -ENOMEM, "out of memory");
    archive_read_support_format_tar(tar);
    archive_read_support_filter_gzip(tar);
    archive_write_disk_set_options(disk, purpose == MAKE_ROOT ? RESTORE : REPLACE);
    if (archive_read_open_fd(tar, STDIN_FILENO, READ_BYTES) != ARCHIVE_OK)
        return fail(err, -EINVAL, "that is not a tarball, plain or with gzip");
    return unpack_entries(tar, disk, purpose, err);
}

/* An upload that is cut short leaves the file that it was to replace as it was. */
int unpack_files(bool keeps_modes, struct error *err)
{
    int count = unpack(keeps_modes ? WRITE_FILES_KEEPING_MODES : WRITE_FILES, err);
    return MIN(count, 0);
}

int unpack_root(struct error *err)
{
    if (chdir("/") < 0 || unshare(CLONE_NEWNS) < 0)
        return fail_errno(err, -errno, "hide the kernel's file systems");
    for (size_t i = 0; i < ARRAY_LEN(kernel_mounts); i++)
        umount2(kernel_mounts[i], MNT_DETACH);

    int count = unpack(MAKE_ROOT, err);
    if (count <= 0)
        return count ?: fail(err, -ENODATA, "the tarball is empty");
    if (access("/etc", F_OK) < 0 && access("/bin", F_OK) < 0 && access("/usr", F_OK) < 0)
        return fail(err, -EINVAL,
                    "the tarball has no bin, etc or usr at its top, so it is not a root file "
                    "system (from Docker, use `docker export` and not `docker save`)");
    return 0;
}
