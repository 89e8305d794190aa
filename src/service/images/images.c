#include "service/images/images.h"

#include "service/context.h"
#include "service/images/build.h"
#include "store/deletions.h"

int images_find(struct service *service, const struct caller *caller, const char *name,
                struct image *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    return image_find(context.paths, name, out, err);
}

int images_list(struct service *service, const struct caller *caller, struct buf *out,
                struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    return image_files_list(context.paths, out, err);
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
    return image_remove(context.paths, name, err);
}

int image_ensure(const struct context *context, const char *name, struct image *out,
                 struct error *err)
{
    name = name ?: DEFAULT_IMAGE;
    int rc = image_find(context->paths, name, out, err);
    if (rc == ERR_NOT_FOUND && image_is_standard(name))
        return image_build_standard(context, name, out, err);
    if (error_is_public(rc) && !caller_may(context->caller, MAY_OPERATE))
        return fail(err, ERR_UNSUPPORTED,
                    "there is no image \"%s\": there are base, full, and those that the operator "
                    "has added, and no registry",
                    name);
    return rc;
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
