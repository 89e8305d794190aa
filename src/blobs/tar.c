#include "blobs/tar.h"

#include "base/io.h"
#include "base/time.h"
#include "blobs/sparse.h"

#include <archive.h>
#include <archive_entry.h>

enum {
    CHUNK_BYTES = 1024 * 1024
};

struct data_range {
    uint64_t start, end;
};

static const char *explain(const struct tar *tar)
{
    return archive_error_string(tar->archive) ?: "it is damaged or cut short";
}

static int fail_writing(const struct tar *tar, struct error *err)
{
    int code = archive_errno(tar->archive);
    if (code > 0)
        return fail_errno(err, -code, "cannot write the archive");
    return fail(err, -EIO, "cannot write the archive: %s", explain(tar));
}

static int fail_reading(const struct tar *tar, struct error *err)
{
    return fail(err, -EBADMSG, "cannot read the archive: %s", explain(tar));
}

void tar_close(struct tar *tar)
{
    if (!tar->archive)
        return;
    tar->output_fd = -1;
    archive_free(take_pointer(&tar->archive));
}

static la_ssize_t write_block(struct archive *archive, void *data, const void *bytes, size_t len)
{
    const struct tar *tar = data;
    int rc =
        tar->output_fd < 0 ? -ECANCELED : io_write(tar->output_fd, (struct span){ bytes, len });
    if (rc == 0)
        return (la_ssize_t)len;
    archive_set_error(archive, -rc, "the write failed");
    return -1;
}

int tar_start_writing(struct tar *tar, int fd, struct error *err)
{
    tar->output_fd = fd;
    tar->archive = archive_write_new();
    if (!tar->archive)
        return fail_memory(err);
    if (archive_write_set_format_pax(tar->archive) != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(tar->archive, CHUNK_BYTES) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(tar->archive, 1) != ARCHIVE_OK ||
        archive_write_open(tar->archive, tar, NULL, write_block, NULL) != ARCHIVE_OK)
        return fail_writing(tar, err);
    return 0;
}

/* The last one is empty, and marks the end of the file. */
static int find_extents(int fd, uint64_t size, struct buf *out)
{
    for (off_t at = 0; (uint64_t)at < size;) {
        off_t start = lseek(fd, at, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            break;
        at = start < 0 ? start : lseek(fd, start, SEEK_HOLE);
        if (at < 0)
            return -errno;
        buf_add(out, &(struct data_range){ (uint64_t)start, (uint64_t)at },
                sizeof(struct data_range));
    }
    buf_add(out, &(struct data_range){ size, size }, sizeof(struct data_range));
    return out->failed ? -ENOMEM : 0;
}

static int write_header(struct tar *tar, const char *name, uint64_t size, const struct buf *extents,
                        struct error *err)
{
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return fail_memory(err);
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, AE_IFREG | 0600);
    archive_entry_set_mtime(entry, (time_t)(wall_ms() / 1000), 0);
    archive_entry_set_size(entry, (la_int64_t)size);
    buf_each(extents, const struct data_range, extent)
        archive_entry_sparse_add_entry(entry, (la_int64_t)extent->start,
                                       (la_int64_t)(extent->end - extent->start));
    int code = archive_write_header(tar->archive, entry);
    archive_entry_free(entry);
    return code == ARCHIVE_OK ? 0 : fail_writing(tar, err);
}

/* libarchive has to be given a hole's length in bytes too, and does not look at those. */
static int write_hole(struct tar *tar, uint64_t len, const char *chunk, struct error *err)
{
    while (len) {
        size_t count = MIN(len, (uint64_t)CHUNK_BYTES);
        if (archive_write_data(tar->archive, chunk, count) != (la_ssize_t)count)
            return fail_writing(tar, err);
        len -= count;
    }
    return 0;
}

static int write_extent(struct tar *tar, int fd, struct data_range extent, char *chunk,
                        struct error *err)
{
    for (uint64_t at = extent.start; at < extent.end;) {
        ssize_t count = pread(fd, chunk, MIN(extent.end - at, (uint64_t)CHUNK_BYTES), (off_t)at);
        if (count <= 0)
            return fail_errno(err, count < 0 ? -errno : -EIO, "cannot read it");
        if (archive_write_data(tar->archive, chunk, (size_t)count) != count)
            return fail_writing(tar, err);
        at += (uint64_t)count;
        tar->on_bytes(tar->data, (uint64_t)count);
    }
    return 0;
}

int tar_add(struct tar *tar, const char *name, int fd, struct error *err)
{
    auto_free char *chunk = calloc(1, CHUNK_BYTES);
    auto_buf struct buf extents = { 0 };
    uint64_t size = sparse_size(fd);
    int rc = chunk ? find_extents(fd, size, &extents) : -ENOMEM;
    if (rc < 0)
        return fail_errno(err, rc, "cannot read it");

    rc = write_header(tar, name, size, &extents, err);
    if (rc < 0)
        return rc;

    uint64_t written = 0;
    buf_each(&extents, const struct data_range, extent) {
        rc = write_hole(tar, extent->start - written, chunk, err);
        if (rc == 0)
            rc = write_extent(tar, fd, *extent, chunk, err);
        if (rc < 0)
            return rc;
        written = extent->end;
    }
    return archive_write_finish_entry(tar->archive) == ARCHIVE_OK ? 0 : fail_writing(tar, err);
}

int tar_finish(struct tar *tar, struct error *err)
{
    return archive_write_close(tar->archive) == ARCHIVE_OK ? 0 : fail_writing(tar, err);
}

int tar_start_reading(struct tar *tar, int fd, struct error *err)
{
    tar->archive = archive_read_new();
    if (!tar->archive)
        return fail_memory(err);
    if (archive_read_support_format_tar(tar->archive) != ARCHIVE_OK ||
        archive_read_support_filter_gzip(tar->archive) != ARCHIVE_OK ||
        archive_read_open_fd(tar->archive, fd, CHUNK_BYTES) != ARCHIVE_OK)
        return fail_reading(tar, err);
    return 0;
}

int tar_next(struct tar *tar, struct tar_member *out, struct error *err)
{
    struct archive_entry *entry;
    int code = archive_read_next_header(tar->archive, &entry);
    if (code == ARCHIVE_EOF)
        return 0;
    if (code != ARCHIVE_OK)
        return fail_reading(tar, err);

    const char *name = archive_entry_pathname(entry) ?: "";
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) ||
        archive_entry_symlink(entry) || archive_entry_size(entry) < 0)
        return fail(err, -EBADMSG, "\"%.200s\" in the archive is not a regular file", name);
    *out = (struct tar_member){ name, (uint64_t)archive_entry_size(entry) };
    return 1;
}

int tar_extract(struct tar *tar, const struct tar_member *member, int fd, struct error *err)
{
    uint64_t size = member->size_bytes;
    if (ftruncate(fd, (off_t)size) < 0)
        return fail_errno(err, -errno, "cannot write %s", member->name);

    for (uint64_t written = 0;;) {
        const void *bytes;
        size_t len;
        la_int64_t offset;
        int code = archive_read_data_block(tar->archive, &bytes, &len, &offset);
        if (code == ARCHIVE_EOF)
            return 0;
        if (code != ARCHIVE_OK)
            return fail_reading(tar, err);
        if (len == 0)
            continue;

        uint64_t start = (uint64_t)offset;
        if (start < written || start > size || len > size - start)
            return fail(err, -EBADMSG, "%s has data out of its place", member->name);
        int rc =
            lseek(fd, offset, SEEK_SET) < 0 ? -errno : io_write(fd, (struct span){ bytes, len });
        if (rc < 0)
            return fail_errno(err, rc, "cannot write %s", member->name);
        written = start + len;
        tar->on_bytes(tar->data, len);
    }
}
