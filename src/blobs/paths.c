#include "blobs/paths.h"

#include "base/folder.h"
#include "base/home.h"

#include <fcntl.h>
#include <sys/statvfs.h>

enum {
    RESERVE_BYTES = 1024 * 1024
};

/* On a full disk the store cannot open, and then no sandbox could be removed to make room. */
static void manage_reserve(int home_fd)
{
    struct statvfs space;
    if (fstatvfs(home_fd, &space) < 0)
        return;
    uint64_t free_bytes = space.f_bavail * space.f_frsize;
    if (free_bytes < RESERVE_BYTES / 2) {
        unlinkat(home_fd, HOME_RESERVE_FILE, 0);
    } else if (free_bytes > 4 * RESERVE_BYTES) {
        auto_close int fd =
            openat(home_fd, HOME_RESERVE_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0)
            posix_fallocate(fd, 0, RESERVE_BYTES);
    }
}

static int open_folder(int parent_fd, const char *parent, const char *name, int *fd,
                       struct error *err)
{
    *fd = folder_ensure(parent_fd, name);
    return *fd < 0 ? fail_errno(err, *fd, "cannot open %s in %s", name, parent) : 0;
}

/* Returns its descriptor, and gives its absolute path. */
static int open_root(int (*find)(char **path, struct error *err), char **absolute,
                     struct error *err)
{
    auto_free char *path = NULL;
    int rc = find(&path, err);
    if (rc < 0)
        return rc;

    *absolute = realpath(path, NULL);
    int fd = *absolute ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    return fd < 0 ? fail_errno(err, -errno, "cannot open %s", path) : fd;
}

int paths_open_home(struct paths *paths, struct error *err)
{
    *paths = (struct paths){ NULL, NULL, -1, -1, -1, -1, -1, -1, -1, -1,
                             -1,   -1,   -1, -1, -1, -1, -1, -1, -1 };
    paths->home_fd = open_root(home_find, &paths->home, err);
    return MIN(paths->home_fd, 0);
}

int paths_open(struct paths *paths, struct error *err)
{
    int rc = paths_open_home(paths, err);
    if (rc < 0)
        return rc;
    manage_reserve(paths->home_fd);

    auto_close int all_versions_fd = open_root(home_find_cache, &paths->cache, err);
    if (all_versions_fd < 0)
        return all_versions_fd;

    const char *home = paths->home, *cache = paths->cache;
    const struct {
        const int *parent_fd;
        const char *parent, *name;
        int *fd;
    } folders[] = {
        { &paths->home_fd, home, DISKS_FOLDER, &paths->disks_fd },
        { &paths->home_fd, home, SNAPSHOTS_FOLDER, &paths->snapshots_fd },
        { &paths->home_fd, home, VOLUMES_FOLDER, &paths->volumes_fd },
        { &paths->home_fd, home, BASES_FOLDER, &paths->bases_fd },
        { &paths->home_fd, home, MEMORY_FOLDER, &paths->memory_fd },
        { &paths->home_fd, home, PINS_FOLDER, &paths->pins_fd },
        { &paths->home_fd, home, RUN_FOLDER, &paths->run_fd },
        { &paths->home_fd, home, LOGS_FOLDER, &paths->logs_fd },
        { &paths->home_fd, home, LABELS_FOLDER, &paths->labels_fd },
        { &all_versions_fd, cache, "v1", &paths->cache_fd },
        { &paths->cache_fd, cache, "images", &paths->images_fd },
        { &paths->cache_fd, cache, "names", &paths->names_fd },
        { &paths->cache_fd, cache, "origins", &paths->origins_fd },
        { &paths->cache_fd, cache, "templates", &paths->templates_fd },
        { &paths->cache_fd, cache, "downloads", &paths->downloads_fd },
        { &paths->cache_fd, cache, "builds", &paths->builds_fd },
    };
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(folders); i++)
        rc = open_folder(*folders[i].parent_fd, folders[i].parent, folders[i].name, folders[i].fd,
                         err);
    return rc;
}

void paths_close(struct paths *paths)
{
    free(take_pointer(&paths->home));
    free(take_pointer(&paths->cache));
    int *fds[] = { &paths->home_fd,      &paths->disks_fd,  &paths->snapshots_fd,
                   &paths->pins_fd,      &paths->run_fd,    &paths->cache_fd,
                   &paths->images_fd,    &paths->names_fd,  &paths->templates_fd,
                   &paths->logs_fd,      &paths->labels_fd, &paths->origins_fd,
                   &paths->downloads_fd, &paths->builds_fd, &paths->volumes_fd,
                   &paths->bases_fd,     &paths->memory_fd };
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        close_fd(fds[i]);
}
