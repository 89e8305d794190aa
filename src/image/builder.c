#include "image/builder.h"

#include "base/helpers.h"
#include "base/text.h"
#include "blobs/digest.h"
#include "blobs/sparse.h"
#include "image/export.h"
#include "image/limits.h"
#include "image/manifest.h"
#include "sandbox/copy.h"
#include "sandbox/files.h"

#include <fcntl.h>

/* The one folder of a guest that is no overlay, and so can hold buildah's own overlays. */
#define STORAGE "/var/lib/docker"
/* It pipes each layer between processes, and every switch empties an emulator's caches. */
#define BUILDAH "chrt --batch 0 buildah --root " STORAGE "/buildah --storage-driver overlay "
#define WORK "/build"
#define TRUSTING_RUNTIME WORK "/crun"
#define RESULT "localhost/result"

/* A step sees these under /dev, which is part of no layer. */
#define TRUST_FOLDER "/dev/shm/cordon"
#define TRUST_BUNDLE TRUST_FOLDER "/ca-certificates.crt"
#define APT_SETTINGS TRUST_FOLDER "/apt.conf"
#define WGET_SETTINGS TRUST_FOLDER "/wgetrc"

#define CACHE_DISK_BYTES (UINT64_C(64) << 30)

/* Its RUN --mount=type=cache folders are among its temporary files. */
static const char environment[] = "TMPDIR=" STORAGE;

/* As in a sandbox, these override an image's own. */
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE",     "CURL_CA_BUNDLE",      "REQUESTS_CA_BUNDLE", "PIP_CERT",  "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE",      "DENO_CERT",
};

/* These give way to an image's own, whose files can hold other settings. */
#define SETTINGS_VARIABLES "\"APT_CONFIG=" APT_SETTINGS "\",\"WGETRC=" WGET_SETTINGS "\""

static struct start start_of(const struct words *words)
{
    return (struct start){ TASK_PROGRAM, .user = span_of("root"), .folder = span_of("/"),
                           .arguments = buf_span(&words->text),
                           .environment = { environment, sizeof(environment) } };
}

static int keep_output(void *output, struct span bytes, struct error *err)
{
    if (((struct buf *)output)->len + bytes.len > MAX_DOCUMENT_BYTES)
        return fail(err, ERR_GUEST_FAILED, "the builder's answer is too long");
    buf_add_span(output, bytes);
    return 0;
}

/* `line` has space-separated words, and `last` may add one that can be any text. */
static int ask(const struct builder *builder, const char *line, const char *last,
               struct buf *output, struct error *err)
{
    auto_words struct words words = { 0 };
    words_add_all(&words, line);
    if (last)
        words_add(&words, "%s", last);
    if (words.text.failed)
        return fail_memory(err);

    struct start start = start_of(&words);
    struct transfer transfer = { .write = output ? keep_output : NULL,
                                 .data = output,
                                 .timeout_ms = IMAGE_TRANSFER_TIMEOUT_MS };
    int rc = transfer_run(&builder->machine, &start, &transfer, err);
    if (rc < 0)
        return fail(err, ERR_GUEST_FAILED, "in the builder: %s", err->message);
    if (!output)
        return 0;

    buf_truncate(output, text_trim_end(buf_span(output)).len);
    return output->failed ? fail_memory(err) : 0;
}

/* On a copy, because buildah does not sync its layers: after a crash they could be empty. */
static int open_disk(struct builder *builder, struct boot *boot, struct error *err)
{
    int folder_fd = builder->paths->builds_fd;
    auto_close int fd = openat(folder_fd, builder->cache.text, O_RDONLY | O_CLOEXEC);
    uint64_t wanted_bytes = disk_bytes_for_room(builder->room_bytes, CACHE_DISK_BYTES);
    /* One that is half full starts afresh, and so does one whose size no longer suits the quota. */
    if (fd >= 0 && sparse_stored_bytes(fd) <= MIN(sparse_size(fd), wanted_bytes) / 2 &&
        sparse_size(fd) >= wanted_bytes / 2 && sparse_size(fd) <= 2 * wanted_bytes)
        return draft_copy(fd, folder_fd, &builder->disk, err);

    boot->format_bytes = wanted_bytes;
    return draft_create(folder_fd, &builder->disk, err);
}

int builder_start(const struct paths *paths, const struct builder_spec *spec, struct builder *out,
                  struct error *err)
{
    out->paths = paths;
    out->room_bytes = spec->room_bytes;
    out->cache = cache_name(spec->owner, spec->image, "the steps");
    struct boot size = spec->size;
    int rc = open_disk(out, &size, err);
    if (rc < 0)
        return rc;

    rc = machine_boot(paths, &out->disk, spec->image, size, &out->machine, err);
    /* A cache that is broken must not fail the next build too. */
    if (rc == 0)
        rc = ask(out, "mkdir -p " WORK, NULL, NULL, err);
    if (rc < 0) {
        machine_end(&out->machine);
        unlinkat(paths->builds_fd, out->cache.text, 0);
    }
    return rc;
}

static int save_cache(struct builder *builder, struct error *err)
{
    int rc = ask(builder, "rm -rf " WORK, NULL, NULL, err);
    if (rc < 0)
        return rc;

    auto_close int freeze_fd = machine_freeze(&builder->machine, err);
    machine_end(&builder->machine);
    if (freeze_fd < 0)
        return freeze_fd;

    int folder_fd = builder->paths->builds_fd;
    if (fsync(builder->disk.fd) < 0 ||
        renameat(folder_fd, draft_name(builder->disk.id).text, folder_fd, builder->cache.text) < 0)
        return fail_errno(err, -errno, "cannot keep the cache");
    return 0;
}

void builder_end(struct builder *builder)
{
    struct error ignored;
    if (builder->machine.pid)
        save_cache(builder, &ignored);
    machine_end(&builder->machine);
    if (builder->paths)
        draft_discard(builder->paths->builds_fd, &builder->disk);
}

struct base_name builder_base_name(const char *digest)
{
    struct base_name name;
    snprintf(name.text, sizeof(name.text), "localhost/base:%.*s", DIGEST_SIZE - 1, digest);
    return name;
}

int builder_has_base(const struct builder *builder, const char *digest, struct error *err)
{
    auto_buf struct buf tags = { 0 };
    int rc = ask(builder, BUILDAH "images --format {{.Tag}}", NULL, &tags, err);
    return rc < 0 ? rc : strstr(buf_span(&tags).data, digest) != NULL;
}

int builder_add_base(const struct builder *builder, const char *digest, int folder_fd,
                     struct error *err)
{
    struct own_fd_path source = own_fd_path(folder_fd);
    struct copy copy = { source.text, WORK "/base", .user = "root" };
    int rc = copy_run(&builder->machine, &copy, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf id = { 0 };
    rc = ask(builder, BUILDAH "pull --quiet dir:" WORK "/base", NULL, &id, err);
    if (rc < 0)
        return rc;
    if (!is_digest(buf_span(&id).data))
        return fail(err, ERR_GUEST_FAILED, "the builder gave no id for an image");

    char line[sizeof(BUILDAH) + DIGEST_SIZE + 16];
    snprintf(line, sizeof(line), BUILDAH "tag %s", id.data);
    rc = ask(builder, line, builder_base_name(digest).text, NULL, err);
    if (rc < 0)
        return rc;
    return ask(builder, "rm -rf " WORK "/base", NULL, NULL, err);
}

static int write_text(const struct builder *builder, const char *path, struct span text,
                      struct error *err)
{
    struct transfer transfer = { { text }, .timeout_ms = IMAGE_TRANSFER_TIMEOUT_MS };
    return files_write(&builder->machine, path, NULL, &transfer, err);
}

/*
 * buildah's own --env would also go into the image, in place of what its base has set. This adds
 * the variables to a step's configuration, in which "cwd" follows the end of "env". Of two with one
 * name, crun takes the last.
 */
static int write_trusting_runtime(const struct builder *builder, struct error *err)
{
    auto_buf struct buf script = { 0 };
    buf_add_str(&script, "#!/bin/sh -e\ncase \" $* \" in *\" create \"*) sed -i '");
    buf_add_str(&script, "s|\"env\":\\[|&" SETTINGS_VARIABLES ",|; s|],\"cwd\":|");
    for (size_t i = 0; i < ARRAY_LEN(bundle_variables); i++)
        buf_printf(&script, ",\"%s=" TRUST_BUNDLE "\"", bundle_variables[i]);
    buf_add_str(&script, "&|' config.json; esac\nexec crun \"$@\"\n");
    if (script.failed)
        return fail_memory(err);

    struct transfer transfer = { { buf_span(&script) }, .timeout_ms = IMAGE_TRANSFER_TIMEOUT_MS };
    return files_write(&builder->machine, TRUSTING_RUNTIME, &(uint64_t){ 0755 }, &transfer, err);
}

static int share_trust(const struct builder *builder, struct error *err)
{
    int rc = write_text(builder, APT_SETTINGS,
                        span_of("Acquire::https::CaInfo \"" TRUST_BUNDLE "\";\n"), err);
    if (rc < 0)
        return rc;

    rc = write_text(builder, WGET_SETTINGS, span_of("ca_certificate = " TRUST_BUNDLE "\n"), err);
    if (rc < 0)
        return rc;

    rc = write_trusting_runtime(builder, err);
    if (rc < 0)
        return rc;
    return ask(builder, "cp /etc/ssl/certs/ca-certificates.crt " TRUST_BUNDLE, NULL, NULL, err);
}

static int send_inputs(const struct builder *builder, const struct builder_job *job,
                       struct error *err)
{
    int rc =
        build_context_send(job->context, &builder->machine, WORK "/context", job->on_progress, err);
    if (rc < 0)
        return rc;

    rc = write_text(builder, WORK "/Dockerfile", job->dockerfile.text, err);
    if (rc < 0)
        return rc;

    rc = job->policy->len ? machine_set_policy(&builder->machine, job->policy, err) : 0;
    if (rc < 0)
        return rc;
    return job->shares_trust ? share_trust(builder, err) : 0;
}

/*
 * As under Docker, each step has namespaces of its own, so what it starts ends with it, and it has
 * Docker's capabilities. The machine is the boundary, so it needs no seccomp filter and no cgroup.
 * Docker's format has SHELL.
 */
static void add_build_words(const struct builder_job *job, struct words *words)
{
    words_add_all(words, BUILDAH "build --layers --format docker --pull=never --force-rm "
                                 "--identity-label=false --ignorefile /dev/null "
                                 "--isolation oci --network host --security-opt seccomp=unconfined "
                                 "--runtime-flag cgroup-manager=disabled "
                                 "--cap-add AUDIT_WRITE,MKNOD,NET_RAW "
                                 "--file " WORK "/Dockerfile --tag " RESULT);
    words_add(words, "--runtime=%s", job->shares_trust ? TRUSTING_RUNTIME : "crun");
    struct span arguments = job->dockerfile.arguments;
    for (const char *argument; (argument = strings_next(&arguments));)
        words_add(words, "--build-arg=%s", argument);
    if (job->dockerfile.target)
        words_add(words, "--target=%s", job->dockerfile.target);
    if (job->skips_cache)
        words_add(words, "--no-cache");
    if (job->shares_trust)
        words_add(words, "--volume=" TRUST_FOLDER ":" TRUST_FOLDER ":ro");
    words_add(words, WORK "/context");
}

static int run_steps(const struct builder *builder, const struct builder_job *job,
                     struct error *err)
{
    auto_words struct words words = { 0 };
    add_build_words(job, &words);
    if (words.text.failed)
        return fail_memory(err);

    auto_exec struct exec exec = NO_EXEC;
    struct exec_spec spec = { start_of(&words), job->timeout_ms };
    int rc =
        exec_run(&builder->machine, &spec, &(struct exec_input){ 0 }, &job->handler, &exec, err);
    if (rc < 0)
        return rc;
    if (exec.ending == ENDING_TIMED_OUT)
        return fail(err, ERR_GUEST_FAILED, "the build timed out (see --timeout)");
    if (exec.ending == ENDING_OUT_OF_MEMORY)
        return fail(err, ERR_GUEST_FAILED, "the build ran out of memory (see --memory)");
    if (ending_exit_code(exec.ending, exec.value))
        return fail(err, ERR_GUEST_FAILED, "the build failed");
    return 0;
}

static int read_settings(const struct builder *builder, struct buf *out, struct error *err)
{
    auto_buf struct buf config = { 0 };
    int rc =
        ask(builder, BUILDAH "inspect --type image --format {{.Config}}", RESULT, &config, err);
    if (rc < 0)
        return rc;
    return config_parse(buf_span(&config), out, err);
}

static int export_files(const struct builder *builder, int layer_fd, struct error *err)
{
    auto_buf struct buf container = { 0 };
    int rc = ask(builder, BUILDAH "from --pull=never", RESULT, &container, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf folder = { 0 };
    rc = ask(builder, BUILDAH "mount", buf_span(&container).data, &folder, err);
    if (rc < 0)
        return rc;

    char digest[DIGEST_SIZE];
    rc = export_layer(&builder->machine, buf_span(&folder).data,
                      disk_bytes_for_room(builder->room_bytes, MAX_UNPACKED_BYTES), layer_fd,
                      digest, err);
    if (rc < 0)
        return rc;
    return ask(builder, BUILDAH "rm --all", NULL, NULL, err);
}

int builder_run(const struct builder *builder, const struct builder_job *job, int layer_fd,
                struct buf *settings, struct error *err)
{
    int rc = send_inputs(builder, job, err);
    if (rc < 0)
        return rc;

    rc = run_steps(builder, job, err);
    if (rc < 0)
        return rc;

    rc = read_settings(builder, settings, err);
    if (rc < 0)
        return rc;

    job->on_progress("storing the image...");
    return export_files(builder, layer_fd, err);
}
