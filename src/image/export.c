#include "image/export.h"

#include "base/io.h"
#include "base/json.h"
#include "blobs/digest.h"
#include "blobs/sparse.h"
#include "image/limits.h"
#include "image/manifest.h"
#include "sandbox/files.h"

#include <fcntl.h>
#include <inttypes.h>

#define LAYER_DRAFT "layer"

struct layer_sink {
    int fd;
    uint64_t bytes, max_bytes;
    struct digester digester;
};

static int store_bytes(void *data, struct span bytes, struct error *err)
{
    struct layer_sink *sink = data;
    sink->bytes += bytes.len;
    if (sink->bytes > sink->max_bytes)
        return fail(err, ERR_TOO_LARGE, "its files are over %" PRIu64 " GiB",
                    sink->max_bytes >> 30);

    digester_add(&sink->digester, bytes);
    int rc = io_write(sink->fd, bytes);
    return rc < 0 ? fail_errno(err, rc, "cannot store a layer") : 0;
}

int export_layer(const struct machine *machine, const char *folder, uint64_t max_bytes, int fd,
                 char digest[DIGEST_SIZE], struct error *err)
{
    struct start start = { TASK_PACK_ROOT };
    if (folder)
        start.arguments = (struct span){ folder, strlen(folder) + 1 };
    struct layer_sink sink = { fd, 0, max_bytes, digester_new() };
    struct transfer transfer = { .write = store_bytes,
                                 .data = &sink,
                                 .timeout_ms = IMAGE_TRANSFER_TIMEOUT_MS };
    int rc = transfer_run(machine, &start, &transfer, err);
    bool has_digest = digester_finish(&sink.digester, digest);
    return rc == 0 && !has_digest ? fail_memory(err) : rc;
}

static int keep_settings(void *settings, struct span bytes, struct error *err)
{
    if (((struct buf *)settings)->len + bytes.len > 2 * MAX_IMAGE_SETTINGS_BYTES)
        return fail(err, ERR_TOO_LARGE, "its settings are too long");
    buf_add_span(settings, bytes);
    return 0;
}

static int read_settings(const struct machine *machine, struct buf *out, struct error *err)
{
    struct start start = { TASK_READ_FILE, .user = span_of("root"),
                           .arguments = { IMAGE_SETTINGS_FILE, sizeof(IMAGE_SETTINGS_FILE) } };
    struct transfer transfer = { .write = keep_settings,
                                 .data = out,
                                 .timeout_ms = IMAGE_TRANSFER_TIMEOUT_MS };
    int rc = transfer_run(machine, &start, &transfer, err);
    return rc == ERR_NOT_FOUND ? 0 : rc;
}

static void add_config(struct buf *json, struct span settings, const char *layer)
{
    auto_buf struct buf environment = { 0 };
    struct span user = span_of(""), folder = user, shell = user, triggers = user;
    struct span start = user, ready = user;
    buf_add_char(&environment, '[');
    for (struct span value, key; settings.len;) {
        span_cut(&settings, '\0', &value);
        span_cut(&value, '=', &key);
        if (span_is(key, "user")) {
            user = value;
        } else if (span_is(key, "workdir")) {
            folder = value;
        } else if (span_is(key, "shell")) {
            shell = value;
        } else if (span_is(key, "onbuild")) {
            triggers = value;
        } else if (span_is(key, "start")) {
            start = value;
        } else if (span_is(key, "ready")) {
            ready = value;
        } else if (span_is(key, "env")) {
            json_add_separator(&environment);
            json_add_string(&environment, value);
        }
    }
    buf_add_char(&environment, ']');

    buf_add_str(json, "{\"architecture\":\"amd64\",\"os\":\"linux\",\"config\":{");
    json_add_span_member(json, "User", user);
    json_add_span_member(json, "WorkingDir", folder);
    json_add_raw_member(json, "Shell", shell);
    json_add_raw_member(json, "OnBuild", triggers);
    json_add_raw_member(json, "Env", buf_span(&environment));
    if (start.len) {
        buf_add_str(json, ",\"Labels\":{");
        json_add_span_member(json, START_LABEL, start);
        json_add_span_member(json, READY_LABEL, ready);
        buf_add_char(json, '}');
    }
    buf_printf(json, "},\"rootfs\":{\"type\":\"layers\",\"diff_ids\":[\"sha256:%s\"]},", layer);
    buf_add_str(json, "\"history\":[{\"created\":\"1970-01-01T00:00:00Z\"}]}");
    json->failed |= environment.failed;
}

static void add_descriptor(struct buf *json, const char *kind, const char *digest, uint64_t bytes)
{
    buf_printf(json,
               "{\"mediaType\":\"application/vnd.docker.%s\",\"digest\":\"sha256:%s\","
               "\"size\":%" PRIu64 "}",
               kind, digest, bytes);
}

static int create_file(int folder_fd, const char *name, struct error *err)
{
    int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? fail_errno(err, -errno, "cannot create a file in the cache") : fd;
}

static int write_file(int folder_fd, const char *name, const struct buf *text, struct error *err)
{
    auto_close int fd = text->failed ? fail_memory(err) : create_file(folder_fd, name, err);
    if (fd < 0)
        return fd;
    int rc = io_write(fd, buf_span(text));
    return rc < 0 ? fail_errno(err, rc, "cannot write a file in the cache") : 0;
}

static int write_documents(int folder_fd, struct span settings, const char *layer,
                           uint64_t layer_bytes, struct error *err)
{
    auto_buf struct buf config = { 0 };
    char config_digest[DIGEST_SIZE];
    add_config(&config, settings, layer);
    digest_of(buf_span(&config), config_digest);
    int rc = write_file(folder_fd, config_digest, &config, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf manifest = { 0 };
    buf_add_str(&manifest, "{\"schemaVersion\":2,\"mediaType\":"
                           "\"application/vnd.docker.distribution.manifest.v2+json\",\"config\":");
    add_descriptor(&manifest, "container.image.v1+json", config_digest, config.len);
    buf_add_str(&manifest, ",\"layers\":[");
    add_descriptor(&manifest, "image.rootfs.diff.tar", layer, layer_bytes);
    buf_add_str(&manifest, "]}");
    return write_file(folder_fd, "manifest.json", &manifest, err);
}

int export_image(const struct paths *paths, const char *image, uint64_t max_bytes, int folder_fd,
                 struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    struct boot boot = { DEFAULT_VCPUS, DEFAULT_MEMORY_BYTES, DEFAULT_DISK_BYTES };
    int rc = machine_boot(paths, NULL, image, boot, &machine, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf settings = { 0 };
    rc = read_settings(&machine, &settings, err);
    if (rc < 0)
        return rc;

    auto_close int fd = create_file(folder_fd, LAYER_DRAFT, err);
    if (fd < 0)
        return fd;

    char layer[DIGEST_SIZE];
    rc = export_layer(&machine, NULL, max_bytes, fd, layer, err);
    if (rc < 0)
        return rc;
    if (renameat(folder_fd, LAYER_DRAFT, folder_fd, layer) < 0)
        return fail_errno(err, -errno, "cannot store a layer");
    return write_documents(folder_fd, buf_span(&settings), layer, sparse_size(fd), err);
}
