#include "service/images/bases.h"

#include "base/folder.h"
#include "blobs/locks.h"
#include "image/export.h"
#include "image/limits.h"
#include "service/context.h"
#include "service/images/build.h"

void bases_free(struct buf *bases)
{
    buf_each(bases, struct base, base)
        remote_close(&base->remote);
    buf_free(bases);
}

/* A pulled image is fetched again, since the builder needs its layers as its maker left them. */
static bool is_to_be_fetched(const struct context *context, const struct image *image)
{
    bool is_pulled = image->source[0];
    /* A tenant may have no way to the registry of one that the operator has shared. */
    return is_pulled && (caller_may(context->caller, MAY_OPERATE) || !image->is_shared);
}

/* As with Docker, what has that name here comes before a registry's. Returns 1 if there is one. */
static int resolve_own(const struct context *context, struct base *base, struct error *err)
{
    struct image image;
    int rc = image_is_standard(base->name) ? image_ensure(context, base->name, &image, err)
                                           : image_look_up(context, base->name, &image, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;
    if (is_to_be_fetched(context, &image))
        return 0;

    COPY_TEXT(base->digest, image.digest);
    return 1;
}

/* A Dockerfile may be a stranger's, so it cannot name a path on this host. */
static int resolve(const struct context *context, struct base *base, struct error *err)
{
    int rc = resolve_own(context, base, err);
    if (rc != 0)
        return MIN(rc, 0);

    rc = base->remote.fetcher ? 0 : caller_check(context->caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    struct reference *reference = &base->remote.reference;
    rc = reference_parse_registry(base->name, reference, err);
    if (rc < 0)
        return rc;

    base->is_remote = true;
    rc = remote_resolve(context->paths, &base->remote, err);
    if (rc < 0)
        return fail(err, rc, "cannot pull %.160s: %s", reference->text, err->message);
    COPY_TEXT(base->digest, base->remote.digest);
    return 0;
}

static int find_or_add(const struct context *context, const struct fetcher *fetcher,
                       struct buf *bases, const char *name, struct base_name *out,
                       struct error *err)
{
    buf_each(bases, const struct base, base) {
        if (strcmp(base->name, name) == 0) {
            *out = builder_base_name(base->digest);
            return 0;
        }
    }

    if (!buf_reserve(bases, sizeof(struct base)))
        return fail_memory(err);
    struct base base = { .remote = NO_REMOTE };
    base.remote.fetcher = fetcher;
    COPY_TEXT(base.name, name);
    int rc = resolve(context, &base, err);
    buf_add(bases, &base, sizeof(base));
    *out = builder_base_name(base.digest);
    return rc;
}

int bases_resolve(const struct context *context, const struct fetcher *fetcher, struct span text,
                  const struct dockerfile_plan *plan, struct buf *bases, struct buf *pinned_text,
                  struct error *err)
{
    size_t copied = 0;
    buf_each(&plan->edits, const struct dockerfile_edit, edit) {
        struct base_name name;
        int rc = edit->is_image ? find_or_add(context, fetcher, bases, edit->text, &name, err) : 0;
        if (rc < 0)
            return fail(err, rc, "line %zu: %s", edit->line, err->message);

        buf_add(pinned_text, text.data + copied, edit->offset - copied);
        buf_add_str(pinned_text, edit->is_image ? name.text : edit->text);
        copied = edit->offset + edit->len;
    }
    buf_add_span(pinned_text, span_skip(text, copied));
    return pinned_text->failed ? fail_memory(err) : 0;
}

static int fetch_into(const struct context *context, const struct base *base,
                      const struct builder *builder, int folder_fd, struct error *err)
{
    if (base->is_remote)
        return download_unchanged(&base->remote, folder_fd, image_progress(context), err);

    uint64_t max_bytes = disk_bytes_for_room(builder->room_bytes, IMAGE_DISK_BYTES);
    return export_image(context->paths, base->digest, max_bytes, folder_fd, err);
}

static int load(const struct context *context, const struct base *base,
                const struct builder *builder, struct error *err)
{
    char notice[IMAGE_NAME_SIZE + 128], id[ID_SIZE];
    snprintf(notice, sizeof(notice), "loading %s as %s", base->name,
             builder_base_name(base->digest).text);
    image_progress(context)(notice);

    int rc = id_new(id, err);
    if (rc < 0)
        return rc;

    auto_close int folder_fd = lock_folder(context->paths->builds_fd, id, err);
    if (folder_fd < 0)
        return folder_fd;

    rc = fetch_into(context, base, builder, folder_fd, err);
    if (rc == 0)
        rc = builder_add_base(builder, base->digest, folder_fd, err);
    folder_remove(context->paths->builds_fd, id);
    return rc < 0 ? fail(err, rc, "cannot load %.160s: %s", base->name, err->message) : 0;
}

int bases_load(const struct context *context, const struct buf *bases,
               const struct builder *builder, struct error *err)
{
    buf_each(bases, const struct base, base) {
        int rc = builder_has_base(builder, base->digest, err);
        if (rc == 0)
            rc = load(context, base, builder, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}
