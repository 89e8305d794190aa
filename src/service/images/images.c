#include "service/images/images.h"

#include "base/log.h"
#include "blobs/origins.h"
#include "service/context.h"
#include "service/images/build.h"
#include "service/images/jobs.h"
#include "service/images/pull.h"
#include "store/deletions.h"
#include "store/snapshots.h"

/* To a tenant, what the operator has pulled and not shared is missing. */
static bool may_see(const struct context *context, const struct image *image)
{
    return image->is_shared || caller_may(context->caller, MAY_OPERATE);
}

static int find_tenants_own(const struct context *context, const char *name, struct image *out,
                            struct error *err)
{
    struct image_row row;
    int rc = tenant_image_find(context, name, &row, err);
    if (rc < 0)
        return rc;

    *out = (struct image){ .stored_bytes = row.stored_bytes,
                           .created_ms = row.ended_ms,
                           .is_tenants = true };
    COPY_TEXT(out->name, row.name);
    COPY_TEXT(out->digest, row.image);
    COPY_TEXT(out->source, strcmp(row.kind, "pull") == 0 ? row.source : "");
    return 0;
}

static bool find_by_reference(const struct context *context, const char *name, struct image *out)
{
    struct reference reference;
    struct origin origin;
    struct image image;
    struct error ignored;
    if (reference_parse_registry(name, &reference, &ignored) < 0 ||
        !origin_find(context->paths, reference.text, &origin) ||
        origin_describe(context->paths, &origin, &image, &ignored) < 0 || !may_see(context, &image))
        return false;
    *out = image;
    return true;
}

static int find_as_spelt(const struct context *context, const char *name, struct image *out,
                         struct error *err)
{
    bool may_be_own = caller_has_quotas(context->caller) && !image_is_standard(name);
    int rc = may_be_own ? find_tenants_own(context, name, out, err) : ERR_NOT_FOUND;
    if (rc != ERR_NOT_FOUND)
        return rc;
    if (image_find(context->paths, name, out, err) == 0 || find_by_reference(context, name, out))
        return 0;
    return fail(err, ERR_NOT_FOUND, "there is no image \"%.200s\" (see cordon image ls)", name);
}

/* As with Docker, NAME:latest is NAME. Otherwise Docker Hub's image of that name would run. */
int image_look_up(const struct context *context, const char *name, struct image *out,
                  struct error *err)
{
    int rc = find_as_spelt(context, name, out, err);
    struct span tag = span_of(name), stem;
    if (rc != ERR_NOT_FOUND || !span_cut(&tag, ':', &stem) || !span_is(tag, "latest"))
        return rc;

    char bare[IMAGE_NAME_SIZE];
    struct error ignored;
    COPY_SPAN(bare, stem);
    if (is_reference(bare) || image_is_standard(bare))
        return rc;
    return find_as_spelt(context, bare, out, &ignored) == 0 ? 0 : rc;
}

int images_find(struct service *service, const struct caller *caller, const char *name,
                struct image *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    return image_look_up(&context, name, out, err);
}

int images_list(struct service *service, const struct caller *caller, struct buf *out,
                struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf all = { 0 };
    rc = image_files_list(context.paths, &all, err);
    if (rc < 0)
        return rc;
    buf_each(&all, const struct image, image)
        if (may_see(&context, image))
            buf_add(out, image, sizeof(*image));
    return out->failed ? fail_memory(err) : 0;
}

int images_verify(struct service *service, const struct image *image, struct error *err)
{
    return image_verify(&service->paths, image, err);
}

int images_remove(struct service *service, const struct caller *caller, const char *name,
                  struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    struct image image;
    struct error ignored;
    bool is_known = image_look_up(&context, name, &image, &ignored) == 0;
    rc = is_known ? snapshot_rows_remove_of_service(context.store, image.digest, err) : 0;
    if (rc < 0)
        return rc;

    /* As it is listed, since a path may have gone. */
    if (is_reference(name) && origin_remove(context.paths, name, err) == 0)
        return 0;

    struct reference reference;
    bool is_pulled = is_known && is_reference(image.name);
    if (!is_pulled && !is_reference(name))
        return image_remove(context.paths, name, err);

    rc = reference_parse(name, &reference, err);
    if (rc < 0)
        return rc;
    return origin_remove(context.paths, reference.text, err);
}

static int ensure_for_operator(const struct context *context, const char *name, struct image *out,
                               struct error *err)
{
    /* These two are what a build prints, and what it is listed as. */
    if (is_digest(name))
        return image_describe(context->paths, name, name, out, err);
    struct origin origin;
    if (origin_find(context->paths, name, &origin) && origin.is_built)
        return origin_describe(context->paths, &origin, out, err);

    if (!is_reference(name)) {
        int rc = name_check(name, err);
        if (rc == 0)
            rc = image_look_up(context, name, out, err);
        if (rc != ERR_NOT_FOUND)
            return rc;
        return fail(err, rc,
                    "there is no image \"%s\" (see cordon image ls). Give a file as ./%s, and an "
                    "image of Docker Hub with its tag",
                    name, name);
    }

    if (image_look_up(context, name, out, err) == 0)
        return 0;

    struct reference reference;
    int rc = reference_parse(name, &reference, err);
    if (rc < 0)
        return rc;
    return image_pull_if_missing(context, &reference, out, err);
}

int image_ensure(const struct context *context, const char *name, struct image *out,
                 struct error *err)
{
    name = name ?: DEFAULT_IMAGE;
    if (image_is_standard(name)) {
        int rc = image_find(context->paths, name, out, err);
        if (rc == 0)
            image_renew_if_outdated(context, out);
        return rc == ERR_NOT_FOUND ? image_build_standard(context, name, out, err) : rc;
    }
    if (caller_may(context->caller, MAY_OPERATE))
        return ensure_for_operator(context, name, out, err);

    int rc = image_look_up(context, name, out, err);
    if (rc == ERR_NOT_FOUND)
        return fail(err, ERR_UNSUPPORTED,
                    "there is no image \"%.200s\": give a standard one such as base, the tenant's "
                    "own, one that the operator has shared, or a registry's with its tag",
                    name);
    return rc;
}

int image_pull_for_tenant(const struct context *context, const char *name, struct error *err)
{
    if (!name || !is_reference(name) || !caller_has_quotas(context->caller))
        return 0;

    struct image image;
    int rc = image_look_up(context, name, &image, err);
    return rc == ERR_NOT_FOUND ? image_job_pull_and_wait(context, name, err) : rc;
}

int image_check_new_name(const char *name, struct error *err)
{
    if (image_is_standard(name))
        return fail(err, ERR_INVALID, "%s is one of Cordon's own images: choose another name",
                    name);
    return name_check(name, err);
}

static void log_progress(const char *text)
{
    log_message("info", "image", NULL, text);
}

progress_fn *image_progress(const struct context *context)
{
    return context->service->settings.on_notice ?: log_progress;
}

int image_retain(const struct context *context, const char *digest, struct error *err)
{
    auto_close int hold_fd = image_pins_hold(context->paths, err);
    if (hold_fd < 0 || image_is_pinned(context->paths, digest))
        return take_fd(&hold_fd);

    /* If the row never comes, this has the sweep remove the pin. */
    int rc = deletions_add(context->store, PINS_FOLDER, digest, err);
    if (rc < 0)
        return rc;

    rc = image_pin(context->paths, digest, err);
    return rc < 0 ? rc : take_fd(&hold_fd);
}
