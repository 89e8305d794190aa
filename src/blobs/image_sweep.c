#include "blobs/image_sweep.h"

#include "base/folder.h"
#include "blobs/origins.h"

#include <sys/file.h>

static bool has_origin(const struct buf *origins, const char *digest)
{
    buf_each(origins, const struct origin, origin)
        if (strcmp(origin->image, digest) == 0)
            return true;
    return false;
}

/* In doubt, it has one. */
static bool has_name(const struct paths *paths, const char *digest)
{
    auto_listing DIR *names = folder_list(paths->names_fd, ".");
    for (const char *name; (name = folder_next(names));) {
        char target[DIGEST_SIZE] = "";
        if (readlinkat(paths->names_fd, name, target, sizeof(target) - 1) < 0 ||
            strcmp(target, digest) == 0)
            return true;
    }
    return !names;
}

/* Whoever adds an image holds a shared lock on the folder until that has its name. */
void image_files_sweep(const struct paths *paths)
{
    auto_listing DIR *listing = folder_list(paths->images_fd, ".");
    if (!listing || flock(dirfd(listing), LOCK_EX | LOCK_NB) < 0)
        return;

    auto_buf struct buf origins = { 0 };
    struct error ignored;
    if (origins_list(paths, &origins, &ignored) < 0)
        return;
    for (const char *name; (name = folder_next(listing));)
        if (!has_origin(&origins, name) && !has_name(paths, name))
            unlinkat(paths->images_fd, name, 0);
}
