/* The checks of the files in a state folder. */
#include "base/folder.h"
#include "base/home.h"
#include "blobs/layers.h"
#include "blobs/sparse.h"
#include "service/backup/check.h"
#include "service/backup/format.h"
#include "service/backup/row_files.h"
#include "store/deletions.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

static int examine_image(int fd, const struct named_file *file, struct error *why)
{
    char digest[DIGEST_SIZE];
    int rc = sparse_digest(fd, digest);
    if (rc < 0)
        return fail_errno(why, rc, "cannot be read");
    return strcmp(digest, file->name) == 0 ? 0
                                           : fail(why, ERR_DAMAGED, "does not have that digest");
}

/* Its guest can write anything to it, so nothing in it is a fault of the state folder's. */
static int examine_disk(struct disk_files disk, const struct named_file *file, struct error *why)
{
    uint64_t size = disk_size(disk);
    if (size != file->size_bytes)
        return fail(why, ERR_DAMAGED, "has %" PRIu64 " bytes, and its row says %" PRIu64, size,
                    file->size_bytes);
    return 0;
}

static int examine(const struct checker *checker, const struct named_file *file, struct error *why)
{
    auto_close int base_fd = row_file_open_base(checker->home_fd, file);
    auto_close int fd = row_file_open(checker->home_fd, file);
    if (fd == -ENOENT)
        return fail(why, fd, "is missing");
    if (fd < 0)
        return fail_errno(why, fd, "does not open");

    struct stat info;
    if (fstat(fd, &info) < 0 || !S_ISREG(info.st_mode))
        return fail(why, ERR_DAMAGED, "is not a regular file");
    if (strcmp(file->folder, PINS_FOLDER) != 0)
        return examine_disk((struct disk_files){ fd, base_fd }, file, why);
    return checker->has_verified_images ? 0 : examine_image(fd, file, why);
}

static int check_file(const struct checker *checker, const struct named_file *file,
                      struct buf *faults, struct error *err)
{
    struct error why;
    int rc = examine(checker, file, &why);
    if (rc == -ENOENT) {
        /* It may have been deleted since it was listed, and an image may even have come back. */
        int is_needed = store_needs_file(checker->store, file->name, err);
        if (is_needed <= 0)
            return is_needed;
        rc = examine(checker, file, &why);
    }
    if (rc < 0)
        fault_add(faults, "%s/%s%s%s %s", file->folder, file->name,
                  file->sandbox[0] ? " of sandbox " : "", file->sandbox, why.message);
    return 0;
}

int check_files(const struct checker *checker, struct buf *faults, struct error *err)
{
    auto_buf struct buf files = { 0 };
    int rc = contents_list_files(checker->store, false, &files, err);
    if (rc < 0)
        return rc;

    buf_each(&files, const struct named_file, file) {
        rc = check_file(checker, file, faults, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int find_orphans(const struct checker *checker, const char *folder, struct buf *faults,
                        struct error *err)
{
    auto_listing DIR *listing = folder_list(checker->home_fd, folder);
    if (!listing)
        return errno == ENOENT ? 0 : fail_errno(err, -errno, "cannot list %s", folder);

    for (const char *name; (name = folder_next(listing));) {
        char id[ID_SIZE];
        if (!id_parse(name, "", id))
            continue;
        int is_known = store_knows_file(checker->store, folder, id, err);
        if (is_known < 0)
            return is_known;
        /* After the store, which forgets a deletion once the file has gone. */
        if (!is_known && faccessat(dirfd(listing), id, F_OK, 0) == 0)
            fault_add(faults, "%s/%s has no row (see cordon sandbox orphans)", folder, id);
    }
    return errno ? fail_errno(err, -errno, "cannot list %s", folder) : 0;
}

int check_orphans(const struct checker *checker, struct buf *faults, struct error *err)
{
    int rc = find_orphans(checker, DISKS_FOLDER, faults, err);
    if (rc == 0)
        rc = find_orphans(checker, VOLUMES_FOLDER, faults, err);
    if (rc < 0)
        return rc;
    return find_orphans(checker, SNAPSHOTS_FOLDER, faults, err);
}

/* No other user may reach these. The folders' modes also guard the files in them. */
static const struct {
    const char *name;
    bool has_own_files; /* An image may be a link to one in another user's cache. */
} private_entries[] = {
    { HOME_STORE_FILE },
    { HOME_STORE_FILE "-wal" },
    { HOME_STORE_FILE "-shm" },
    { HOME_STORE_FILE "-lock" },
    { HOME_KEY_FILE },
    { "locks" },
    { HOME_SERVER_LOCK_FILE },
    { DISKS_FOLDER, true },
    { SNAPSHOTS_FOLDER, true },
    { VOLUMES_FOLDER, true },
    { BASES_FOLDER, true },
    { MEMORY_FOLDER, true },
    { LOGS_FOLDER, true },
    { LABELS_FOLDER, true },
    { PINS_FOLDER },
    { RUN_FOLDER },
};

static void check_owners(int home_fd, const char *folder, uid_t owner, struct buf *faults)
{
    auto_listing DIR *listing = folder_list(home_fd, folder);
    for (const char *name; listing && (name = folder_next(listing));) {
        struct stat info;
        if (fstatat(dirfd(listing), name, &info, 0) == 0 && info.st_uid != owner)
            fault_add(faults, "%s/%s belongs to user %u, and the state folder to user %u", folder,
                      name, info.st_uid, owner);
    }
}

int check_permissions(const struct checker *checker, struct buf *faults, struct error *err)
{
    struct stat home, info;
    if (fstat(checker->home_fd, &home) < 0)
        return fail_errno(err, -errno, "cannot examine the state folder");
    if (home.st_mode & 022)
        fault_add(faults, "other users can write to the state folder: its mode is %04o",
                  home.st_mode & 07777);

    for (size_t i = 0; i < ARRAY_LEN(private_entries); i++) {
        const char *name = private_entries[i].name;
        if (fstatat(checker->home_fd, name, &info, 0) < 0)
            continue;
        if (info.st_mode & 077)
            fault_add(faults, "%s is open to other users: its mode is %04o", name,
                      info.st_mode & 07777);
        if (info.st_uid != home.st_uid)
            fault_add(faults, "%s belongs to user %u, and the state folder to user %u", name,
                      info.st_uid, home.st_uid);
        if (private_entries[i].has_own_files)
            check_owners(checker->home_fd, name, home.st_uid, faults);
    }
    return 0;
}
