#include "api/spool.h"

#include "base/io.h"

#include <sys/mman.h>
#include <sys/sendfile.h>

/*
 * On a full disk, an answer waits in memory after all. It may tell of a run that has had its
 * effects, and a client that got an error instead would repeat them.
 */
static int move_to_memory(struct spool *spool, struct error *err)
{
    auto_close int fd = memfd_create("answer", MFD_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "cannot keep a large answer");

    for (off_t offset = 0; (uint64_t)offset < spool->size;)
        if (sendfile(fd, spool->fd, &offset, spool->size - (uint64_t)offset) <= 0)
            return fail_errno(err, -errno, "cannot keep a large answer");

    if (spool->has_file)
        close(spool->fd);
    spool->fd = take_fd(&fd);
    spool->has_file = true;
    return 0;
}

static int ensure_file(struct spool *spool, struct service *service, struct error *err)
{
    if (spool->has_file)
        return 0;

    spool->fd = service_create_unnamed_file(service, err);
    spool->has_file = spool->fd >= 0;
    return spool->has_file ? 0 : move_to_memory(spool, err);
}

int spool_add(struct spool *spool, struct span bytes, struct error *err)
{
    if (io_write(spool->fd, bytes) < 0) {
        int rc = move_to_memory(spool, err);
        if (rc < 0)
            return rc;

        rc = io_write(spool->fd, bytes);
        if (rc < 0)
            return fail_errno(err, rc, "cannot keep a large answer");
    }
    spool->size += bytes.len;
    return 0;
}

int spool_add_json(struct spool *spool, struct service *service, struct span json,
                   struct error *err)
{
    int rc = ensure_file(spool, service, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf piece = { 0 };
    while (json.len) {
        buf_truncate(&piece, 0);
        json_add_visible_part(&piece, &json, SPOOL_PIECE_BYTES, &spool->place);
        if (piece.failed)
            return fail_memory(err);

        rc = spool_add(spool, buf_span(&piece), err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int spool_take_piece(struct spool *spool, struct buf *out, struct error *err)
{
    char *room = buf_reserve(out, SPOOL_PIECE_BYTES);
    if (!room)
        return fail_memory(err);

    ssize_t count = pread(spool->fd, room, SPOOL_PIECE_BYTES, (off_t)spool->taken_bytes);
    if (count <= 0)
        return fail_errno(err, count < 0 ? -errno : -EIO, "cannot read a large answer back");
    buf_commit(out, (size_t)count);
    spool->taken_bytes += (uint64_t)count;
    return 0;
}

void spool_clear(struct spool *spool)
{
    if (spool->has_file)
        close(spool->fd);
    *spool = (struct spool){ 0 };
}
