#include "service/backup/row_files.h"

#include "base/home.h"
#include "blobs/drafts.h"

#include <fcntl.h>

static int open_with_suffix(int home_fd, const struct named_file *file, const char *suffix)
{
    char path[sizeof(file->folder) + sizeof(file->name) + sizeof(DRAFT_SUFFIX)];
    snprintf(path, sizeof(path), "%s/%s%s", file->folder, file->name, suffix);
    int fd = openat(home_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int row_file_open(int home_fd, const struct named_file *file)
{
    /* The third try is for a draft that was renamed between the first two. */
    int fd = open_with_suffix(home_fd, file, "");
    if (fd == -ENOENT)
        fd = open_with_suffix(home_fd, file, DRAFT_SUFFIX);
    if (fd == -ENOENT)
        fd = open_with_suffix(home_fd, file, "");
    return fd;
}

int row_file_open_base(int home_fd, const struct named_file *file)
{
    if (strcmp(file->folder, DISKS_FOLDER) != 0)
        return -ENOENT;

    struct named_file base = *file;
    COPY_TEXT(base.folder, BASES_FOLDER);
    return open_with_suffix(home_fd, &base, "");
}
