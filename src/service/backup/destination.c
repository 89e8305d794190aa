#include "service/backup/destination.h"

#include "base/folder.h"
#include "base/home.h"
#include "base/io.h"
#include "base/text.h"
#include "service/backup/format.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define MARKER "This is no store: `cordon restore` has not finished. Run it again.\n"
#define MARKER_DRAFT_FILE "restore.marker"

static const char *const filled_folders[] = { DISKS_FOLDER, SNAPSHOTS_FOLDER, VOLUMES_FOLDER,
                                              PINS_FOLDER, LOGS_FOLDER };

/* The last five are made by any command that starts meanwhile, before it finds the marker. */
static const char *const other_entries[] = { HOME_KEY_FILE,
                                             STAGED_STORE_FILE,
                                             STAGED_STORE_FILE "-journal",
                                             STAGED_STORE_FILE "-wal",
                                             STAGED_STORE_FILE "-shm",
                                             HOME_RESERVE_FILE,
                                             RUN_FOLDER,
                                             LABELS_FOLDER,
                                             BASES_FOLDER,
                                             MEMORY_FOLDER };

bool home_has_restore_marker(int home_fd)
{
    char text[sizeof(MARKER)];
    auto_close int fd =
        openat(home_fd, HOME_STORE_FILE, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    ssize_t count = fd < 0 ? -1 : read(fd, text, sizeof(text));
    return count > 0 && span_is((struct span){ text, (size_t)count }, MARKER);
}

static bool remove_entry(int folder_fd, const char *name)
{
    return unlinkat(folder_fd, name, 0) == 0 || errno == ENOENT ||
           unlinkat(folder_fd, name, AT_REMOVEDIR) == 0;
}

static int open_folder(int home_fd, const char *name)
{
    return openat(home_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static bool remove_folder(int home_fd, const char *folder)
{
    auto_close int fd = open_folder(home_fd, folder);
    auto_listing DIR *listing = fd < 0 ? NULL : folder_list(fd, ".");
    for (const char *name; listing && (name = folder_next(listing));)
        unlinkat(fd, name, 0);
    return remove_entry(home_fd, folder);
}

/* The marker goes last, and only if a power cut cannot bring anything else back. */
static void clear(int home_fd)
{
    bool is_clear = true;
    for (size_t i = 0; i < ARRAY_LEN(filled_folders); i++)
        is_clear &= remove_folder(home_fd, filled_folders[i]);
    for (size_t i = 0; i < ARRAY_LEN(other_entries); i++)
        is_clear &= remove_entry(home_fd, other_entries[i]);
    if (is_clear && fsync(home_fd) == 0)
        unlinkat(home_fd, HOME_STORE_FILE, 0);
}

static int require_empty(const struct restore_destination *destination, struct error *err)
{
    auto_close int lock_fd = openat(destination->fd, HOME_SERVER_LOCK_FILE, O_RDWR | O_CLOEXEC);
    if (lock_fd >= 0 && lockf(lock_fd, F_TEST, 0) < 0)
        return fail(err, ERR_BUSY, "a server is using %s", destination->path);

    auto_listing DIR *listing = folder_list(destination->fd, ".");
    for (const char *name; listing && (name = folder_next(listing));)
        if (!text_among(span_of(name), "lost+found " MARKER_DRAFT_FILE))
            return fail(err, ERR_EXISTS,
                        "%s is not empty: it has %.100s. Move the folder away, or set CORDON_HOME "
                        "to another",
                        destination->path, name);
    if (!listing || errno)
        return fail_errno(err, -errno, "cannot list %s", destination->path);
    return 0;
}

static int write_marker_draft(int home_fd)
{
    unlinkat(home_fd, MARKER_DRAFT_FILE, 0);
    auto_close int fd =
        openat(home_fd, MARKER_DRAFT_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int rc = fd < 0 ? -errno : io_write(fd, span_of(MARKER));
    return rc == 0 && fsync(fd) < 0 ? -errno : rc;
}

/* By a link, since SQLite would take an empty file for a new store, and a rename would replace. */
static int place_marker(struct restore_destination *destination, struct error *err)
{
    int home_fd = destination->fd;
    int rc = write_marker_draft(home_fd);
    if (rc == 0 && linkat(home_fd, MARKER_DRAFT_FILE, home_fd, HOME_STORE_FILE, 0) < 0)
        rc = -errno;
    unlinkat(home_fd, MARKER_DRAFT_FILE, 0);
    destination->is_marked = rc == 0;
    if (rc == 0 && fsync(home_fd) < 0)
        rc = -errno;
    return rc < 0 ? fail_errno(err, rc, "cannot create %s/" HOME_STORE_FILE, destination->path) : 0;
}

static int open_own(struct restore_destination *destination, struct error *err)
{
    auto_free char *path = NULL;
    int rc = home_find(&path, err);
    if (rc < 0)
        return rc;

    struct stat info;
    destination->path = realpath(path, NULL);
    if (destination->path)
        destination->fd = open(destination->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (destination->fd < 0 || fstat(destination->fd, &info) < 0)
        return fail_errno(err, -errno, "cannot open %s", path);
    if (info.st_uid != geteuid())
        return fail(err, ERR_FORBIDDEN,
                    "%s belongs to user %u, who could not open your files: restore as that user",
                    path, info.st_uid);
    if (flock(destination->fd, LOCK_EX | LOCK_NB) < 0)
        return fail(err, ERR_BUSY, "another restore is using %s", path);
    return 0;
}

int destination_claim(struct restore_destination *destination, struct error *err)
{
    int rc = open_own(destination, err);
    if (rc < 0)
        return rc;

    if (home_has_restore_marker(destination->fd))
        clear(destination->fd);
    rc = require_empty(destination, err);
    if (rc == 0)
        rc = place_marker(destination, err);
    if (rc < 0)
        return rc;

    for (size_t i = 0; i < ARRAY_LEN(filled_folders); i++) {
        auto_close int fd = folder_ensure(destination->fd, filled_folders[i]);
        if (fd < 0)
            return fail_errno(err, fd, "cannot create %s/%s", destination->path, filled_folders[i]);
    }
    return 0;
}

int destination_create_file(const struct restore_destination *destination, const char *name,
                            struct error *err)
{
    const char *file = strcmp(name, HOME_STORE_FILE) == 0 ? STAGED_STORE_FILE : name;
    mode_t mode = span_starts(span_of(name), PINS_FOLDER "/") ? 0444 : 0600;
    int fd = openat(destination->fd, file, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 && errno == EEXIST)
        return fail(err, ERR_DAMAGED, "the backup has %s twice", name);
    return fd < 0 ? fail_errno(err, -errno, "cannot create %s", name) : fd;
}

static int sync_folders(int home_fd)
{
    for (size_t i = 0; i < ARRAY_LEN(filled_folders); i++) {
        auto_close int fd = open_folder(home_fd, filled_folders[i]);
        if (fd < 0 || fsync(fd) < 0)
            return -errno;
    }
    return fsync(home_fd) < 0 ? -errno : 0;
}

int destination_commit(struct restore_destination *destination, struct error *err)
{
    /* SQLite keeps its log if it could not move that into the file, and a rename would lose it. */
    int home_fd = destination->fd;
    bool has_log = faccessat(home_fd, STAGED_STORE_FILE "-wal", F_OK, 0) == 0;
    int rc = has_log ? -EIO : sync_folders(home_fd);
    if (rc == 0 && renameat(home_fd, STAGED_STORE_FILE, home_fd, HOME_STORE_FILE) < 0)
        rc = -errno;
    destination->is_marked = rc < 0;
    if (rc == 0 && fsync(home_fd) < 0)
        rc = -errno;
    return rc < 0 ? fail_errno(err, rc, "cannot write %s/" HOME_STORE_FILE, destination->path) : 0;
}

void destination_close(struct restore_destination *destination)
{
    if (destination->is_marked)
        clear(destination->fd);
    close_fd(&destination->fd);
    free(take_pointer(&destination->path));
}
