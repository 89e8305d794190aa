#include "service/images/pull.h"

#include "blobs/origins.h"
#include "image/convert.h"
#include "service/context.h"
#include "service/images/build.h"

/* Returns what image_store() does. */
static int fetch_and_convert(const struct context *context, const struct remote *remote,
                             struct download *download, char image[DIGEST_SIZE], struct error *err)
{
    progress_fn *on_progress = image_progress(context);
    char notice[IMAGE_NAME_SIZE + 64];
    snprintf(notice, sizeof(notice), "pulling %s (sha256:%.12s)", remote->reference.text,
             remote->digest);
    on_progress(notice);

    int rc = download_run(context->paths, remote, on_progress, download, err);
    if (rc == 0) {
        struct conversion conversion = conversion_of_download(download, on_progress);
        rc = image_convert(context->paths, &conversion, image, err);
    }
    if (rc >= 0 || download_failure_is_final(rc))
        download_discard(context->paths, download);
    return rc;
}

/* `origin` says whether it is to be kept and shared. It never takes either away. */
static int update_origin(const struct context *context, struct remote *remote,
                         struct origin *origin, struct error *err)
{
    const struct paths *paths = context->paths;
    int rc = remote_resolve(paths, remote, err);
    if (rc < 0)
        return rc;

    auto_download struct download download = NO_DOWNLOAD;
    rc = download_lock(paths, remote->digest, image_progress(context), &download, err);
    if (rc < 0)
        return rc;

    auto_close int hold_fd = origins_find_image(paths, remote->digest, false, origin->image, err);
    if (hold_fd == ERR_NOT_FOUND)
        hold_fd = fetch_and_convert(context, remote, &download, origin->image, err);
    if (hold_fd < 0)
        return hold_fd;

    struct origin earlier = { 0 };
    origin_find(paths, remote->reference.text, &earlier);
    origin->is_kept |= earlier.is_kept;
    origin->is_shared |= earlier.is_shared;
    origin->is_built = false;
    COPY_TEXT(origin->reference, remote->reference.text);
    COPY_TEXT(origin->source, remote->digest);
    COPY_TEXT(origin->stamp, remote->stamp);
    return origin_write(paths, origin, err);
}

static int cannot_pull(const struct reference *reference, int code, struct error *err)
{
    /* The command line is not to blame. */
    if (code == ERR_INVALID)
        code = ERR_SOURCE_FAILED;
    return fail(err, code, "cannot pull %.160s: %s", reference->text, err->message);
}

int image_pull_if_missing(const struct context *context, const struct reference *reference,
                          struct image *out, struct error *err)
{
    auto_remote struct remote remote = NO_REMOTE;
    int rc = remote_open(reference, &remote, err);
    if (rc < 0)
        return cannot_pull(reference, rc, err);

    struct origin origin = { 0 };
    bool is_current = origin_find(context->paths, reference->text, &origin) &&
                      strcmp(origin.stamp, remote.stamp) == 0;
    rc = is_current ? 0 : update_origin(context, &remote, &origin, err);
    if (rc < 0)
        return cannot_pull(reference, rc, err);
    return origin_describe(context->paths, &origin, out, err);
}

static int check_spec(const struct pull_spec *spec, struct reference *reference, struct error *err)
{
    int rc = reference_parse(spec->reference, reference, err);
    if (rc < 0)
        return rc;
    if (spec->is_shared && reference->kind != REFERENCE_REGISTRY)
        return fail(err, ERR_INVALID, "tenants cannot name a path: share it with --tag NAME");
    return spec->name ? image_check_new_name(spec->name, err) : 0;
}

int images_pull(struct service *service, const struct caller *caller, const struct pull_spec *spec,
                struct image *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    struct reference reference;
    rc = check_spec(spec, &reference, err);
    if (rc < 0)
        return rc;

    rc = context_check_host(&context, true, err);
    if (rc < 0)
        return rc;

    auto_remote struct remote remote = NO_REMOTE;
    /* With a name, it is the name that keeps the image. */
    struct origin origin = { .is_kept = spec->is_shared || !spec->name,
                             .is_shared = spec->is_shared };
    rc = remote_open(&reference, &remote, err);
    if (rc == 0)
        rc = update_origin(&context, &remote, &origin, err);
    if (rc < 0)
        return cannot_pull(&reference, rc, err);

    rc = spec->name ? image_name(context.paths, spec->name, origin.image, err) : 0;
    if (rc < 0)
        return rc;
    return origin_describe(context.paths, &origin, out, err);
}
