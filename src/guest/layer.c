/*
 * Applies one layer of an OCI image to the root.
 *
 * A layer is a stranger's bytes. Its paths and links can lead only into the image that it belongs
 * to, since that is this guest's root. The limits here are for a clear refusal: the host relies on
 * the size of the disk and on its own deadline.
 */
#include "base/folder.h"
#include "guest/machine.h"
#include "guest/task.h"
#include "guest/unpack.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <search.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

struct layer {
    struct archive *tar, *disk;
    uint64_t bytes_left, entries_left;
    uint64_t counted_bytes; /* Of the tarball, unpacked. */
    /* The paths that it has written, and their folders. A whiteout hides only what lies below. */
    void *own_paths;
    /* The last entry's folder, as the tarball has it and without links. The root is empty. */
    struct buf folder, real_folder;
};

static int compare_paths(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool is_own(const struct layer *layer, const char *path)
{
    return tfind(path, &layer->own_paths, compare_paths);
}

static int mark_own(struct layer *layer, struct span path, struct error *err)
{
    while (path.len) {
        auto_free char *copy = span_copy(path);
        if (copy && is_own(layer, copy))
            return 0;
        if (!copy || !tsearch(take_pointer(&copy), &layer->own_paths, compare_paths))
            return fail_memory(err);
        path.len = (size_t)((const char *)memrchr(path.data, '/', path.len) - path.data);
    }
    return 0;
}

static int remove_path(const struct layer *spared, struct buf *path);

static int remove_contents(const struct layer *spared, struct buf *path)
{
    auto_listing DIR *listing = folder_list(AT_FDCWD, path->len ? path->data : "/");
    if (!listing)
        return -errno;

    size_t len = path->len;
    int rc = 0;
    for (const char *name; rc == 0 && (name = folder_next(listing));) {
        buf_printf(path, "/%s", name);
        rc = path->failed ? -ENOMEM : remove_path(spared, path);
        buf_truncate(path, len);
    }
    return rc;
}

/* With all that it holds, but not what the layer `spared` has written. That may be NULL. */
static int remove_path(const struct layer *spared, struct buf *path)
{
    struct stat info;
    if (lstat(path->data, &info) < 0)
        return errno == ENOENT ? 0 : -errno;

    int rc = S_ISDIR(info.st_mode) ? remove_contents(spared, path) : 0;
    if (rc < 0 || (spared && is_own(spared, path->data)))
        return rc;
    return remove(path->data) < 0 ? -errno : 0;
}

/* Creates the folder if the layer has no entry for it. */
static int resolve_folder(struct layer *layer, struct span folder, struct error *err)
{
    if (layer->folder.len && span_equal(buf_span(&layer->folder), folder))
        return 0;

    buf_truncate(&layer->folder, 0);
    buf_add_span(&layer->folder, folder);
    if (layer->folder.failed)
        return fail_memory(err);

    char real[PATH_MAX];
    if (!realpath(layer->folder.data, real)) {
        folder_create_parents(layer->folder.data, 0755);
        if (!realpath(layer->folder.data, real))
            return fail_errno(err, -errno, "cannot unpack into %.300s", layer->folder.data);
    }
    buf_truncate(&layer->real_folder, 0);
    buf_add_str(&layer->real_folder, strcmp(real, "/") == 0 ? "" : real);
    if (layer->real_folder.failed)
        return fail_memory(err);
    return mark_own(layer, buf_span(&layer->real_folder), err);
}

static bool names_no_child(struct span name)
{
    return !name.len || span_is(name, ".") || span_is(name, "..");
}

static int apply_whiteout(struct layer *layer, struct span name, struct error *err)
{
    struct span hidden = span_skip(name, strlen(WHITEOUT));
    bool is_opaque = span_is(name, OPAQUE_WHITEOUT);
    if (names_no_child(hidden))
        return fail(err, -EINVAL, "the whiteout \"%.*s\" names no file", SPAN_ARGS(name));

    auto_buf struct buf path = { 0 };
    buf_add_span(&path, buf_span(&layer->real_folder));
    if (!is_opaque)
        buf_printf(&path, "/%.*s", SPAN_ARGS(hidden));
    if (path.failed)
        return fail_memory(err);

    int rc = is_opaque ? remove_contents(layer, &path) : remove_path(layer, &path);
    return rc < 0 ? fail_errno(err, rc, "cannot remove %.300s", buf_span(&path).data) : 0;
}

static bool is_kernel_mount(const char *path)
{
    for (size_t i = 0; i < ARRAY_LEN(kernel_mounts); i++)
        if (strcmp(path, kernel_mounts[i]) == 0)
            return true;
    return false;
}

/*
 * Two folders merge. Anything else replaces what is there, even a link to a folder. Returns what
 * unpack_in_place() does.
 */
static int apply_file(struct layer *layer, struct archive_entry *entry, struct span name,
                      struct error *err)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%.*s/%.*s", SPAN_ARGS(buf_span(&layer->real_folder)), SPAN_ARGS(name));
    if (path.failed)
        return fail_memory(err);

    bool is_folder = archive_entry_filetype(entry) == AE_IFDIR;
    if (!is_folder && is_kernel_mount(path.data))
        return 0;

    struct stat info;
    if (lstat(path.data, &info) == 0 && !(is_folder && S_ISDIR(info.st_mode))) {
        int rc = remove_path(NULL, &path);
        if (rc < 0)
            return fail_errno(err, rc, "cannot replace %.300s", path.data);
        /* The last folder's path may have led through what has gone. */
        buf_truncate(&layer->folder, 0);
    }

    archive_entry_copy_pathname(entry, path.data);
    int rc = unpack_in_place(layer->tar, entry, layer->disk, err);
    if (rc != 0)
        return rc;
    return mark_own(layer, buf_span(&path), err);
}

static bool leads_through_non_folder(const char *path)
{
    struct open_how how = { O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
    auto_close int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
    return fd < 0 && (errno == ELOOP || errno == ENOTDIR);
}

static int apply_entry(struct layer *layer, struct archive_entry *entry, struct error *err)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "/%s", archive_entry_pathname(entry) ?: "");
    if (path.failed)
        return fail_memory(err);
    while (path.len > 1 && path.data[path.len - 1] == '/')
        buf_truncate(&path, path.len - 1);

    struct span name = span_of(strrchr(path.data, '/') + 1);
    /* The root keeps its own mode, so that every user can enter it. */
    if (names_no_child(name))
        return 0;

    /* umoci hides the old contents of a folder after it has replaced that with a file or a link. */
    bool is_whiteout = span_starts(name, WHITEOUT);
    if (is_whiteout && leads_through_non_folder(path.data))
        return 0;

    int rc = resolve_folder(layer, (struct span){ path.data, path.len - name.len }, err);
    if (rc < 0)
        return rc;
    return is_whiteout ? apply_whiteout(layer, name, err) : apply_file(layer, entry, name, err);
}

/* By its header, so that a huge file is refused before any of it is read. */
static int count_entry(struct layer *layer, struct archive_entry *entry, struct error *err)
{
    if (!layer->entries_left)
        return fail(err, -EFBIG, "it has more files than this image may have");
    layer->entries_left--;

    uint64_t read_bytes = (uint64_t)archive_filter_bytes(layer->tar, 0);
    uint64_t size = (uint64_t)MAX(archive_entry_size(entry), 0);
    layer->counted_bytes = MAX(layer->counted_bytes, read_bytes) + size;
    if (layer->counted_bytes > layer->bytes_left)
        return fail(err, -EFBIG, "at %.200s it unpacks to more than this image may",
                    archive_entry_pathname(entry) ?: "");
    return 0;
}

/* Some tools write no end marker or last padding. The layer's digest has shown it to be whole. */
static int apply_entries(struct layer *layer, struct error *err)
{
    struct archive_entry *entry;
    int status;
    while ((status = archive_read_next_header(layer->tar, &entry)) == ARCHIVE_OK ||
           status == ARCHIVE_WARN) {
        int rc = count_entry(layer, entry, err);
        if (rc < 0)
            return rc;

        rc = apply_entry(layer, entry, err);
        if (rc < 0)
            return rc;
        if (rc == UNPACK_LACKS_PADDING) {
            status = ARCHIVE_EOF;
            break;
        }
    }
    if (status != ARCHIVE_EOF)
        return fail(err, -EIO, "it is damaged: %s", archive_error_string(layer->tar) ?: "");
    if (archive_write_close(layer->disk) < ARCHIVE_WARN)
        return fail(err, -EIO, "cannot finish unpacking: %s",
                    archive_error_string(layer->disk) ?: "");
    return 0;
}

static int open_archives(struct layer *layer, struct error *err)
{
    layer->tar = archive_read_new();
    layer->disk = archive_write_disk_new();
    if (!layer->tar || !layer->disk)
        return fail_memory(err);

    archive_read_support_format_tar(layer->tar);
    archive_read_support_format_empty(layer->tar);
    archive_read_support_filter_gzip(layer->tar);
    archive_read_support_filter_zstd(layer->tar);
    archive_write_disk_set_options(layer->disk, UNPACK_RESTORES);
    if (archive_read_open_fd(layer->tar, STDIN_FILENO, TARBALL_READ_BYTES) != ARCHIVE_OK)
        return fail(err, -EINVAL, "it is not a tarball, plain or with gzip or zstd");
    return 0;
}

int layer_unpack(struct span arguments, struct error *err)
{
    /* The process ends after this, so nothing is freed. */
    static struct layer layer;
    if (!span_to_number(span_of(strings_next(&arguments)), INT64_MAX, &layer.bytes_left) ||
        !span_to_number(span_of(strings_next(&arguments)), INT64_MAX, &layer.entries_left))
        return fail(err, -EINVAL, "the agent got no limits for a layer");

    int rc = unpack_hide_kernel_mounts(err);
    /* The agent still has these mounted, and would lose one whose folder was removed. */
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(kernel_mounts); i++)
        rc = mark_own(&layer, span_of(kernel_mounts[i]), err);
    if (rc < 0)
        return rc;

    rc = open_archives(&layer, err);
    if (rc < 0)
        return rc;

    rc = apply_entries(&layer, err);
    if (rc < 0)
        return rc;

    dprintf(STDOUT_FILENO, "%" PRIu64 " %" PRIu64, layer.bytes_left - layer.counted_bytes,
            layer.entries_left);
    return 0;
}
