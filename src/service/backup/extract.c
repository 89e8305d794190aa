/*
 * Only a member's name, size and bytes are used, and the name only if format.c's table has it. The
 * checksums are not parsed: they must be the very text that the files on the disk give.
 */
#include "service/backup/extract.h"

#include "base/file.h"
#include "blobs/tar.h"

#include <sys/mman.h>

struct backup_reader {
    const struct restore_destination *destination;
    struct tar tar;
    struct tar_member member;
    struct buf checksums;
};

static void backup_reader_free(struct backup_reader *reader)
{
    tar_close(&reader->tar);
    buf_free(&reader->checksums);
}

static int next_member(struct backup_reader *reader, struct error *err)
{
    int rc = tar_next(&reader->tar, &reader->member, err);
    if (rc == 0)
        return fail(err, ERR_DAMAGED, "the backup is cut short");
    if (rc < 0)
        return rc;
    return member_check(reader->member.name, reader->member.size_bytes, err);
}

static bool is_at(const struct backup_reader *reader, const char *name)
{
    return strcmp(reader->member.name, name) == 0;
}

static int extract_to(struct backup_reader *reader, int fd, struct error *err)
{
    int rc = tar_extract(&reader->tar, &reader->member, fd, err);
    if (rc < 0 || is_at(reader, CHECKSUMS_MEMBER))
        return rc;
    return member_add_checksum(reader->member.name, fd, &reader->checksums, err);
}

static int extract_text(struct backup_reader *reader, struct buf *out, struct error *err)
{
    const struct tar_member *member = &reader->member;
    auto_close int fd = memfd_create(member->name, MFD_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "cannot read %s", member->name);

    int rc = extract_to(reader, fd, err);
    if (rc < 0)
        return rc;
    lseek(fd, 0, SEEK_SET);
    return file_read_fd(fd, member->name, member->size_bytes, out, err);
}

static int extract_file(struct backup_reader *reader, struct error *err)
{
    const char *name = reader->member.name;
    if (is_at(reader, HEADER_MEMBER) || is_at(reader, CHECKSUMS_MEMBER))
        return fail(err, ERR_DAMAGED, "the backup has %s out of its place", name);

    auto_close int fd = destination_create_file(reader->destination, name, err);
    if (fd < 0)
        return fd;

    int rc = extract_to(reader, fd, err);
    if (rc == 0 && fsync(fd) < 0)
        return fail_errno(err, -errno, "cannot write %s", name);
    return rc;
}

static int read_header(struct backup_reader *reader, int fd, struct backup_header *out,
                       struct error *err)
{
    int rc = tar_start_reading(&reader->tar, fd, err);
    if (rc == 0)
        rc = next_member(reader, err);
    if (rc < 0)
        return fail(err, rc,
                    "this is not a backup of Cordon's: %s. If it is encrypted, or compressed by "
                    "anything but gzip, undo that and pipe it to cordon restore -",
                    err->message);
    if (!is_at(reader, HEADER_MEMBER))
        return fail(err, ERR_DAMAGED, "this is not a backup of Cordon's: it has no header");

    auto_buf struct buf text = { 0 };
    rc = extract_text(reader, &text, err);
    if (rc < 0)
        return rc;
    return backup_header_decode(buf_span(&text), out, err);
}

/* Up to the member that follows the files. */
static int extract_files(struct backup_reader *reader, struct error *err)
{
    for (;;) {
        int rc = next_member(reader, err);
        if (rc < 0 || is_at(reader, LOST_WRITES_MEMBER))
            return rc;

        rc = extract_file(reader, err);
        if (rc < 0)
            return rc;
    }
}

static int compare_checksums(struct span stated, struct span found, struct error *err)
{
    for (struct span line, stated_line, digest; span_cut(&found, '\n', &line);) {
        span_cut(&stated, '\n', &stated_line);
        if (span_equal(line, stated_line))
            continue;
        span_cut(&line, ' ', &digest);
        return fail(err, ERR_DAMAGED, "the backup is damaged: its checksums do not match at %.*s",
                    SPAN_ARGS(line));
    }
    if (stated.len)
        return fail(err, ERR_DAMAGED, "the backup is damaged: it lacks a file that it lists");
    return 0;
}

static int verify_end(struct backup_reader *reader, struct error *err)
{
    int rc = next_member(reader, err);
    if (rc < 0)
        return rc;
    if (!is_at(reader, CHECKSUMS_MEMBER))
        return fail(err, ERR_DAMAGED, "the backup has %s out of its place", reader->member.name);

    auto_buf struct buf stated = { 0 };
    rc = extract_text(reader, &stated, err);
    if (rc == 0)
        rc = compare_checksums(buf_span(&stated), buf_span(&reader->checksums), err);
    if (rc < 0)
        return rc;

    rc = tar_next(&reader->tar, &reader->member, err);
    return rc > 0 ? fail(err, ERR_DAMAGED, "the backup goes on after its checksums") : rc;
}

int backup_extract(int fd, const struct restore_destination *destination, struct progress *progress,
                   struct extracted *out, struct error *err)
{
    auto_with(backup_reader_free) struct backup_reader reader = { destination,
                                                                  { progress_add, progress } };
    progress_say(progress, "restoring to %s", destination->path);
    int rc = read_header(&reader, fd, &out->header, err);
    if (rc < 0)
        return rc;

    progress->total_bytes = out->header.stored_bytes;
    rc = extract_files(&reader, err);
    if (rc == 0)
        rc = extract_text(&reader, &out->lost_writes, err);
    if (rc < 0)
        return rc;
    return verify_end(&reader, err);
}
