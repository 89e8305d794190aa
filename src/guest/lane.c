#include "guest/lane.h"

#include "base/io.h"
#include "base/time.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

enum {
    SLOT_BYTES = 4 * 1024 * 1024,
    SLOT_COUNT = 2,
    PAGE_BYTES = 4096,
    MIN_DIRECT_BYTES = 128 * 1024
};

struct lane {
    struct tree_stream stream; /* First, so that each leads to the other. */
    char *slots;
    int fd;
    size_t slot, at; /* Where this side is. */
    size_t len;      /* For the reader: of that slot, or zero if it has none. */
    size_t lent;     /* For the writer: how many slots the reader has. */
};

struct lane *lane_new(void)
{
    struct lane *lane = calloc(1, sizeof(*lane));
    if (lane)
        lane->slots = mmap(NULL, SLOT_COUNT * SLOT_BYTES, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (lane && lane->slots == MAP_FAILED)
        free(take_pointer(&lane));
    return lane;
}

void lane_use_socket(struct lane *lane, int fd)
{
    lane->fd = fd;
}

void lane_free(struct lane *lane)
{
    if (lane)
        munmap(lane->slots, SLOT_COUNT * SLOT_BYTES);
    free(lane);
}

static char *here(const struct lane *lane)
{
    return lane->slots + lane->slot * SLOT_BYTES + lane->at;
}

static void next_slot(struct lane *lane)
{
    lane->slot = (lane->slot + 1) % SLOT_COUNT;
    lane->at = lane->len = 0;
}

/* Until the reader has no more than this many slots. */
static int reclaim(struct lane *lane, size_t max_lent)
{
    for (char receipts[SLOT_COUNT]; lane->lent > max_lent;) {
        ssize_t count = read(lane->fd, receipts, lane->lent);
        if (count <= 0)
            return count ? -errno : -EPIPE;
        lane->lent -= (size_t)count;
    }
    return 0;
}

int lane_flush(struct lane *lane)
{
    size_t len = lane->at;
    if (!len)
        return 0;
    lane->lent++;
    next_slot(lane);
    return io_write(lane->fd, (struct span){ (const char *)&len, sizeof(len) });
}

static int commit(struct lane *lane, size_t len)
{
    lane->at += len;
    return lane->at == SLOT_BYTES ? lane_flush(lane) : 0;
}

ssize_t lane_write(struct lane *lane, struct span bytes)
{
    size_t done = 0;
    int rc = 0;
    while (rc == 0 && done < bytes.len && (rc = reclaim(lane, SLOT_COUNT - 1)) == 0) {
        size_t len = MIN(bytes.len - done, SLOT_BYTES - lane->at);
        memcpy(here(lane), bytes.data + done, len);
        done += len;
        rc = commit(lane, len);
    }
    errno = -rc;
    return rc < 0 && !done ? -1 : (ssize_t)done;
}

ssize_t lane_read(struct lane *lane, size_t max_bytes, struct span *bytes)
{
    if (lane->len && lane->at == lane->len) {
        next_slot(lane);
        /* A writer that has left needs no receipt, and its last slots are still to be read. */
        io_write(lane->fd, span_of("."));
    }
    ssize_t count = lane->len ? 1 : read(lane->fd, &lane->len, sizeof(lane->len));
    if (count <= 0)
        return count;
    *bytes = (struct span){ here(lane), MIN(max_bytes, lane->len - lane->at) };
    lane->at += bytes->len;
    return (ssize_t)bytes->len;
}

static int stream_write(struct tree_stream *stream, struct span bytes)
{
    return lane_write((struct lane *)stream, bytes) == (ssize_t)bytes.len ? 0 : -EPIPE;
}

static int stream_read(struct tree_stream *stream, void *out, size_t len)
{
    struct span bytes;
    for (size_t done = 0; done < len; done += bytes.len) {
        if (lane_read((struct lane *)stream, len - done, &bytes) <= 0)
            return -EPIPE;
        memcpy((char *)out + done, bytes.data, bytes.len);
    }
    return 0;
}

/*
 * How many of a file's bytes to move past the page cache, which is slow when emulated and would
 * hold the host's memory afterwards. It turns that on for them, and set_direct(fd, 0) turns it off.
 */
static uint64_t set_direct(int fd, uint64_t len)
{
    bool is_direct = len >= MIN_DIRECT_BYTES;
    return fcntl(fd, F_SETFL, is_direct ? O_DIRECT : 0) == 0 && is_direct ? len - len % PAGE_BYTES
                                                                          : 0;
}

static int fill_from(struct lane *lane, int fd, uint64_t len)
{
    int rc = 0;
    while (rc == 0 && len && (rc = reclaim(lane, SLOT_COUNT - 1)) == 0) {
        ssize_t count = read(fd, here(lane), MIN(len, SLOT_BYTES - lane->at));
        if (count <= 0)
            return count ? -errno : -ENODATA;
        len -= (uint64_t)count;
        rc = commit(lane, (size_t)count);
    }
    return rc;
}

static int stream_write_file(struct tree_stream *stream, int fd, uint64_t len)
{
    struct lane *lane = (struct lane *)stream;
    uint64_t direct = set_direct(fd, len);
    /* The flush is to start on a page. */
    int rc = direct ? lane_flush(lane) ?: fill_from(lane, fd, direct) : 0;
    if (direct)
        set_direct(fd, 0);
    return rc ?: fill_from(lane, fd, len - direct);
}

static int empty_into(struct tree_stream *stream, int fd, uint64_t len)
{
    /* A file's bytes start anywhere in a slot, and direct writes have to start on a page. */
    static _Alignas(PAGE_BYTES) char piece[SLOT_BYTES];
    int rc = 0;
    for (size_t count; rc == 0 && len; len -= count) {
        count = MIN(len, sizeof(piece));
        rc = stream_read(stream, piece, count) ?: io_write(fd, (struct span){ piece, count });
    }
    return rc;
}

static int stream_read_file(struct tree_stream *stream, int fd, uint64_t len)
{
    uint64_t direct = set_direct(fd, len);
    int rc = empty_into(stream, fd, direct);
    if (direct)
        set_direct(fd, 0);
    return rc ?: empty_into(stream, fd, len - direct);
}

struct tree_stream *lane_stream(struct lane *lane)
{
    lane->stream =
        (struct tree_stream){ stream_read, stream_read_file, stream_write, stream_write_file };
    return &lane->stream;
}

int lane_finish(struct lane *lane)
{
    return lane_flush(lane) ?: reclaim(lane, 0);
}
