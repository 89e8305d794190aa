/* Admitting a job, and starting its process. */
#include "service/images/jobs.h"

#include "base/helpers.h"
#include "base/io.h"
#include "base/memory_file.h"
#include "base/time.h"
#include "blobs/locks.h"
#include "image/limits.h"
#include "image/reference.h"
#include "service/context.h"
#include "service/images/dockerfile_build.h"
#include "service/tenants/tenants.h"

#include <inttypes.h>

enum {
    MAX_TENANT_IMAGES = 500,
    PULL_WAIT_MS = 10 * 60 * 1000,
    LOOK_EVERY_MS = 200
};

/* At most, a pull runs a fetcher and a converter, and a build also a builder. */
static const struct {
    const char *name, *action;
    uint64_t memory_bytes;
} kinds[] = {
    [JOB_PULL] = { "pull", "image.pull", 2 * DEFAULT_MEMORY_BYTES },
    [JOB_IMPORT] = { "import", "image.import", 2 * DEFAULT_MEMORY_BYTES },
    [JOB_BUILD] = { "build", "image.build", 2 * DEFAULT_MEMORY_BYTES + BUILD_MEMORY_BYTES },
};

static int check_build(const struct context *context, const struct image_job_spec *spec,
                       struct error *err)
{
    bool leaves_folder = span_starts(spec->file, "/");
    for (struct span rest = spec->file, component; rest.len;) {
        span_cut(&rest, '/', &component);
        leaves_folder |= span_is(component, "..");
    }
    if (leaves_folder)
        return fail(err, ERR_INVALID, "file must be a path within the upload");
    if (!spec->policy.len)
        return 0;

    auto_document struct document policy = { 0 };
    buf_add_span(&policy.text, spec->policy);
    if (policy.text.failed)
        return fail_memory(err);
    return tenant_check_policy(context->store, context->caller->tenant.name, &policy, err);
}

static int name_row(const struct image_job_spec *spec, struct image_row *row, struct error *err)
{
    if (spec->kind != JOB_PULL) {
        int rc = is_reference(spec->name.data) ? 0 : image_check_new_name(spec->name.data, err);
        if (rc < 0)
            return rc;
        if (strchr(spec->name.data, '@'))
            return fail(err, ERR_INVALID, "name cannot have a digest");
        return tenant_image_spell(spec->name.data, row->name, err);
    }

    struct reference reference;
    int rc = reference_parse_registry(spec->name.data, &reference, err);
    if (rc == 0)
        COPY_TEXT(row->name, reference.text);
    return rc;
}

static int describe(const struct context *context, const struct image_job_spec *spec,
                    struct image_row *row, struct error *err)
{
    int rc = name_row(spec, row, err);
    if (rc == 0 && spec->kind == JOB_BUILD)
        rc = check_build(context, spec, err);
    if (rc < 0)
        return rc;

    COPY_TEXT(row->tenant, context->caller->tenant.name);
    COPY_TEXT(row->kind, kinds[spec->kind].name);
    COPY_TEXT(row->state, IMAGE_RUNNING);
    row->memory_bytes = kinds[spec->kind].memory_bytes;
    row->created_ms = row->used_ms = wall_ms();
    return object_id_new(JOB_ID_PREFIX, row->id, err);
}

static int check_quotas(const struct context *context, struct error *err)
{
    const struct tenant *tenant = &context->caller->tenant;
    uint64_t count;
    int rc = image_rows_count(context->store, tenant->name, &count, err);
    if (rc < 0)
        return rc;
    if (count > MAX_TENANT_IMAGES)
        return fail(err, ERR_OVER_QUOTA, "the tenant may have %d images", MAX_TENANT_IMAGES);

    struct load asked = { .sandboxes = 1, .memory_bytes = 1, .snapshot_bytes = 1 };
    return quota_check(context->store, tenant, asked, err);
}

/* Returns 1 if `row` has become that of the same pull. One with a login is its own. */
static int join_pull(const struct context *context, const struct image_job_spec *spec,
                     struct image_row *row, struct error *err)
{
    if (spec->kind != JOB_PULL || spec->logins.len)
        return 0;

    struct image_row running;
    int rc = image_row_find_by_name(context->store, row->tenant, row->name, IMAGE_RUNNING, &running,
                                    err);
    if (rc == 0)
        rc = image_job_reconcile(context, &running, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;
    if (strcmp(running.state, IMAGE_RUNNING) != 0 || strcmp(running.kind, row->kind) != 0)
        return 0;

    rc = image_row_note_use(context->store, running.id, row->is_kept, err);
    running.is_kept |= row->is_kept;
    *row = running;
    return rc < 0 ? rc : 1;
}

static int add_row(const struct context *context, const struct image_job_spec *spec,
                   const struct image_row *row, struct error *err)
{
    int rc = image_row_add(context->store, row, err);
    if (rc < 0)
        return rc;

    rc = check_quotas(context, err);
    if (rc < 0)
        return rc;
    return context_audit(context, row->tenant, kinds[spec->kind].action, row->id, row->name, err);
}

/* Returns what join_pull() does. */
static int admit(const struct context *context, const struct image_job_spec *spec,
                 struct image_row *row, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = tenant_row_check_active(context->store, row->tenant, err);
    if (rc < 0)
        return rc;

    int has_joined = join_pull(context, spec, row, err);
    rc = has_joined ? has_joined : add_row(context, spec, row, err);
    if (rc < 0)
        return rc;

    rc = store_commit(&transaction, err);
    return rc < 0 ? rc : has_joined;
}

int image_job_read_room(const struct context *context, uint64_t *bytes, struct error *err)
{
    const struct tenant *tenant = &context->caller->tenant;
    struct load load;
    int rc = quota_read_load(context->store, tenant->name, true, &load, err);
    if (rc < 0)
        return rc;
    if (load.snapshot_bytes >= tenant->max_snapshot_bytes)
        return fail(err, ERR_OVER_QUOTA, "the tenant has no room left for an image");
    *bytes = tenant->max_snapshot_bytes - load.snapshot_bytes;
    return 0;
}

/* Returns a file that holds it. */
static int store_upload(const struct context *context, const struct upload *upload,
                        struct error *err)
{
    uint64_t room_bytes, total_bytes = 0;
    int rc = image_job_read_room(context, &room_bytes, err);
    if (rc < 0)
        return rc;

    auto_close int fd = service_create_unnamed_file(context->service, err);
    if (fd < 0)
        return fd;

    struct span bytes;
    while ((rc = upload->read(upload->data, &bytes)) == 0 && bytes.len) {
        total_bytes += bytes.len;
        if (total_bytes > MAX_DOWNLOAD_BYTES)
            return fail(err, ERR_TOO_LARGE, "an upload has at most %" PRIu64 " GiB",
                        MAX_DOWNLOAD_BYTES >> 30);
        if (total_bytes > room_bytes)
            return fail(err, ERR_OVER_QUOTA, "the tenant has room for %" PRIu64 " more bytes",
                        room_bytes);
        rc = io_write(fd, bytes);
        if (rc < 0)
            return fail_errno(err, rc, "cannot store an upload");
    }
    if (rc < 0)
        return rc;
    if (!total_bytes)
        return fail(err, ERR_INVALID, "the body must be a tarball");

    lseek(fd, 0, SEEK_SET);
    return take_fd(&fd);
}

/* Returns a file in memory, since a spec can hold secrets. */
static int store_spec(const struct image_job_spec *spec, struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    image_job_spec_encode(spec, &bytes);
    if (bytes.failed)
        return fail_memory(err);

    int fd = memory_file_of("image job", buf_span(&bytes));
    return fd < 0 ? fail_errno(err, fd, "cannot start a job") : fd;
}

/* It gets all of this process's, from which the ceiling's values come. */
static void add_environment(const struct paths *paths, struct words *out)
{
    machine_add_path_settings(out, paths);
    size_t paths_len = out->text.len;
    for (char **variable = environ; *variable; variable++) {
        struct span name = { *variable, strcspn(*variable, "=") };
        if (!strings_find_value((struct span){ out->text.data, paths_len }, name))
            words_add(out, "%s", *variable);
    }
}

static int spawn(const struct paths *paths, const struct image_job_spec *spec,
                 const struct image_row *row, int upload_fd, int lock_fd, struct error *err)
{
    auto_close int spec_fd = store_spec(spec, err);
    if (spec_fd < 0)
        return spec_fd;

    int fds[JOB_FD_FIRST_HELPER + HELPER_COUNT] = { -1,      -1,        STDERR_FILENO,
                                                    spec_fd, upload_fd, lock_fd };
    for (enum helper helper = 0; helper < HELPER_COUNT; helper++) {
        int fd = helper_fd(helper, err);
        if (fd < 0)
            return fd;
        fds[JOB_FD_FIRST_HELPER + helper] = fd;
    }

    auto_words struct words environment = { 0 };
    add_environment(paths, &environment);
    char *argv[] = { "cordon-service", IMAGE_JOB_COMMAND, (char *)row->tenant, (char *)row->id,
                     NULL };
    pid_t pid = helper_spawn(
        HELPER_SERVICE,
        (struct launch){ NULL, argv, words_finish(&environment), fds, ARRAY_LEN(fds) }, err);
    if (pid < 0)
        return pid;
    /* It forks at once, so that nobody has to wait for the job itself. */
    return process_wait(pid) == 0 ? 0 : fail(err, ERR_INTERNAL, "a job did not start");
}

/* `row` says whether it is to be kept. */
static int start(const struct context *context, const struct image_job_spec *spec,
                 const struct upload *upload, struct image_row *row, struct error *err)
{
    int rc = describe(context, spec, row, err);
    if (rc < 0)
        return rc;

    rc = context_check_host(context, false, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = lock_name_try(context->paths->home_fd, row->id, err);
    if (lock_fd < 0)
        return lock_fd;

    rc = admit(context, spec, row, err);
    if (rc != 0)
        return MIN(rc, 0);

    auto_close int upload_fd = upload ? store_upload(context, upload, err) : -1;
    rc = upload && upload_fd < 0 ? upload_fd
                                 : spawn(context->paths, spec, row, upload_fd, lock_fd, err);
    struct error ignored;
    if (rc < 0)
        image_row_remove(context->store, row->id, &ignored);
    return rc;
}

int image_jobs_start(struct service *service, const struct caller *caller,
                     const struct image_job_spec *spec, const struct upload *upload,
                     struct image_row *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    *out = (struct image_row){ .is_kept = true };
    return start(&context, spec, upload, out, err);
}

int image_job_reconcile(const struct context *context, struct image_row *row, struct error *err)
{
    if (strcmp(row->state, IMAGE_RUNNING) != 0)
        return 0;

    auto_close int lock_fd = lock_name_try(context->paths->home_fd, row->id, err);
    if (lock_fd < 0)
        return lock_fd == ERR_BUSY ? 0 : lock_fd;

    int rc = image_row_fail(context->store, row->id, "its job was cut off: start it again", err);
    if (rc < 0)
        return rc;
    return image_row_find(context->store, row->tenant, row->id, row, err);
}

static int look_again(const struct context *context, struct image_row *row, struct error *err)
{
    if (!service_sleep(context->service, LOOK_EVERY_MS))
        return fail(err, ERR_SHUTTING_DOWN, "the server is stopping, and the pull goes on");

    int rc = image_row_find(context->store, row->tenant, row->id, row, err);
    if (rc < 0)
        return rc;
    return image_job_reconcile(context, row, err);
}

int image_job_pull_and_wait(const struct context *context, const char *reference, struct error *err)
{
    struct image_row row = { 0 };
    int rc =
        start(context, &(struct image_job_spec){ JOB_PULL, span_of(reference) }, NULL, &row, err);
    uint64_t deadline_us = monotonic_us() + PULL_WAIT_MS * UINT64_C(1000);
    while (rc == 0 && strcmp(row.state, IMAGE_RUNNING) == 0) {
        if (monotonic_us() > deadline_us)
            return fail(err, ERR_TRY_AGAIN, "its image is still being pulled (%s): try again",
                        row.id);
        rc = look_again(context, &row, err);
    }
    /* Another pull has replaced it, or the tenant has removed it. Its name will show which. */
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;
    if (strcmp(row.state, IMAGE_FAILED) == 0)
        return fail(err, ERR_SOURCE_FAILED, "%s", row.error);
    return 0;
}
