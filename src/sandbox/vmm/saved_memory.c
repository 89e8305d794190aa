#include "sandbox/vmm/saved_memory.h"

#include "base/file.h"
#include "base/io.h"
#include "blobs/sparse.h"
#include "protocol/vmm_memory.h"

#include <fcntl.h>

enum {
    MIN_CHUNK_BYTES = 32 * 1024,
    FLUSH_EVERY_BYTES = 4 * 1024 * 1024
};

void saved_memory_close(struct saved_memory *memory)
{
    close_fd(&memory->own_fd);
    close_fd(&memory->base_fd);
    buf_free(&memory->places);
}

uint64_t memory_chunk_bytes(uint64_t size_bytes)
{
    uint64_t chunk_bytes = MIN_CHUNK_BYTES;
    while (size_bytes > chunk_bytes * MAX_MEMORY_CHUNKS)
        chunk_bytes *= 2;
    return chunk_bytes;
}

bool saved_memory_fits(const struct saved_memory *memory, uint64_t size_bytes)
{
    struct span places = buf_span(&memory->places);
    bool needs_base = memchr(places.data, CHUNK_IN_BASE, places.len);
    return places.len == size_bytes / memory_chunk_bytes(size_bytes) &&
           sparse_size(memory->own_fd) == size_bytes &&
           (!needs_base || sparse_size(memory->base_fd) == size_bytes);
}

static int refuse_write(int code, struct error *err)
{
    return fail_errno(err, code, "cannot write the memory");
}

int memory_writer_begin(struct memory_writer *writer, struct error *err)
{
    struct saved_memory *out = writer->out;
    if (ftruncate(out->own_fd, 0) < 0 || ftruncate(out->own_fd, (off_t)writer->size_bytes) < 0)
        return refuse_write(-errno, err);

    uint64_t chunk_bytes = memory_chunk_bytes(writer->size_bytes);
    size_t count = writer->size_bytes / chunk_bytes;
    buf_truncate(&out->places, 0);
    char *places = buf_reserve(&out->places, count);
    if (!places || !buf_reserve(&writer->scratch, 2 * chunk_bytes))
        return fail_memory(err);

    memset(places, CHUNK_NOWHERE, count);
    buf_commit(&out->places, count);
    writer->written_bytes = writer->flushed_offset = 0;
    return 0;
}

static enum chunk_place choose_place(struct memory_writer *writer, uint64_t offset,
                                     struct span chunk)
{
    if (sparse_is_zero(chunk))
        return CHUNK_NOWHERE;

    int base_fd = writer->out->base_fd;
    char *in_base = writer->scratch.data;
    bool is_shared = base_fd >= 0 && io_read_at(base_fd, in_base, chunk.len, offset) == 0 &&
                     memcmp(in_base, chunk.data, chunk.len) == 0;
    return is_shared ? CHUNK_IN_BASE : CHUNK_IN_OWN;
}

static int write_run(struct memory_writer *writer, uint64_t offset, struct span bytes)
{
    if (!bytes.len)
        return 0;

    writer->written_bytes += bytes.len;
    if (writer->written_bytes > writer->max_bytes)
        return -EDQUOT;

    int fd = writer->out->own_fd;
    int rc = io_write_at(fd, bytes, offset);
    uint64_t unflushed_bytes = offset + bytes.len - writer->flushed_offset;
    if (rc < 0 || !writer->will_be_synced || unflushed_bytes < FLUSH_EVERY_BYTES)
        return rc;

    /* The disk then works while the rest arrives. */
    sync_file_range(fd, (off_t)writer->flushed_offset, (off_t)unflushed_bytes,
                    SYNC_FILE_RANGE_WRITE);
    writer->flushed_offset += unflushed_bytes;
    return 0;
}

int memory_writer_add(struct memory_writer *writer, uint64_t offset, struct span bytes,
                      struct error *err)
{
    uint64_t chunk_bytes = memory_chunk_bytes(writer->size_bytes);
    size_t run_start = 0;
    for (size_t at = 0; at < bytes.len; at += chunk_bytes) {
        struct span chunk = { bytes.data + at, chunk_bytes };
        enum chunk_place place = choose_place(writer, offset + at, chunk);
        writer->out->places.data[(offset + at) / chunk_bytes] = (char)place;
        if (place == CHUNK_IN_OWN)
            continue;

        struct span run = { bytes.data + run_start, at - run_start };
        int rc = write_run(writer, offset + run_start, run);
        if (rc < 0)
            return refuse_write(rc, err);
        run_start = at + chunk_bytes;
    }
    int rc = write_run(writer, offset + run_start, span_skip(bytes, run_start));
    return rc < 0 ? refuse_write(rc, err) : 0;
}

int memory_writer_keep(struct memory_writer *writer, uint64_t offset, struct error *err)
{
    const struct saved_memory *source = writer->source;
    uint64_t chunk_bytes = memory_chunk_bytes(writer->size_bytes);
    size_t index = offset / chunk_bytes;
    if (index >= source->places.len || source->places.data[index] == CHUNK_NOWHERE)
        return 0;

    int fd = source->places.data[index] == CHUNK_IN_OWN ? source->own_fd : source->base_fd;
    if (file_is_same(fd, writer->out->base_fd)) {
        writer->out->places.data[index] = CHUNK_IN_BASE;
        return 0;
    }
    char *chunk = writer->scratch.data + chunk_bytes;
    int rc = io_read_at(fd, chunk, chunk_bytes, offset);
    if (rc < 0)
        return fail_errno(err, rc, "cannot read the memory that it was restored from");

    return memory_writer_add(writer, offset, (struct span){ chunk, chunk_bytes }, err);
}

void memory_writer_free(struct memory_writer *writer)
{
    buf_free(&writer->scratch);
}
