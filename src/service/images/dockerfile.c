#include "service/images/dockerfile.h"

#include "base/time.h"
#include "blobs/digest.h"
#include "blobs/locks.h"
#include "blobs/origins.h"
#include "image/reference.h"
#include "service/context.h"
#include "service/images/dockerfile_build.h"

static int check_tag(const struct dockerfile_spec *spec, struct reference *reference,
                     struct error *err)
{
    if (!spec->tag)
        return spec->is_shared ? fail(err, ERR_INVALID, "--shared needs --tag") : 0;
    if (!is_reference(spec->tag))
        return image_check_new_name(spec->tag, err);

    int rc = reference_parse_registry(spec->tag, reference, err);
    if (rc == 0 && reference->digest[0])
        return fail(err, ERR_INVALID, "--tag cannot have a digest");
    return rc;
}

/* Without a reference of its own, it is listed under a mark until the next such build. */
static struct origin choose_origin(const struct dockerfile_build *build, const char *reference)
{
    const struct dockerfile_spec *spec = build->spec;
    struct origin origin = { .is_built = true };
    if (reference[0]) {
        struct origin earlier = { 0 };
        origin_find(build->context->paths, reference, &earlier);
        COPY_TEXT(origin.reference, reference);
        origin.is_kept = true;
        origin.is_shared = spec->is_shared || earlier.is_shared;
        return origin;
    }

    auto_buf struct buf identity = { 0 };
    char digest[DIGEST_SIZE];
    buf_printf(&identity, "%s\n%s\n%s\n%s", build->folder, build->path.data, spec->target ?: "",
               spec->tag ?: "");
    digest_of(buf_span(&identity), digest);
    snprintf(origin.reference, sizeof(origin.reference), "build:%.12s", digest);
    return origin;
}

/* Returns what images_hold() does, or ERR_NOT_FOUND. Its own origin has its latest result. */
static int find_earlier_result(const struct dockerfile_build *build, struct origin *origin,
                               struct error *err)
{
    const struct paths *paths = build->context->paths;
    auto_close int hold_fd = origins_find_image(paths, build->inputs, true, origin->image, err);
    if (hold_fd < 0)
        return hold_fd;

    struct origin own;
    if (origin_find(paths, origin->reference, &own) && strcmp(own.source, build->inputs) == 0)
        COPY_TEXT(origin->image, own.image);
    image_progress(build->context)("nothing has changed since the last build");
    return take_fd(&hold_fd);
}

static int produce(struct dockerfile_build *build, struct origin *origin, char machine_id[ID_SIZE],
                   struct error *err)
{
    const struct context *context = build->context;
    auto_close int lock_fd =
        lock_name(context->paths->cache_fd, build->inputs, NEVER, image_progress(context), err);
    if (lock_fd < 0)
        return lock_fd;

    auto_close int hold_fd =
        build->may_reuse_result ? find_earlier_result(build, origin, err) : ERR_NOT_FOUND;
    if (hold_fd == ERR_NOT_FOUND)
        hold_fd = dockerfile_build_run(build, origin->image, machine_id, err);
    if (hold_fd < 0)
        return hold_fd;

    const char *tag = build->spec->tag;
    COPY_TEXT(origin->source, build->inputs);
    int rc = origin_write(context->paths, origin, err);
    if (rc < 0 || !tag || is_reference(tag))
        return rc;
    return image_name(context->paths, tag, origin->image, err);
}

int images_build_dockerfile(struct service *service, const struct caller *caller,
                            const struct dockerfile_spec *spec, struct image *out,
                            char machine_id[ID_SIZE], struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    struct reference reference = { 0 };
    rc = check_tag(spec, &reference, err);
    if (rc < 0)
        return rc;

    auto_dockerfile_build struct dockerfile_build build = { &context, spec };
    rc = dockerfile_build_prepare(&build, err);
    if (rc < 0)
        return rc;

    struct origin origin = choose_origin(&build, reference.text);
    rc = produce(&build, &origin, machine_id, err);
    if (rc < 0)
        return rc;
    return origin_describe(context.paths, &origin, out, err);
}
