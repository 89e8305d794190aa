#include "blobs/drafts.h"

#include "blobs/locks.h"
#include "blobs/sparse.h"

#include <fcntl.h>

struct draft_name draft_name(const char *id)
{
    struct draft_name name;
    snprintf(name.text, sizeof(name.text), "%.*s" DRAFT_SUFFIX, ID_SIZE - 1, id);
    return name;
}

int draft_keep(int folder_fd, const char *id)
{
    /* Not every file system has RENAME_NOREPLACE, and a rival could only rename the same draft. */
    if (faccessat(folder_fd, id, F_OK, 0) == 0)
        return -EEXIST;
    if (renameat(folder_fd, draft_name(id).text, folder_fd, id) < 0)
        return -errno;
    return fsync(folder_fd) < 0 ? -errno : 0;
}

int stored_file_open(int folder_fd, const char *id, int flags)
{
    draft_keep(folder_fd, id);
    int fd = openat(folder_fd, id, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* The draft first, since that may be renamed in between. */
bool stored_file_is_gone(int folder_fd, const char *id)
{
    if (faccessat(folder_fd, draft_name(id).text, F_OK, 0) == 0 || errno != ENOENT)
        return false;
    return faccessat(folder_fd, id, F_OK, 0) < 0 && errno == ENOENT;
}

int draft_create(int folder_fd, struct locked_file *out, struct error *err)
{
    for (;;) {
        int rc = id_new(out->id, err);
        if (rc < 0)
            return rc;

        auto_close int fd = openat(folder_fd, draft_name(out->id).text,
                                   O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        rc = fd < 0 ? -errno : lock_new(fd);
        if (rc == -ESTALE)
            continue;
        if (rc < 0)
            return fail_errno(err, rc, "cannot create a file of Cordon's own");
        out->fd = take_fd(&fd);
        return 0;
    }
}

void draft_discard(int folder_fd, struct locked_file *draft)
{
    if (draft->fd >= 0)
        unlinkat(folder_fd, draft_name(draft->id).text, 0);
    close_fd(&draft->fd);
}

int file_sync(int fd, int folder_fd, struct error *err)
{
    if (fsync(fd) < 0 || fsync(folder_fd) < 0)
        return fail_errno(err, -errno, "cannot write a disk");
    return 0;
}

int draft_copy(int from_fd, int folder_fd, struct locked_file *out, struct error *err)
{
    struct locked_file copy;
    int rc = draft_create(folder_fd, &copy, err);
    if (rc < 0)
        return rc;

    rc = sparse_copy(from_fd, copy.fd);
    rc = rc < 0 ? fail_errno(err, rc, "cannot copy a disk") : file_sync(copy.fd, folder_fd, err);
    if (rc < 0)
        draft_discard(folder_fd, &copy);
    else
        *out = copy;
    return rc;
}
