#include "blobs/origins.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/io.h"
#include "base/json.h"
#include "base/members.h"
#include "base/value_check.h"
#include "blobs/digest.h"
#include "blobs/drafts.h"

#include <fcntl.h>
#include <sys/stat.h>

#define FORMAT_VERSION "1"

enum {
    MAX_ORIGIN_BYTES = 8192,
    UNUSED_SECONDS = 30 * 86400
};

static const struct member members[] = {
    { "reference", CHARS_AT(struct origin, reference), .is_required = true },
    { "source", CHARS_AT(struct origin, source), .is_required = true },
    { "stamp", CHARS_AT(struct origin, stamp) },
    { "image", CHARS_AT(struct origin, image), .is_required = true },
    { "kept", NUMBER_AT(struct origin, is_kept, 0, 1) },
    { "built", NUMBER_AT(struct origin, is_built, 0, 1) },
    { "shared", NUMBER_AT(struct origin, is_shared, 0, 1) },
    { 0 },
};

/* A reference can be longer than the name of a file. */
struct origin_file {
    char text[DIGEST_SIZE];
};

static struct origin_file file_name(const char *reference)
{
    struct origin_file name;
    digest_of(span_of(reference), name.text);
    return name;
}

/* Returns 1, or 0 if it is missing or damaged, or its image has gone. */
static int read_file(const struct paths *paths, const char *name, struct origin *out,
                     struct error *err)
{
    auto_close int fd = openat(paths->origins_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : fail_errno(err, -errno, "cannot read an image's origin");

    auto_buf struct buf text = { 0 };
    int rc = file_read_fd(fd, "an image's origin", MAX_ORIGIN_BYTES, &text, err);
    if (rc < 0)
        return rc;

    struct field json = { buf_span(&text) };
    struct origin origin = { 0 };
    struct error ignored;
    bool is_valid = value_check_plain(json.json, 1, &ignored) == 0 &&
                    members_read_known(&json, members, &origin, &ignored) == 0 &&
                    span_is(field_of(&json, "v").json, FORMAT_VERSION) && is_digest(origin.image) &&
                    faccessat(paths->images_fd, origin.image, F_OK, 0) == 0;
    if (is_valid)
        *out = origin;
    return is_valid;
}

bool origin_find(const struct paths *paths, const char *reference, struct origin *out)
{
    struct origin_file name = file_name(reference);
    struct error ignored;
    utimensat(paths->origins_fd, name.text, NULL, 0);
    return read_file(paths, name.text, out, &ignored) > 0;
}

int origins_list(const struct paths *paths, struct buf *out, struct error *err)
{
    auto_listing DIR *listing = folder_list(paths->origins_fd, ".");
    for (const char *name; (name = folder_next(listing));) {
        struct origin origin;
        int rc = read_file(paths, name, &origin, err);
        if (rc < 0)
            return rc;
        if (rc)
            buf_add(out, &origin, sizeof(origin));
    }
    return listing && !out->failed ? 0 : fail(err, -EIO, "cannot list the images");
}

int origins_find_image(const struct paths *paths, const char *source, bool is_built,
                       char image[DIGEST_SIZE], struct error *err)
{
    auto_close int hold_fd = images_hold(paths, err);
    if (hold_fd < 0)
        return hold_fd;

    auto_buf struct buf origins = { 0 };
    int rc = origins_list(paths, &origins, err);
    if (rc < 0)
        return rc;

    buf_each(&origins, const struct origin, origin) {
        if (strcmp(origin->source, source) == 0 && origin->is_built == is_built) {
            memcpy(image, origin->image, DIGEST_SIZE);
            return take_fd(&hold_fd);
        }
    }
    return ERR_NOT_FOUND;
}

void origins_release_image(const struct paths *paths, const char *image)
{
    auto_buf struct buf origins = { 0 };
    struct error ignored;
    origins_list(paths, &origins, &ignored);
    buf_each(&origins, const struct origin, origin)
        if (!origin->is_kept && strcmp(origin->image, image) == 0)
            origin_remove(paths, origin->reference, &ignored);
}

static void encode(const struct origin *origin, struct buf *json)
{
    buf_add_str(json, "{\"v\":" FORMAT_VERSION);
    json_add_text_member(json, "reference", origin->reference);
    json_add_text_member(json, "source", origin->source);
    json_add_text_member(json, "stamp", origin->stamp);
    json_add_text_member(json, "image", origin->image);
    json_add_count_member(json, "kept", origin->is_kept);
    json_add_count_member(json, "built", origin->is_built);
    json_add_count_member(json, "shared", origin->is_shared);
    buf_add_str(json, "}\n");
}

/* Its draft is among the images, where a sweep would find it after a crash. */
int origin_write(const struct paths *paths, const struct origin *origin, struct error *err)
{
    auto_buf struct buf json = { 0 };
    encode(origin, &json);
    if (json.failed)
        return fail_memory(err);

    struct locked_file draft = NO_LOCKED_FILE;
    int rc = draft_create(paths->images_fd, &draft, err);
    if (rc < 0)
        return rc;

    auto_close int fd = draft.fd;
    rc = io_write(fd, buf_span(&json));
    if (rc < 0)
        return fail_errno(err, rc, "cannot name the image");
    if (fsync(fd) < 0 || renameat(paths->images_fd, draft_name(draft.id).text, paths->origins_fd,
                                  file_name(origin->reference).text) < 0)
        return fail_errno(err, -errno, "cannot name the image");
    return file_sync(fd, paths->origins_fd, err);
}

int origin_remove(const struct paths *paths, const char *reference, struct error *err)
{
    if (unlinkat(paths->origins_fd, file_name(reference).text, 0) == 0)
        return 0;
    if (errno == ENOENT)
        return fail(err, ERR_NOT_FOUND, "there is no image \"%s\" (see cordon image ls)",
                    reference);
    return fail_errno(err, -errno, "cannot remove image %s", reference);
}

int origin_describe(const struct paths *paths, const struct origin *origin, struct image *out,
                    struct error *err)
{
    int rc = image_describe(paths, origin->reference, origin->image, out, err);
    if (rc < 0)
        return rc;

    COPY_TEXT(out->source, origin->is_built ? "" : origin->source);
    out->is_shared = origin->is_shared;
    return 0;
}

void origins_sweep(const struct paths *paths)
{
    auto_listing DIR *listing = folder_list(paths->origins_fd, ".");
    for (const char *name; (name = folder_next(listing));) {
        struct origin origin;
        struct error ignored;
        if (file_is_older(paths->origins_fd, name, UNUSED_SECONDS) &&
            read_file(paths, name, &origin, &ignored) > 0 && !origin.is_kept)
            unlinkat(paths->origins_fd, name, 0);
    }
}
