/* Writes a root file system as a tarball that can be a layer. */
#include "guest/image_settings.h"
#include "guest/task.h"
#include "guest/unpack.h"

#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define IMAGE_DEVICE "/dev/vda"
#define IMAGE_MOUNT "/run/cordon-image"

static int cannot_pack(struct archive *failed, struct archive_entry *entry, struct error *err)
{
    return fail(err, -EIO, "cannot pack %.150s: %.200s", archive_entry_pathname(entry) ?: "",
                archive_error_string(failed) ?: "");
}

static int pack_entry(struct archive *disk, struct archive_entry *entry, struct archive *tar,
                      struct error *err)
{
    static char bytes[TARBALL_READ_BYTES];
    if (archive_write_header(tar, entry) < ARCHIVE_WARN)
        return cannot_pack(tar, entry, err);
    if (archive_entry_size(entry) <= 0)
        return 0;

    la_ssize_t count;
    while ((count = archive_read_data(disk, bytes, sizeof(bytes))) > 0)
        if (archive_write_data(tar, bytes, (size_t)count) < 0)
            return cannot_pack(tar, entry, err);
    return count < 0 ? cannot_pack(disk, entry, err) : 0;
}

/* Undoes what image_finish() has done for sandboxes alone. False for an entry to leave out. */
static bool restore_path(struct archive_entry *entry)
{
    struct span path = span_of(archive_entry_pathname(entry));
    if (span_starts(path, "." IMAGE_RUN_FOLDER "/")) {
        char restored[PATH_MAX];
        snprintf(restored, sizeof(restored), "./run%s", path.data + strlen("." IMAGE_RUN_FOLDER));
        archive_entry_copy_pathname(entry, restored);
        return true;
    }
    return !span_is(path, "." IMAGE_RUN_FOLDER) && !span_is(path, "." IMAGE_PROFILE_FILE);
}

static int pack_entries(struct archive *disk, struct archive *tar,
                        struct archive_entry_linkresolver *links, struct error *err)
{
    struct archive_entry *entry, *unused;
    int status;
    while ((status = archive_read_next_header(disk, &entry)) == ARCHIVE_OK ||
           status == ARCHIVE_WARN) {
        archive_read_disk_descend(disk);
        if (archive_entry_filetype(entry) == AE_IFSOCK || !restore_path(entry))
            continue;

        archive_entry_linkify(links, &entry, &unused);
        int rc = pack_entry(disk, entry, tar, err);
        if (rc < 0)
            return rc;
    }
    if (status != ARCHIVE_EOF)
        return fail(err, -EIO, "cannot read the files: %s", archive_error_string(disk) ?: "");
    if (archive_write_close(tar) != ARCHIVE_OK)
        return fail(err, -EIO, "cannot finish packing: %s", archive_error_string(tar) ?: "");
    return 0;
}

/* The image alone has nothing that this machine's start has added. */
static int mount_image(struct error *err)
{
    mkdir(IMAGE_MOUNT, 0700);
    if (mount(IMAGE_DEVICE, IMAGE_MOUNT, "ext4", MS_RDONLY, NULL) < 0)
        return fail_errno(err, -errno, "cannot mount the image");
    return 0;
}

/* The process ends after this, so nothing is freed. */
int pack_root(const char *folder, struct error *err)
{
    int rc = folder ? 0 : mount_image(err);
    if (rc < 0)
        return rc;
    if (chdir(folder ?: IMAGE_MOUNT) < 0)
        return fail_errno(err, -errno, "cannot enter the files to pack");

    struct archive *disk = archive_read_disk_new(), *tar = archive_write_new();
    struct archive_entry_linkresolver *links = archive_entry_linkresolver_new();
    if (!disk || !tar || !links)
        return fail_memory(err);

    archive_read_disk_set_behavior(disk, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
                                             ARCHIVE_READDISK_NO_ACL | ARCHIVE_READDISK_NO_FFLAGS |
                                             ARCHIVE_READDISK_NO_SPARSE);
    archive_write_set_format_pax_restricted(tar);
    /* Names keep their bytes, and attributes get the header that every reader of layers knows. */
    archive_write_set_options(tar, "hdrcharset=BINARY,xattrheader=SCHILY");
    archive_write_set_bytes_per_block(tar, TARBALL_READ_BYTES);
    archive_write_set_bytes_in_last_block(tar, 1);
    archive_entry_linkresolver_set_strategy(links, archive_format(tar));
    if (archive_read_disk_open(disk, ".") != ARCHIVE_OK ||
        archive_write_open_fd(tar, STDOUT_FILENO) != ARCHIVE_OK)
        return fail(err, -EIO, "cannot start packing");
    return pack_entries(disk, tar, links, err);
}
