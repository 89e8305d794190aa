#include "image/download.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/time.h"
#include "blobs/digest.h"
#include "blobs/locks.h"
#include "image/gunzip.h"
#include "image/limits.h"
#include "image/skopeo.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define INDEX_FILE "index.json"
#define BLOBS_FOLDER "blobs"

enum {
    REPORT_INTERVAL_US = 2000000,
    STALL_SECONDS = 300,
    ABANDONED_SECONDS = 2 * 86400
};

void remote_close(struct remote *remote)
{
    close_fd(&remote->path_fd);
    close_fd(&remote->unzipped_fd);
    buf_free(&remote->manifest);
}

/* Whoever changes a layout writes its index. */
static int read_stamp(const struct remote *remote, char stamp[DIGEST_SIZE], struct error *err)
{
    const char *name = remote->reference.kind == REFERENCE_LAYOUT ? INDEX_FILE : "";
    struct stat info;
    if (fstatat(remote->path_fd, name, &info, AT_EMPTY_PATH) < 0)
        return fail(err, ERR_INVALID, "it has no " INDEX_FILE ", so it is not an OCI layout");
    if (!S_ISREG(info.st_mode))
        return fail(err, ERR_INVALID, "it is not a regular file");

    int64_t facts[] = { (int64_t)info.st_dev, (int64_t)info.st_ino, info.st_size,
                        info.st_ctim.tv_sec, info.st_ctim.tv_nsec };
    digest_of((struct span){ (const char *)facts, sizeof(facts) }, stamp);
    return 0;
}

int remote_open(const struct reference *reference, struct remote *out, struct error *err)
{
    out->reference = *reference;
    if (reference->kind == REFERENCE_REGISTRY)
        return 0;

    struct stat info;
    out->path_fd = open(reference->location, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (out->path_fd < 0 || fstat(out->path_fd, &info) < 0)
        return fail_errno(err, -errno, "it does not open");
    if (reference->kind == REFERENCE_PATH)
        out->reference.kind = S_ISDIR(info.st_mode) ? REFERENCE_LAYOUT : REFERENCE_PATH;
    return read_stamp(out, out->stamp, err);
}

static struct skopeo_source source_of(const struct remote *remote, int folder_fd)
{
    const char *digest = remote->digest[0] ? remote->digest : NULL;
    int path_fd = remote->unzipped_fd >= 0 ? remote->unzipped_fd : remote->path_fd;
    return (struct skopeo_source){ &remote->reference, digest, path_fd, folder_fd,
                                   remote->fetcher };
}

/* A file of `docker save` can be both kinds of archive, and skopeo reads Docker's in place. */
static int read_archive_manifest(struct remote *remote, int folder_fd, struct error *err)
{
    struct skopeo_source source = source_of(remote, folder_fd);
    remote->reference.kind = REFERENCE_DOCKER_ARCHIVE;
    int rc = skopeo_read_manifest(&source, &remote->manifest, err);
    if (rc != ERR_SOURCE_FAILED || !strstr(err->message, "file does not exist"))
        return rc;

    remote->reference.kind = REFERENCE_OCI_ARCHIVE;
    source.path_fd = remote->path_fd;
    close_fd(&remote->unzipped_fd);
    rc = skopeo_read_manifest(&source, &remote->manifest, err);
    if (rc == ERR_SOURCE_FAILED && strstr(err->message, INDEX_FILE))
        return fail(err, ERR_INVALID, "it is neither from `docker save` nor an OCI archive%s",
                    remote->fetcher ? "" : " (for a tarball of files, use `cordon image import`)");
    return rc;
}

static int read_manifest(struct remote *remote, int folder_fd, struct error *err)
{
    /* The skopeo of Debian 12 misreads what `docker save | gzip` writes. */
    bool may_be_dockers = remote->path_fd >= 0 && remote->reference.kind != REFERENCE_OCI_ARCHIVE;
    if (may_be_dockers && is_gzipped(remote->path_fd)) {
        int fd = gunzip(remote->path_fd, folder_fd, err);
        if (fd < 0)
            return fd;
        remote->unzipped_fd = fd;
    }

    if (remote->reference.kind == REFERENCE_PATH)
        return read_archive_manifest(remote, folder_fd, err);
    struct skopeo_source source = source_of(remote, folder_fd);
    return skopeo_read_manifest(&source, &remote->manifest, err);
}

int remote_resolve(const struct paths *paths, struct remote *remote, struct error *err)
{
    char id[ID_SIZE];
    int rc = id_new(id, err);
    if (rc < 0)
        return rc;

    auto_close int folder_fd = folder_ensure(paths->downloads_fd, id);
    if (folder_fd < 0)
        return fail_errno(err, folder_fd, "cannot create a folder in the cache");

    rc = read_manifest(remote, folder_fd, err);
    folder_remove(paths->downloads_fd, id);
    if (rc < 0)
        return rc;

    digest_of(buf_span(&remote->manifest), remote->digest);
    const char *wanted = remote->reference.digest;
    if (wanted[0] && strcmp(wanted, remote->digest) != 0)
        return fail(err, ERR_SOURCE_FAILED, "the registry sent a manifest with another digest");
    return 0;
}

void download_close(struct download *download)
{
    close_fd(&download->folder_fd);
    close_fd(&download->lock_fd);
    manifest_free(&download->manifest);
    buf_free(&download->settings);
}

/* Whoever has the lock has deadlines of its own, however large the image is. */
int download_lock(const struct paths *paths, const char *digest, progress_fn *on_progress,
                  struct download *out, struct error *err)
{
    COPY_TEXT(out->digest, digest);
    int fd = lock_name_try(paths->cache_fd, digest, err);
    if (fd == ERR_BUSY) {
        on_progress("waiting for another command that is pulling the same image...");
        fd = lock_name(paths->cache_fd, digest, NEVER, NULL, err);
    }
    out->lock_fd = MAX(fd, -1);
    return MIN(fd, 0);
}

/* Refuses what it can before any layer is fetched. It gives the digest of the manifest. */
static int preview(const struct remote *remote, int folder_fd, char digest[DIGEST_SIZE],
                   uint64_t *total_bytes, struct error *err)
{
    struct skopeo_source source = source_of(remote, folder_fd);
    memcpy(digest, remote->digest, DIGEST_SIZE);
    bool is_registry = remote->reference.kind == REFERENCE_REGISTRY;
    struct descriptor entry;
    int is_index = index_find_entry(buf_span(&remote->manifest), &entry, err);
    if (is_index < 0 || (is_index && !is_registry))
        return MIN(is_index, 0);

    auto_buf struct buf inner = { 0 };
    if (is_index) {
        memcpy(digest, entry.digest, DIGEST_SIZE);
        source.digest = digest;
        int rc = skopeo_read_manifest(&source, &inner, err);
        if (rc < 0)
            return rc;
    }

    auto_manifest struct manifest manifest = { 0 };
    int rc = manifest_parse(buf_span(is_index ? &inner : &remote->manifest), &manifest, err);
    if (rc < 0)
        return rc;
    buf_each(&manifest.layers, const struct descriptor, layer)
        *total_bytes += layer->size_bytes;
    if (remote->fetcher && *total_bytes > remote->fetcher->max_bytes)
        return fail(err, ERR_OVER_QUOTA, "the tenant has no room for its %" PRIu64 " bytes",
                    *total_bytes);
    if (!is_registry)
        return 0;

    auto_buf struct buf config = { 0 };
    auto_buf struct buf settings = { 0 };
    rc = skopeo_read_config(&source, &config, err);
    if (rc < 0)
        return rc;
    return config_parse(buf_span(&config), &settings, err);
}

struct copy_progress {
    progress_fn *on_progress;
    uint64_t total_bytes; /* As its manifest says, or zero. */
    uint64_t stored_bytes;
    uint64_t changed_us, reported_us;
};

static int watch_copy(void *data, uint64_t stored_bytes, struct error *err)
{
    struct copy_progress *copy = data;
    uint64_t now_us = monotonic_us();
    if (stored_bytes != copy->stored_bytes)
        copy->changed_us = now_us;
    copy->stored_bytes = stored_bytes;
    if (now_us - copy->changed_us > STALL_SECONDS * UINT64_C(1000000))
        return fail(err, ERR_SOURCE_FAILED, "nothing has arrived for %d seconds", STALL_SECONDS);
    if (now_us - copy->reported_us < REPORT_INTERVAL_US || !copy->total_bytes)
        return 0;

    char line[80];
    snprintf(line, sizeof(line), "fetched %" PRIu64 " of %" PRIu64 " MiB...",
             MIN(stored_bytes, copy->total_bytes) >> 20, copy->total_bytes >> 20);
    copy->on_progress(line);
    copy->reported_us = now_us;
    return 0;
}

/* A blob gets its name only once it is whole and has its digest. All else is of no further use. */
static void keep_only_blobs(int folder_fd)
{
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    for (const char *name; (name = folder_next(listing));)
        if (strcmp(name, BLOBS_FOLDER) != 0)
            folder_remove(folder_fd, name);
}

static int copy_image(const struct remote *remote, enum copy_form form, int folder_fd,
                      progress_fn *on_progress, struct error *err)
{
    struct copy_progress copy = { on_progress };
    keep_only_blobs(folder_fd);
    char digest[DIGEST_SIZE];
    int rc = preview(remote, folder_fd, digest, &copy.total_bytes, err);
    if (rc < 0)
        return rc;

    copy.changed_us = copy.reported_us = monotonic_us();
    struct skopeo_source source = source_of(remote, folder_fd);
    /* Left to itself, skopeo could choose another entry of an index. */
    source.digest = digest;
    rc = skopeo_copy(&source, form, watch_copy, &copy, err);
    if (rc < 0 || remote->path_fd < 0)
        return rc;

    /* Or other layers would be known by this digest from now on. */
    char stamp[DIGEST_SIZE];
    rc = read_stamp(remote, stamp, err);
    if (rc == 0 && strcmp(stamp, remote->stamp) != 0)
        return fail(err, ERR_SOURCE_FAILED, "it changed while it was being read");
    return rc;
}

int download_unchanged(const struct remote *remote, int folder_fd, progress_fn *on_progress,
                       struct error *err)
{
    return copy_image(remote, COPY_UNCHANGED, folder_fd, on_progress, err);
}

/* A fetcher may have made any link. */
static int open_file(const struct download *download, const char *path, struct error *err)
{
    struct open_how how = { O_RDONLY | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    int fd = (int)syscall(SYS_openat2, download->folder_fd, path, &how, sizeof(how));
    if (fd < 0 && errno == ENOENT)
        return fail(err, ERR_UNSUPPORTED, "it does not hold its own %s", path);
    return fd < 0 ? fail_errno(err, -errno, "cannot open its %s", path) : fd;
}

int download_open_blob(const struct download *download, const char *digest, struct error *err)
{
    char path[sizeof(BLOBS_FOLDER "/sha256/") + DIGEST_SIZE];
    snprintf(path, sizeof(path), BLOBS_FOLDER "/sha256/%s", digest);
    return open_file(download, path, err);
}

static int read_blob(const struct download *download, const char *digest, struct buf *out,
                     struct error *err)
{
    auto_close int fd = download_open_blob(download, digest, err);
    return fd < 0 ? fd : file_read_fd(fd, digest, MAX_DOCUMENT_BYTES, out, err);
}

static int read_own_manifest(struct download *download, struct error *err)
{
    auto_buf struct buf index = { 0 };
    auto_close int fd = open_file(download, INDEX_FILE, err);
    int rc = fd < 0 ? fd : file_read_fd(fd, INDEX_FILE, MAX_DOCUMENT_BYTES, &index, err);
    if (rc < 0)
        return rc;

    struct descriptor entry;
    rc = index_find_entry(buf_span(&index), &entry, err);
    if (rc <= 0)
        return rc < 0 ? rc : fail(err, ERR_INTERNAL, "skopeo wrote no index");

    auto_buf struct buf manifest = { 0 };
    rc = read_blob(download, entry.digest, &manifest, err);
    if (rc < 0)
        return rc;
    return manifest_parse(buf_span(&manifest), &download->manifest, err);
}

int download_run(const struct paths *paths, const struct remote *remote, progress_fn *on_progress,
                 struct download *download, struct error *err)
{
    int fd = download->folder_fd;
    if (fd < 0)
        fd = folder_ensure(paths->downloads_fd, download->digest);
    if (fd < 0)
        return fail_errno(err, fd, "cannot create a folder in the cache");
    download->folder_fd = fd;

    int rc = copy_image(remote, COPY_AS_LAYOUT, download->folder_fd, on_progress, err);
    if (rc < 0)
        return rc;

    rc = read_own_manifest(download, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf config = { 0 };
    rc = read_blob(download, download->manifest.config.digest, &config, err);
    if (rc < 0)
        return rc;
    return config_parse(buf_span(&config), &download->settings, err);
}

bool download_failure_is_final(int code)
{
    return code == ERR_INVALID || code == ERR_UNSUPPORTED || code == ERR_TOO_LARGE ||
           code == ERR_OVER_QUOTA;
}

void download_discard(const struct paths *paths, struct download *download)
{
    close_fd(&download->folder_fd);
    folder_remove(paths->downloads_fd, download->digest);
}

void downloads_sweep(const struct paths *paths)
{
    auto_listing DIR *listing = folder_list(paths->downloads_fd, ".");
    for (const char *name; (name = folder_next(listing));) {
        if (!file_is_older(paths->downloads_fd, name, ABANDONED_SECONDS))
            continue;

        struct error ignored;
        auto_close int lock_fd = lock_name_try(paths->cache_fd, name, &ignored);
        if (lock_fd >= 0)
            folder_remove(paths->downloads_fd, name);
    }
}
