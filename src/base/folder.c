#include "base/folder.h"

#include "base/time.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

int folder_create_parents(const char *path, mode_t mode)
{
    auto_free char *copy = strdup(path);
    if (!copy)
        return -ENOMEM;
    for (char *slash = copy; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(copy, mode) < 0 && errno != EEXIST)
            return -errno;
        *slash = '/';
    }
    return 0;
}

int folder_ensure(int parent_fd, const char *name)
{
    if (mkdirat(parent_fd, name, 0700) < 0 && errno != EEXIST)
        return -errno;
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

DIR *folder_list(int parent_fd, const char *name)
{
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing && fd >= 0)
        close(fd);
    return listing;
}

const char *folder_next(DIR *listing)
{
    errno = 0;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}

int folder_remove(int parent_fd, const char *name)
{
    if (unlinkat(parent_fd, name, 0) == 0)
        return 0;
    if (errno != EISDIR)
        return -errno;

    /* Only root can empty a folder that is not writable. */
    if (fchmodat(parent_fd, name, 0700, 0) < 0)
        return -errno;

    auto_listing DIR *listing = folder_list(parent_fd, name);
    for (const char *child; (child = folder_next(listing));)
        folder_remove(dirfd(listing), child);
    return unlinkat(parent_fd, name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

uint64_t folder_count_bytes(int parent_fd, const char *name)
{
    struct stat info;
    if (fstatat(parent_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    if (!S_ISDIR(info.st_mode))
        return (uint64_t)info.st_size;

    uint64_t bytes = 0;
    auto_listing DIR *listing = folder_list(parent_fd, name);
    for (const char *child; (child = folder_next(listing));)
        bytes += folder_count_bytes(dirfd(listing), child);
    return bytes;
}

bool file_is_older(int folder_fd, const char *name, uint64_t seconds)
{
    struct stat info;
    return fstatat(folder_fd, name, &info, 0) == 0 &&
           (uint64_t)info.st_mtime + seconds < wall_ms() / 1000;
}
