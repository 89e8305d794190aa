#include "blobs/memory_images.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/helpers.h"
#include "base/io.h"
#include "base/time.h"
#include "blobs/drafts.h"
#include "blobs/fingerprints.h"
#include "blobs/locks.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

enum {
    LISTENER_END_US = 2000000,
    MAX_DESCRIPTION_BYTES = 64 * 1024
};

/* The state is last, since it completes a copy. */
static const char *const shared_files[] = { MEMORY_OWN_FILE, MEMORY_BASE_FILE, MEMORY_STATE_FILE };

static int open_image(const struct paths *paths, const char *id)
{
    int fd = openat(paths->memory_fd, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

bool memory_image_exists(const struct paths *paths, const char *id)
{
    auto_close int fd = open_image(paths, id);
    return fd >= 0 && faccessat(fd, MEMORY_STATE_FILE, F_OK, 0) == 0;
}

uint64_t memory_image_stored_bytes(const struct paths *paths, const char *id)
{
    auto_close int fd = open_image(paths, id);
    uint64_t bytes = 0;
    struct stat info;
    for (size_t i = 0; fd >= 0 && i < ARRAY_LEN(shared_files); i++)
        if (fstatat(fd, shared_files[i], &info, 0) == 0)
            bytes += (uint64_t)info.st_blocks * 512;
    return bytes;
}

int memory_image_begin(int parent_fd, const char *name, struct error *err)
{
    folder_remove(parent_fd, name);
    return lock_folder(parent_fd, name, err);
}

int memory_image_add_file(int folder_fd, const char *name, struct span bytes, bool syncs,
                          struct error *err)
{
    static const char draft[] = "file" DRAFT_SUFFIX;
    auto_close int fd = openat(folder_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    int rc = fd < 0 ? -errno : io_write(fd, bytes);
    if (rc == 0 && syncs && fsync(fd) < 0)
        rc = -errno;
    if (rc == 0 && renameat(folder_fd, draft, folder_fd, name) < 0)
        rc = -errno;
    return rc < 0 ? fail_errno(err, rc, "cannot write the memory") : 0;
}

void memory_image_describe_disk(int disk_fd, struct buf *out)
{
    fingerprint_add_file(out, "state of its disk", disk_fd, "");
}

int memory_image_check_disks(const struct paths *paths, const char *id, const struct buf *current,
                             struct error *err)
{
    auto_close int folder_fd = open_image(paths, id);
    auto_close int fd = openat(folder_fd, MEMORY_DISKS_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;

    auto_buf struct buf saved = { 0 };
    int rc = file_read_fd(fd, "the state of its disks", MAX_DESCRIPTION_BYTES, &saved, err);
    if (rc < 0)
        return rc;
    if (current->failed)
        return fail_memory(err);

    rc = fingerprint_compare(buf_span(&saved), buf_span(current), err);
    return rc < 0 ? rc : 1;
}

static int link_file(int from_fd, int to_fd, const char *name, bool syncs)
{
    if (linkat(from_fd, name, to_fd, name, 0) < 0)
        return errno == ENOENT && strcmp(name, MEMORY_BASE_FILE) == 0 ? 0 : -errno;
    if (!syncs)
        return 0;

    auto_close int fd = openat(to_fd, name, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 || fsync(to_fd) < 0 ? -errno : 0;
}

int memory_image_copy(const struct paths *paths, const char *from, const char *to, bool syncs,
                      struct error *err)
{
    auto_close int to_fd = memory_image_begin(paths->memory_fd, to, err);
    if (to_fd < 0)
        return to_fd;

    auto_close int from_fd = open_image(paths, from);
    int rc = MIN(from_fd, 0);
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(shared_files); i++)
        rc = link_file(from_fd, to_fd, shared_files[i], syncs);
    if (rc == 0 && syncs && fsync(paths->memory_fd) < 0)
        rc = -errno;
    if (rc == 0)
        return 0;

    folder_remove(paths->memory_fd, to);
    return fail_errno(err, rc, "cannot copy its memory");
}

/* A listener hands its ports to whoever connects, and then ends. See sandbox/port_listener.h. */
static void dismiss_listener(int folder_fd)
{
    struct sockaddr_un address = { AF_UNIX };
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/" MEMORY_LISTENER_SOCKET,
             own_fd_path(folder_fd).text);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        io_wait(fd, POLLRDHUP, monotonic_us() + LISTENER_END_US);
}

int memory_image_remove(const struct paths *paths, const char *id, struct error *err)
{
    auto_close int fd = open_image(paths, id);
    if (fd == -ENOENT)
        return 0;

    int rc = MIN(fd, 0);
    if (rc == 0 && unlinkat(fd, MEMORY_STATE_FILE, 0) < 0 && errno != ENOENT)
        rc = -errno;
    if (rc == 0 && fsync(fd) < 0)
        rc = -errno;
    if (rc < 0)
        return fail_errno(err, rc, "cannot remove its saved memory");

    dismiss_listener(fd);
    folder_remove(paths->memory_fd, id);
    return 0;
}

static bool is_garbage(const struct paths *paths, const char *id)
{
    if (!memory_image_exists(paths, id))
        return true;
    return stored_file_is_gone(paths->disks_fd, id) && stored_file_is_gone(paths->snapshots_fd, id);
}

void memory_images_sweep(const struct paths *paths)
{
    auto_listing DIR *listing = folder_list(paths->memory_fd, ".");
    for (const char *name; (name = folder_next(listing));) {
        char id[ID_SIZE];
        if (!id_parse(name, "", id) || !is_garbage(paths, id))
            continue;

        /* Again under the lock, since its writer may have finished meanwhile. */
        auto_close int fd = open_image(paths, id);
        struct stat info;
        struct error ignored;
        bool is_ours = flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &info) == 0 && info.st_nlink;
        if (is_ours && is_garbage(paths, id))
            memory_image_remove(paths, id, &ignored);
    }
}
