#include "sandbox/image.h"

#include "base/folder.h"
#include "blobs/sparse.h"
#include "sandbox/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

int image_find(const struct places *places, const char *name, struct image *out, struct error *err)
{
    struct image image = { 0 };
    struct stat info;
    int rc = name_check(name, err);
    if (rc < 0)
        return rc;
    if (readlinkat(places->names_fd, name, image.digest, sizeof(image.digest) - 1) < 0 ||
        fstatat(places->images_fd, image.digest, &info, 0) < 0)
        return fail(err, -ENOENT, "there is no image \"%s\" (see cordon image ls)", name);
    snprintf(image.name, sizeof(image.name), "%s", name);
    image.stored_bytes = (uint64_t)info.st_blocks * 512;
    image.created_ms = (uint64_t)info.st_mtime * 1000;
    *out = image;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct image *)a)->name, ((const struct image *)b)->name);
}

int images_list(const struct places *places, struct buf *out, struct error *err)
{
    auto_listing DIR *names = folder_list(places->names_fd, ".");
    struct image image;
    for (const char *name; (name = folder_next(names));)
        if (image_find(places, name, &image, err) == 0)
            buf_add(out, &image, sizeof(image));
    if (!names || out->failed)
        return fail(err, -EIO, "cannot list the images");
    if (out->len)
        qsort(out->data, buf_count(out, struct image), sizeof(image), compare_names);
    return 0;
}

int image_open(const struct places *places, const char *digest, struct error *err)
{
    int fd = openat(places->images_fd, digest, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        fd = openat(places->pins_fd, digest, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fail_errno(err, -errno, "its image %.12s does not open", digest) : fd;
}

int image_verify(const struct places *places, const struct image *image, struct error *err)
{
    char digest[DIGEST_SIZE];
    auto_close int fd = image_open(places, image->digest, err);
    if (fd < 0)
        return fd;
    int rc = sparse_digest(fd, digest);
    if (rc < 0)
        return fail_errno(err, rc, "cannot read image %s", image->name);
    if (strcmp(digest, image->digest) != 0)
        return fail(err, -EBADMSG, "image %s has changed since it was stored", image->name);
    return 0;
}

/* Returns a descriptor that keeps sweeps out of the folder. */
static int hold_folder(int folder_fd, struct error *err)
{
    auto_close int fd = openat(folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return flock(fd, LOCK_SH) < 0 ? fail_errno(err, -errno, "cannot take a lock") : take_fd(&fd);
}

static int copy_in(int from_fd, int folder_fd, const char *digest, struct error *err)
{
    struct claim copy;
    int rc = disk_copy(from_fd, folder_fd, &copy, err);
    if (rc < 0)
        return rc;
    auto_close int fd = copy.fd;
    if (fchmod(fd, 0444) < 0 ||
        renameat(folder_fd, draft_name(copy.id).text, folder_fd, digest) < 0)
        return fail_errno(err, -errno, "cannot store an image");
    return disk_sync(fd, folder_fd, err);
}

int image_add(const struct places *places, const char *name, int fd, struct error *err)
{
    char digest[DIGEST_SIZE], link[DIGEST_SIZE + 16];
    int rc = sparse_digest(fd, digest);
    if (rc < 0)
        return fail_errno(err, rc, "cannot read the new image");
    auto_close int hold_fd = hold_folder(places->images_fd, err);
    if ((rc = hold_fd) < 0 || (rc = copy_in(fd, places->images_fd, digest, err)) < 0)
        return rc;
    /* Made among the images, where a sweep would find it after a crash. */
    snprintf(link, sizeof(link), "%s.%d", digest, getpid());
    if (symlinkat(digest, places->images_fd, link) < 0 ||
        renameat(places->images_fd, link, places->names_fd, name) < 0 ||
        fsync(places->names_fd) < 0)
        return fail_errno(err, -errno, "cannot name the image");
    return 0;
}

int image_remove(const struct places *places, const char *name, struct error *err)
{
    struct image image;
    int rc = image_find(places, name, &image, err);
    if (rc == 0 && unlinkat(places->names_fd, name, 0) < 0)
        return fail_errno(err, -errno, "cannot remove image %s", name);
    return rc;
}

int image_pin(const struct places *places, const char *digest, struct error *err)
{
    auto_close int hold_fd = hold_folder(places->pins_fd, err);
    if (hold_fd < 0 || faccessat(places->pins_fd, digest, F_OK, 0) == 0)
        return take_fd(&hold_fd);
    auto_close int fd = image_open(places, digest, err);
    if (fd < 0)
        return fd;
    /* If the row never comes, this has the sweep remove the link. */
    int rc = deletions_add(places->store, PINS_FOLDER, digest, err);
    if (rc < 0)
        return rc;
    rc = linkat(places->images_fd, digest, places->pins_fd, digest, 0) == 0 || errno == EEXIST
             ? disk_sync(fd, places->pins_fd, err)
             : copy_in(fd, places->pins_fd, digest, err);
    return rc < 0 ? rc : take_fd(&hold_fd);
}
