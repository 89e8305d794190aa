#include "service/images/dockerfile_build.h"

#include "base/file.h"
#include "blobs/digest.h"
#include "blobs/sparse.h"
#include "image/convert.h"
#include "sandbox/network.h"
#include "sandbox/network_authorities.h"
#include "service/context.h"
#include "service/images/bases.h"
#include "service/tenants/tenants.h"
#include "tree/guest_links.h"

#include <fcntl.h>
#include <sys/stat.h>

void dockerfile_build_free(struct dockerfile_build *build)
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
    if (rc == 0)
        rc = file_read_lines(path, max_bytes, out, err);
    /* A tenant too is told what is wrong with its file. */
    return rc < 0 && rc != -ENOMEM ? ERR_SOURCE_FAILED : rc;
}

/* The one beside the Dockerfile, if it has its own, or else the folder's. */
static int read_ignore_file(struct dockerfile_build *build, struct error *err)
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

static int read_files(struct dockerfile_build *build, struct error *err)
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

static int prepare_network(struct dockerfile_build *build, struct error *err)
{
    const struct context *context = build->context;
    const struct document *own = build->spec->policy;
    const char *tenant = caller_tenant(context->caller);
    auto_document struct document ceiling = { 0 };
    int rc = tenant ? tenant_load_ceiling(context->store, tenant, &ceiling, err) : 0;
    if (rc < 0)
        return rc;

    auto_policy struct policy *policy = NULL;
    rc = policy_parse_under(document_text(own), buf_span(&ceiling.text), &policy, err);
    if (rc < 0 || policy_allows_nothing(policy))
        return rc;

    auto_buf struct buf authorities = { 0 };
    rc = network_read_authorities(&authorities, err);
    if (rc < 0)
        return rc;

    /* Otherwise every connection is passed on as it is, and the image's own roots decide. */
    build->shares_trust = authorities.len || policy_has_guards(policy) ||
                          (policy->ceiling && policy_has_guards(policy->ceiling));
    rc = network_prepare(own, &ceiling, build->job, &build->policy, err);
    /* Its message may quote the ceiling. */
    return tenant && rc < 0 ? ERR_INTERNAL : rc;
}

static int prepare_machine(struct dockerfile_build *build, struct error *err)
{
    const struct dockerfile_spec *spec = build->spec;
    build->size.vcpus = spec->vcpus ?: DEFAULT_VCPUS;
    build->size.memory_bytes = spec->memory_bytes ?: BUILD_MEMORY_BYTES;
    int rc =
        machine_check_size(build->size.vcpus, build->size.memory_bytes, DEFAULT_DISK_BYTES, err);
    if (rc == 0 && spec->policy)
        rc = prepare_network(build, err);
    if (rc < 0)
        return rc;
    return context_check_host(build->context, !build->fetcher, err);
}

static int digest_inputs(const struct dockerfile_build *build, char out[DIGEST_SIZE],
                         struct error *err)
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

int dockerfile_build_prepare(struct dockerfile_build *build, struct error *err)
{
    int rc = read_files(build, err);
    if (rc < 0)
        return rc;

    rc = prepare_machine(build, err);
    if (rc < 0)
        return rc;

    const struct dockerfile_spec *spec = build->spec;
    struct dockerfile dockerfile = { buf_span(&build->text), spec->arguments, spec->target };
    auto_dockerfile_plan struct dockerfile_plan plan = { 0 };
    rc = dockerfile_plan(&dockerfile, &plan, err);
    if (rc == 0)
        rc = bases_resolve(build->context, build->fetcher, dockerfile.text, &plan, &build->bases,
                           &build->pinned_text, err);
    if (rc < 0)
        return fail(err, rc, "%.100s: %s", build->path.data, err->message);

    COPY_SPAN(build->target, plan.target);
    build->may_reuse_result = !spec->skips_cache && !plan.may_add_urls;
    return digest_inputs(build, build->inputs, err);
}

static int run_builder(const struct dockerfile_build *build, int layer_fd, struct buf *settings,
                       char machine_id[ID_SIZE], struct error *err)
{
    const struct context *context = build->context;
    const struct dockerfile_spec *spec = build->spec;
    struct image image;
    int rc = image_ensure(context, BUILDER_IMAGE, &image, err);
    if (rc < 0)
        return rc;

    auto_builder struct builder builder = NO_BUILDER;
    struct builder_spec builder_spec = { image.digest,
                                         caller_tenant(context->caller) ?: build->folder,
                                         build->size, build->room_bytes };
    rc = builder_start(context->paths, &builder_spec, &builder, err);
    if (rc < 0)
        return rc;

    memcpy(machine_id, builder.machine.id, ID_SIZE);
    rc = bases_load(context, &build->bases, &builder, err);
    if (rc < 0)
        return rc;

    struct builder_job job = {
        .dockerfile = { buf_span(&build->pinned_text), spec->arguments,
                        spec->target ? build->target : NULL },
        .context = &build->files,
        .policy = &build->policy,
        .shares_trust = build->shares_trust,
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

int dockerfile_build_run(struct dockerfile_build *build, char image[DIGEST_SIZE],
                         char machine_id[ID_SIZE], struct error *err)
{
    const struct context *context = build->context;
    auto_close int layer_fd = service_create_unnamed_file(context->service, err);
    if (layer_fd < 0)
        return layer_fd;

    auto_buf struct buf settings = { 0 };
    int rc = run_builder(build, layer_fd, &settings, machine_id, err);
    if (rc < 0)
        return rc;

    char inputs[DIGEST_SIZE];
    struct error ignored;
    if (digest_inputs(build, inputs, &ignored) < 0 || strcmp(inputs, build->inputs) != 0)
        COPY_TEXT(build->inputs, machine_id);

    struct conversion conversion = { .layer_count = 1,
                                     .packed_bytes = sparse_size(layer_fd),
                                     .room_bytes = build->room_bytes,
                                     .open_layer = reopen_layer,
                                     .data = &layer_fd,
                                     .settings = buf_span(&settings),
                                     .on_progress = image_progress(context) };
    return image_convert(context->paths, &conversion, image, err);
}
