#include "service/images/dockerfile.h"

#include "base/file.h"
#include "base/time.h"
#include "blobs/digest.h"
#include "blobs/locks.h"
#include "blobs/origins.h"
#include "blobs/sparse.h"
#include "image/convert.h"
#include "sandbox/network.h"
#include "service/context.h"
#include "service/images/bases.h"
#include "tree/guest_links.h"

#include <fcntl.h>
#include <sys/stat.h>

#define BUILDER_IMAGE "cordon-builder"
#define DEFAULT_BUILD_MEMORY_BYTES (UINT64_C(2) << 30)

/* What the steps of one build share. */
struct build {
    const struct context *context;
    const struct dockerfile_spec *spec;
    char *folder;                  /* Absolute. */
    struct buf path, text;         /* Of the Dockerfile. */
    struct buf bases, pinned_text; /* From bases_resolve(). */
    struct build_context files;
    struct boot size;
    struct buf policy;
    bool trusts_gateway;
    struct origin origin; /* Its `source` is the digest of all that decides the result. */
};

static void build_free(struct build *build)
{
    free(build->folder);
    buf_free(&build->path);
    buf_free(&build->text);
    bases_free(&build->bases);
    buf_free(&build->pinned_text);
    dockerignore_free(&build->files.ignore);
    buf_free(&build->policy);
}

static int read_text(const char *path, size_t max_bytes, struct buf *out, struct error *err)
{
    int rc = strcmp(path, "-") == 0 ? 0 : guest_link_refuse(path, err);
    return rc < 0 ? rc : file_read_lines(path, max_bytes, out, err);
}

/* The one beside the Dockerfile, if it has its own, or else the folder's. */
static int read_ignore_file(struct build *build, struct error *err)
{
    struct stat info;
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s.dockerignore", build->path.data);
    if (lstat(buf_span(&path).data, &info) < 0) {
        buf_truncate(&path, 0);
        buf_printf(&path, "%s/.dockerignore", build->spec->folder);
    }
    if (path.failed)
        return fail_memory(err);
    if (lstat(path.data, &info) < 0)
        return 0;

    auto_buf struct buf text = { 0 };
    int rc = read_text(path.data, MAX_DOCKERIGNORE_BYTES, &text, err);
    if (rc < 0)
        return rc;

    rc = dockerignore_parse(buf_span(&text), &build->files.ignore, err);
    return rc < 0 ? fail(err, rc, "%.200s: %s", path.data, err->message) : 0;
}

static int read_files(struct build *build, struct error *err)
{
    const struct dockerfile_spec *spec = build->spec;
    struct stat info;
    build->files.folder = spec->folder;
    build->folder = realpath(spec->folder, NULL);
    if (!build->folder || stat(build->folder, &info) < 0 || !S_ISDIR(info.st_mode))
        return fail(err, ERR_INVALID, "%.300s is not a folder", spec->folder);

    if (spec->file)
        buf_add_str(&build->path, spec->file);
    else
        buf_printf(&build->path, "%s/Dockerfile", spec->folder);
    if (build->path.failed)
        return fail_memory(err);

    int rc = read_text(buf_span(&build->path).data, MAX_DOCKERFILE_BYTES, &build->text, err);
    if (rc < 0)
        return rc;
    return read_ignore_file(build, err);
}

/* Without a reference of its own, it is listed under its folder until the next such build. */
static int choose_origin(struct build *build, struct error *err)
{
    const struct dockerfile_spec *spec = build->spec;
    struct origin *origin = &build->origin;
    origin->is_built = true;
    if (spec->tag && is_reference(spec->tag)) {
        struct reference reference;
        int rc = reference_parse_registry(spec->tag, &reference, err);
        if (rc < 0)
            return rc;
        if (reference.digest[0])
            return fail(err, ERR_INVALID, "--tag cannot have a digest");

        struct origin earlier = { 0 };
        origin_find(build->context->paths, reference.text, &earlier);
        COPY_TEXT(origin->reference, reference.text);
        origin->is_kept = true;
        origin->is_shared = spec->is_shared || earlier.is_shared;
        return 0;
    }
    if (spec->is_shared && !spec->tag)
        return fail(err, ERR_INVALID, "--shared needs --tag");

    auto_buf struct buf identity = { 0 };
    char digest[DIGEST_SIZE];
    buf_printf(&identity, "%s\n%s\n%s\n%s", build->folder, build->path.data, spec->target ?: "",
               spec->tag ?: "");
    digest_of(buf_span(&identity), digest);
    snprintf(origin->reference, sizeof(origin->reference), "build:%.12s", digest);
    return spec->tag ? image_check_new_name(spec->tag, err) : 0;
}

static int prepare_machine(struct build *build, struct error *err)
{
    const struct dockerfile_spec *spec = build->spec;
    build->size.vcpus = spec->vcpus ?: DEFAULT_VCPUS;
    build->size.memory_bytes = spec->memory_bytes ?: DEFAULT_BUILD_MEMORY_BYTES;
    int rc =
        machine_check_size(build->size.vcpus, build->size.memory_bytes, DEFAULT_DISK_BYTES, err);
    if (rc < 0 || !spec->policy)
        return rc;

    auto_policy struct policy *policy = NULL;
    rc = policy_parse(document_text(spec->policy), &policy, err);
    if (rc < 0)
        return rc;

    /* Otherwise every connection is passed on as it is, and the image's own roots decide. */
    build->trusts_gateway = policy_has_guards(policy);
    return network_prepare(spec->policy, NULL, NULL, &build->policy, err);
}

static int digest_inputs(const struct build *build, char out[DIGEST_SIZE], struct error *err)
{
    char files[DIGEST_SIZE];
    int rc = build_context_digest(&build->files, files, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf inputs = { 0 };
    buf_add_field(&inputs, span_of(files));
    buf_add_field(&inputs, buf_span(&build->pinned_text));
    buf_add_field(&inputs, build->spec->arguments);
    buf_add_field(&inputs, span_of(build->spec->target));
    digest_of(buf_span(&inputs), out);
    return inputs.failed ? fail_memory(err) : 0;
}

static int run_builder(const struct build *build, int layer_fd, struct buf *settings,
                       char machine_id[ID_SIZE], struct error *err)
{
    const struct context *context = build->context;
    const struct dockerfile_spec *spec = build->spec;
    struct image image;
    int rc = image_ensure(context, BUILDER_IMAGE, &image, err);
    if (rc < 0)
        return rc;

    auto_builder struct builder builder = NO_BUILDER;
    rc = builder_start(context->paths, image.digest, build->folder, build->size, &builder, err);
    if (rc < 0)
        return rc;

    memcpy(machine_id, builder.machine.id, ID_SIZE);
    rc = bases_load(context, &build->bases, &builder, err);
    if (rc < 0)
        return rc;

    struct builder_job job = {
        .dockerfile = { buf_span(&build->pinned_text), spec->arguments, spec->target },
        .context = &build->files,
        .policy = &build->policy,
        .trusts_gateway = build->trusts_gateway,
        .skips_cache = spec->skips_cache,
        .timeout_ms = spec->timeout_ms,
        .handler = spec->handler,
        .on_progress = image_progress(context),
    };
    return builder_run(&builder, &job, layer_fd, settings, err);
}

static int reopen_layer(const void *fd, size_t index, struct error *err)
{
    int copy = fcntl(*(const int *)fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return fail_errno(err, -errno, "cannot read the new layer");
    lseek(copy, 0, SEEK_SET);
    return copy;
}

/* Returns what image_store() does. */
static int build_and_convert(struct build *build, char machine_id[ID_SIZE], struct error *err)
{
    const struct context *context = build->context;
    auto_close int layer_fd = service_create_unnamed_file(context->service, err);
    if (layer_fd < 0)
        return layer_fd;

    auto_buf struct buf settings = { 0 };
    int rc = run_builder(build, layer_fd, &settings, machine_id, err);
    if (rc < 0)
        return rc;

    /* If its files have changed meanwhile, no later build may take this for its own result. */
    char inputs[DIGEST_SIZE];
    struct error ignored;
    if (digest_inputs(build, inputs, &ignored) < 0 || strcmp(inputs, build->origin.source) != 0)
        COPY_TEXT(build->origin.source, machine_id);

    struct conversion conversion = { .layer_count = 1,
                                     .packed_bytes = sparse_size(layer_fd),
                                     .open_layer = reopen_layer,
                                     .data = &layer_fd,
                                     .settings = buf_span(&settings),
                                     .on_progress = image_progress(context) };
    return image_convert(context->paths, &conversion, build->origin.image, err);
}

/* Returns what images_hold() does, or ERR_NOT_FOUND. Its own origin has its latest result. */
static int find_earlier_result(struct build *build, struct error *err)
{
    const struct paths *paths = build->context->paths;
    struct origin *origin = &build->origin, earlier;
    auto_close int hold_fd = origins_find_image(paths, origin->source, true, origin->image, err);
    if (hold_fd < 0)
        return hold_fd;

    if (origin_find(paths, origin->reference, &earlier) &&
        strcmp(earlier.source, origin->source) == 0)
        COPY_TEXT(origin->image, earlier.image);
    image_progress(build->context)("nothing has changed since the last build");
    return take_fd(&hold_fd);
}

static int produce(struct build *build, char machine_id[ID_SIZE], struct error *err)
{
    const struct context *context = build->context;
    struct origin *origin = &build->origin;
    int rc = digest_inputs(build, origin->source, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd =
        lock_name(context->paths->cache_fd, origin->source, NEVER, image_progress(context), err);
    if (lock_fd < 0)
        return lock_fd;

    auto_close int hold_fd =
        build->spec->skips_cache ? ERR_NOT_FOUND : find_earlier_result(build, err);
    if (hold_fd == ERR_NOT_FOUND)
        hold_fd = build_and_convert(build, machine_id, err);
    if (hold_fd < 0)
        return hold_fd;

    const char *tag = build->spec->tag;
    rc = origin_write(context->paths, origin, err);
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

    auto_with(build_free) struct build build = { &context, spec };
    rc = read_files(&build, err);
    if (rc < 0)
        return rc;

    rc = choose_origin(&build, err);
    if (rc < 0)
        return rc;

    rc = prepare_machine(&build, err);
    if (rc < 0)
        return rc;

    rc = context_check_host(&context, true, err);
    if (rc < 0)
        return rc;

    struct dockerfile dockerfile = { buf_span(&build.text), spec->arguments, spec->target };
    rc = bases_resolve(&context, &dockerfile, &build.bases, &build.pinned_text, err);
    if (rc < 0)
        return fail(err, rc, "%.100s: %s", build.path.data, err->message);

    rc = produce(&build, machine_id, err);
    if (rc < 0)
        return rc;
    return origin_describe(context.paths, &build.origin, out, err);
}
