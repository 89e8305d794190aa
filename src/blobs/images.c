#include "blobs/images.h"

#include "base/folder.h"
#include "blobs/drafts.h"
#include "blobs/origins.h"
#include "blobs/sparse.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

static int no_such_image(const char *name, struct error *err)
{
    return fail(err, ERR_NOT_FOUND, "there is no image \"%s\" (see cordon image ls)", name);
}

int image_describe(const struct paths *paths, const char *name, const char *digest,
                   struct image *out, struct error *err)
{
    struct stat info;
    if (fstatat(paths->images_fd, digest, &info, 0) < 0)
        return no_such_image(name, err);

    struct image image = { .stored_bytes = (uint64_t)info.st_blocks * 512,
                           .created_ms = (uint64_t)info.st_mtime * 1000,
                           .is_shared = true };
    COPY_TEXT(image.name, name);
    COPY_TEXT(image.digest, digest);
    *out = image;
    return 0;
}

int image_find(const struct paths *paths, const char *name, struct image *out, struct error *err)
{
    char digest[DIGEST_SIZE] = "";
    int rc = name_check(name, err);
    if (rc < 0)
        return rc;
    if (readlinkat(paths->names_fd, name, digest, sizeof(digest) - 1) < 0)
        return no_such_image(name, err);
    return image_describe(paths, name, digest, out, err);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct image *)a)->name, ((const struct image *)b)->name);
}

int image_files_list(const struct paths *paths, struct buf *out, struct error *err)
{
    auto_listing DIR *names = folder_list(paths->names_fd, ".");
    struct image image;
    for (const char *name; (name = folder_next(names));)
        if (image_find(paths, name, &image, err) == 0)
            buf_add(out, &image, sizeof(image));

    auto_buf struct buf origins = { 0 };
    int rc = origins_list(paths, &origins, err);
    if (rc < 0)
        return rc;
    buf_each(&origins, const struct origin, origin)
        if (origin_describe(paths, origin, &image, err) == 0)
            buf_add(out, &image, sizeof(image));

    if (!names || out->failed)
        return fail(err, -EIO, "cannot list the images");
    if (out->len)
        qsort(out->data, buf_count(out, struct image), sizeof(image), compare_names);
    return 0;
}

int image_open(const struct paths *paths, const char *digest, struct error *err)
{
    int fd = openat(paths->images_fd, digest, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        fd = openat(paths->pins_fd, digest, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fail_errno(err, -errno, "its image %.12s does not open", digest) : fd;
}

enum {
    /* In the second sector, which ext4 leaves to a boot loader. */
    FOLDER_OFFSET = 512
};

int image_write_folder(int disk_fd, const char *folder, struct error *err)
{
    char sector[IMAGE_FOLDER_SIZE] = "";
    COPY_TEXT(sector, folder);
    if (pwrite(disk_fd, sector, sizeof(sector), FOLDER_OFFSET) != sizeof(sector))
        return fail_errno(err, -errno, "cannot write the new image");
    return 0;
}

void image_read_folder(const struct paths *paths, const char *digest, char out[IMAGE_FOLDER_SIZE])
{
    struct error ignored;
    auto_close int fd = image_open(paths, digest, &ignored);
    bool is_read = pread(fd, out, IMAGE_FOLDER_SIZE, FOLDER_OFFSET) == IMAGE_FOLDER_SIZE;
    out[is_read ? IMAGE_FOLDER_SIZE - 1 : 0] = '\0';
}

int image_verify(const struct paths *paths, const struct image *image, struct error *err)
{
    char digest[DIGEST_SIZE];
    auto_close int fd = image_open(paths, image->digest, err);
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
    struct locked_file copy;
    int rc = draft_copy(from_fd, folder_fd, &copy, err);
    if (rc < 0)
        return rc;
    auto_close int fd = copy.fd;
    if (fchmod(fd, 0444) < 0 ||
        renameat(folder_fd, draft_name(copy.id).text, folder_fd, digest) < 0)
        return fail_errno(err, -errno, "cannot store an image");
    return file_sync(fd, folder_fd, err);
}

int images_hold(const struct paths *paths, struct error *err)
{
    return hold_folder(paths->images_fd, err);
}

int image_store(const struct paths *paths, int fd, char digest[DIGEST_SIZE], struct error *err)
{
    int rc = sparse_digest(fd, digest);
    if (rc < 0)
        return fail_errno(err, rc, "cannot read the new image");

    auto_close int hold_fd = images_hold(paths, err);
    if (hold_fd < 0)
        return hold_fd;

    rc = copy_in(fd, paths->images_fd, digest, err);
    return rc < 0 ? rc : take_fd(&hold_fd);
}

int image_name(const struct paths *paths, const char *name, const char *digest, struct error *err)
{
    auto_close int hold_fd = images_hold(paths, err);
    if (hold_fd < 0)
        return hold_fd;

    /* Made among the images, where a sweep would find it after a crash. */
    char link[DIGEST_SIZE + 16];
    snprintf(link, sizeof(link), "%s.%d", digest, gettid());
    if (faccessat(paths->images_fd, digest, F_OK, 0) < 0 ||
        symlinkat(digest, paths->images_fd, link) < 0 ||
        renameat(paths->images_fd, link, paths->names_fd, name) < 0 || fsync(paths->names_fd) < 0)
        return fail_errno(err, -errno, "cannot name the image");
    return 0;
}

int image_add(const struct paths *paths, const char *name, int fd, struct error *err)
{
    char digest[DIGEST_SIZE];
    auto_close int hold_fd = image_store(paths, fd, digest, err);
    return hold_fd < 0 ? hold_fd : image_name(paths, name, digest, err);
}

int image_remove(const struct paths *paths, const char *name, struct error *err)
{
    struct image image;
    int rc = image_find(paths, name, &image, err);
    if (rc < 0)
        return rc;
    if (unlinkat(paths->names_fd, name, 0) < 0)
        return fail_errno(err, -errno, "cannot remove image %s", name);
    origins_release_image(paths, image.digest);
    return 0;
}

int image_pins_hold(const struct paths *paths, struct error *err)
{
    return hold_folder(paths->pins_fd, err);
}

bool image_is_pinned(const struct paths *paths, const char *digest)
{
    return faccessat(paths->pins_fd, digest, F_OK, 0) == 0;
}

int image_pin(const struct paths *paths, const char *digest, struct error *err)
{
    auto_close int fd = image_open(paths, digest, err);
    if (fd < 0)
        return fd;
    if (linkat(paths->images_fd, digest, paths->pins_fd, digest, 0) == 0 || errno == EEXIST)
        return file_sync(fd, paths->pins_fd, err);
    return copy_in(fd, paths->pins_fd, digest, err);
}
