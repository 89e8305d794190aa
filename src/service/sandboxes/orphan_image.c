/*
 * When overlayfs copies a file or a folder up to a disk, it notes there the UUID of the file system
 * that it came from. So the image of a disk is the one whose UUID is among the disk's bytes. Both
 * are a guest's work: they are only searched, and a guest that plants a UUID makes the answer
 * ambiguous, which is for the operator to settle.
 */
#include "base/folder.h"
#include "blobs/layers.h"
#include "blobs/sparse.h"
#include "service/images/images.h"
#include "service/sandboxes/internal.h"

#include <fcntl.h>

enum {
    /* Where ext4 has it, in its superblock. */
    UUID_OFFSET = 1024 + 104,
    UUID_BYTES = 16,
    SHORT_DIGEST_LEN = 12
};

/* Under its name in the cache, or else under the start of its digest. */
static struct image image_with_digest(const struct buf *named, const char *digest)
{
    buf_each(named, const struct image, image)
        if (strcmp(image->digest, digest) == 0)
            return *image;
    struct image image = { 0 };
    snprintf(image.digest, sizeof(image.digest), "%.*s", DIGEST_SIZE - 1, digest);
    snprintf(image.name, sizeof(image.name), "%.*s", SHORT_DIGEST_LEN, digest);
    return image;
}

/* The pins, which are the images that rows have named. If those are lost too, the cache's. */
static int list_candidates(const struct context *context, struct buf *out, struct error *err)
{
    auto_buf struct buf named = { 0 };
    int rc = image_files_list(context->paths, &named, err);
    if (rc < 0)
        return rc;

    auto_listing DIR *pins = folder_list(context->paths->pins_fd, ".");
    for (const char *pin; (pin = folder_next(pins));) {
        struct image image = image_with_digest(&named, pin);
        if (is_digest(pin))
            buf_add(out, &image, sizeof(image));
    }
    if (!out->len)
        buf_add_span(out, buf_span(&named));
    return out->failed ? fail_memory(err) : 0;
}

/* Returns 1 if the disk has the image's UUID. */
static int has_uuid_of(const struct context *context, struct disk_files disk,
                       const struct image *image, struct error *err)
{
    char uuid[UUID_BYTES];
    auto_close int fd = image_open(context->paths, image->digest, err);
    if (fd < 0)
        return fd;
    if (pread(fd, uuid, sizeof(uuid), UUID_OFFSET) != sizeof(uuid))
        return 0;
    struct span mark = { uuid, sizeof(uuid) };
    int rc = sparse_contains(disk.fd, mark);
    if (rc == 0 && disk.base_fd >= 0)
        rc = sparse_contains(disk.base_fd, mark);
    return rc < 0 ? fail_errno(err, rc, "cannot read the disk") : rc;
}

static int keep_marked(const struct context *context, const struct orphan *orphan,
                       const struct buf *candidates, struct buf *out, struct error *err)
{
    auto_close int fd = openat(orphan_folder_fd(context, orphan), orphan->id, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "%s does not open", orphan->id);
    auto_close int base_fd = openat(context->paths->bases_fd, orphan->id, O_RDONLY | O_CLOEXEC);
    buf_each(candidates, const struct image, image) {
        int rc = has_uuid_of(context, (struct disk_files){ fd, base_fd }, image, err);
        if (rc < 0)
            return rc;
        if (rc > 0)
            buf_add(out, image, sizeof(*image));
    }
    return out->failed ? fail_memory(err) : 0;
}

static int take_only_one(const struct buf *images, const struct orphan *orphan, struct image *out,
                         struct error *err)
{
    if (buf_count(images, struct image) == 1) {
        *out = *buf_items(images, struct image);
        return 0;
    }
    auto_buf struct buf names = { 0 };
    buf_each(images, const struct image, image)
        buf_printf(&names, "%s%s", names.len ? ", " : ": it is one of ", image->name);
    return fail(err, ERR_NOT_FOUND, "give the image of %s with --image%s", orphan->id,
                buf_span(&names).data);
}

static int infer(const struct context *context, const struct orphan *orphan, struct image *out,
                 struct error *err)
{
    auto_buf struct buf candidates = { 0 };
    int rc = list_candidates(context, &candidates, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf marked = { 0 };
    rc = keep_marked(context, orphan, &candidates, &marked, err);
    if (rc < 0)
        return rc;

    /* A disk that has changed nothing of its image has no mark. */
    return take_only_one(marked.len ? &marked : &candidates, orphan, out, err);
}

static int find_chosen(const struct context *context, const char *chosen, struct image *out,
                       struct error *err)
{
    auto_buf struct buf candidates = { 0 };
    int rc = list_candidates(context, &candidates, err);
    if (rc < 0)
        return rc;

    buf_each(&candidates, const struct image, image) {
        if (strlen(chosen) >= SHORT_DIGEST_LEN && span_starts(span_of(image->digest), chosen)) {
            *out = *image;
            return 0;
        }
    }
    return image_look_up(context, chosen, out, err);
}

int orphan_find_image(const struct context *context, const struct orphan *orphan,
                      const char *chosen, struct image *out, struct error *err)
{
    if (chosen)
        return find_chosen(context, chosen, out, err);
    if (!orphan->has_label)
        return infer(context, orphan, out, err);
    *out = (struct image){ 0 };
    COPY_TEXT(out->digest, orphan->label.image);
    COPY_TEXT(out->name, orphan->label.image_name);
    return 0;
}
