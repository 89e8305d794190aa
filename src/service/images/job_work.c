/* What a job does: the operator's pull or build, with a fetcher in place of the host's network. */
#include "base/folder.h"
#include "blobs/locks.h"
#include "blobs/sparse.h"
#include "image/convert.h"
#include "image/limits.h"
#include "sandbox/network.h"
#include "service/context.h"
#include "service/images/dockerfile_build.h"
#include "service/images/jobs.h"
#include "service/tenants/tenants.h"

#include <limits.h>

struct work_state {
    const struct context *context;
    const struct image_job_spec *spec;
    void (*on_output)(struct span bytes);
    struct image_row *row;
    uint64_t room_bytes;
    struct fetcher fetcher;
    int folder_fd; /* Gets what the fetcher hands over. */
};

/* It may reach all that the ceiling allows, as the fetch of a sandbox's source may. */
static int prepare_network(const struct context *context, const char *job, struct buf *request,
                           struct error *err)
{
    auto_document struct document ceiling = { 0 };
    auto_document struct document widest = { 0 };
    int rc = tenant_load_ceiling(context->store, context->caller->tenant.name, &ceiling, err);
    if (rc < 0)
        return rc;

    rc = document_mirror(&ceiling, &widest, err);
    if (rc < 0)
        return rc;
    return network_prepare(&widest, &ceiling, job, request, err);
}

static int start_fetcher(struct work_state *state, struct error *err)
{
    const struct context *context = state->context;
    auto_buf struct buf policy = { 0 };
    int rc = prepare_network(context, state->row->id, &policy, err);
    if (rc < 0)
        return rc;

    struct image image;
    rc = image_ensure(context, BUILDER_IMAGE, &image, err);
    if (rc < 0)
        return rc;

    struct fetcher_spec spec = { image.digest, &policy, state->spec->logins,
                                 MIN(state->room_bytes, MAX_DOWNLOAD_BYTES) };
    if (state->spec->kind == JOB_IMPORT)
        spec.archive_bytes = sparse_size(JOB_FD_UPLOAD);
    if (state->spec->kind == JOB_PULL)
        spec.cache = cache_name(state->row->tenant, image.digest, state->row->name);
    return fetcher_start(context->paths, &spec, &state->fetcher, err);
}

/* Returns what image_retain() does, or ERR_NOT_FOUND. Another tenant's is never taken. */
static int reuse_image(const struct work_state *state, struct error *err)
{
    struct image_row earlier;
    int rc = image_row_find_alike(state->context->store, state->row, &earlier, err);
    if (rc < 0)
        return rc;

    COPY_TEXT(state->row->image, earlier.image);
    image_progress(state->context)("the tenant has this image already");
    return image_retain(state->context, earlier.image, err);
}

static int fetch_and_convert(struct work_state *state, const struct remote *remote,
                             struct error *err)
{
    const struct context *context = state->context;
    bool can_resume = state->spec->kind == JOB_PULL;
    int rc = can_resume ? fetcher_keep_layers(&state->fetcher, remote->digest, err) : 0;
    if (rc < 0)
        return rc;

    auto_download struct download download = NO_DOWNLOAD;
    download.folder_fd = dup(state->folder_fd);
    rc = download_run(context->paths, remote, image_progress(context), &download, err);
    if (rc < 0)
        return rc;

    fetcher_end(&state->fetcher);
    struct conversion conversion = conversion_of_download(&download, image_progress(context));
    conversion.room_bytes = state->room_bytes;
    return image_convert(context->paths, &conversion, state->row->image, err);
}

static int pull(struct work_state *state, struct error *err)
{
    auto_remote struct remote remote = NO_REMOTE;
    remote.fetcher = &state->fetcher;
    remote.reference.kind = REFERENCE_PATH;
    int rc = state->spec->kind == JOB_PULL
                 ? reference_parse_registry(state->row->name, &remote.reference, err)
                 : fetcher_put_archive(&state->fetcher, JOB_FD_UPLOAD, err);
    if (rc < 0)
        return rc;

    rc = remote_resolve(state->context->paths, &remote, err);
    if (rc < 0)
        return rc;

    COPY_TEXT(state->row->source, remote.digest);
    rc = reuse_image(state, err);
    if (rc == ERR_NOT_FOUND)
        rc = fetch_and_convert(state, &remote, err);
    if (rc >= 0 || download_failure_is_final(rc))
        fetcher_drop_layers(&state->fetcher);
    return rc;
}

static int keep_output(void *data, const struct exec_event *event, struct error *err)
{
    if (event->type == EXEC_STDOUT || event->type == EXEC_STDERR)
        ((struct work_state *)data)->on_output(event->bytes);
    return 0;
}

static int choose_policy(const struct work_state *state, struct document *out, struct error *err)
{
    const struct context *context = state->context;
    if (!state->spec->policy.len)
        return tenant_load_default_policy(context->store, context->caller->tenant.name, out, err);
    buf_add_span(&out->text, state->spec->policy);
    return out->text.failed ? fail_memory(err) : 0;
}

/* This process serves one job, so it can enter the folder. Then no message has the host's path. */
static int build(struct work_state *state, struct error *err)
{
    const struct image_job_spec *job = state->spec;
    int rc = fetcher_unpack(&state->fetcher, JOB_FD_UPLOAD, state->folder_fd, err);
    if (rc < 0)
        return rc;
    if (fchdir(state->folder_fd) < 0)
        return fail_errno(err, -errno, "cannot enter the upload");

    auto_document struct document policy = { 0 };
    rc = choose_policy(state, &policy, err);
    if (rc < 0)
        return rc;

    char file[PATH_MAX];
    snprintf(file, sizeof(file), "./%s", job->file.len ? job->file.data : "Dockerfile");
    struct dockerfile_spec spec = { .folder = ".",
                                    .file = file,
                                    .target = job->target.len ? job->target.data : NULL,
                                    .arguments = job->arguments,
                                    .skips_cache = job->skips_cache,
                                    .policy = policy.text.len ? &policy : NULL,
                                    .handler = { keep_output, .data = state } };
    auto_dockerfile_build struct dockerfile_build build = { state->context, &spec, state->row->id,
                                                            &state->fetcher, state->room_bytes };
    rc = dockerfile_build_prepare(&build, err);
    if (rc < 0)
        return rc;

    COPY_TEXT(state->row->source, build.inputs);
    rc = build.may_reuse_result ? reuse_image(state, err) : ERR_NOT_FOUND;
    if (rc != ERR_NOT_FOUND)
        return rc;

    char machine_id[ID_SIZE] = "";
    return dockerfile_build_run(&build, state->row->image, machine_id, err);
}

static int make_image(struct work_state *state, struct error *err)
{
    int rc = image_job_read_room(state->context, &state->room_bytes, err);
    if (rc < 0)
        return rc;

    /* Nothing of the tenant's has run yet, and the message may quote the ceiling. */
    rc = start_fetcher(state, err);
    if (rc < 0)
        return error_is_public(rc) ? ERR_INTERNAL : rc;

    auto_close int hold_fd = state->spec->kind == JOB_BUILD ? build(state, err) : pull(state, err);
    if (hold_fd < 0)
        return hold_fd;

    auto_close int fd = image_open(state->context->paths, state->row->image, err);
    if (fd < 0)
        return fd;
    state->row->stored_bytes = sparse_stored_bytes(fd);
    return take_fd(&hold_fd);
}

int image_job_work(const struct context *context, const struct image_job_spec *spec,
                   void (*on_output)(struct span bytes), struct image_row *row, struct error *err)
{
    /* The guest chooses the modes of the inner folder, and the sweep must open the outer one. */
    auto_close int lock_fd = lock_folder(context->paths->builds_fd, row->id, err);
    if (lock_fd < 0)
        return lock_fd;

    auto_close int folder_fd = folder_ensure(lock_fd, "files");
    if (folder_fd < 0)
        return fail_errno(err, folder_fd, "cannot create a folder in the cache");

    struct work_state state = { context, spec, on_output, row, 0, NO_FETCHER, folder_fd };
    int rc = make_image(&state, err);
    fetcher_end(&state.fetcher);
    if (rc < 0)
        job_report_blocked(context, row->id);
    folder_remove(context->paths->builds_fd, row->id);
    return rc;
}
