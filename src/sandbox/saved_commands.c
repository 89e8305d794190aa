#include "sandbox/saved_commands.h"

#include "protocol/saved_commands.h"

#include <fcntl.h>
#include <sys/stat.h>

struct saved_record {
    struct details details; /* It borrows from `storage`. */
    struct buf storage;
    off_t output_start, end;
};

static void record_free(struct saved_record *record)
{
    buf_free(&record->storage);
}

/* Goes on to the record after this one, or from all zeros to the first. False at the end. */
static bool read_next(int fd, struct saved_record *record)
{
    char header[SAVED_HEADER_BYTES];
    if (pread(fd, header, sizeof(header), record->end) != sizeof(header))
        return false;

    struct reader in = { { header, sizeof(header) } };
    uint32_t details_len, output_len;
    if (!read_u32(&in, &details_len) || !read_u32(&in, &output_len) ||
        details_len > MAX_ANSWER_BYTES)
        return false;

    off_t details_start = record->end + SAVED_HEADER_BYTES;
    record->output_start = details_start + details_len;
    record->end = record->output_start + output_len;
    struct stat info;
    if (fstat(fd, &info) < 0 || record->end > info.st_size)
        return false;

    char *bytes = buf_reserve(&record->storage, details_len);
    if (!bytes || pread(fd, bytes, details_len, details_start) != details_len)
        return false;
    return details_decode(&(struct reader){ { bytes, details_len } }, &record->details);
}

static int find(int fd, uint32_t id, struct saved_record *out, struct error *err)
{
    while (read_next(fd, out))
        if (out->details.id == id)
            return 0;
    if (out->storage.failed)
        return fail_memory(err);
    return fail(err, ERR_NOT_FOUND, "there is no command %u", id);
}

int saved_commands_describe(int fd, const struct exec_query *query, struct error *err)
{
    auto_with(record_free) struct saved_record record = { 0 };
    if (!query->id) {
        while (read_next(fd, &record))
            query->visit(query->data, &record.details);
        return record.storage.failed ? fail_memory(err) : 0;
    }

    int rc = find(fd, query->id, &record, err);
    if (rc == 0)
        query->visit(query->data, &record.details);
    return rc;
}

int saved_commands_attach(int fd, uint32_t id, struct exec *out, struct error *err)
{
    auto_with(record_free) struct saved_record record = { 0 };
    int rc = find(fd, id, &record, err);
    if (rc < 0)
        return rc;

    auto_close int copy_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy_fd < 0 || lseek(copy_fd, record.output_start, SEEK_SET) < 0)
        return fail_errno(err, -errno, "cannot read the command's output");
    out->id = id;
    out->connection.fd = take_fd(&copy_fd);
    return 0;
}
