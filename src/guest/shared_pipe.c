#include "guest/shared_pipe.h"

#include "base/io.h"

#include <fcntl.h>
#include <sys/mman.h>

enum {
    SLOT_BYTES = 4 * 1024 * 1024,
    SLOT_COUNT = 2,
    PAGE_BYTES = 4096,
    MIN_DIRECT_BYTES = 128 * 1024
};

/* What the writer sends for each slot. */
struct slot_notice {
    size_t len;
    size_t promised; /* The next slot will have at least this much, unless the copy fails. */
};

struct slot_loans {
    struct shared_pipe *shared;
    size_t count;
};

struct shared_pipe {
    struct tree_stream stream; /* First, so that each leads to the other. */
    char *slots;
    int fd;
    size_t slot, at; /* Where this side is. */
    size_t len;      /* For the reader: of that slot, or zero if it has none. */
    size_t promised; /* With the last slot that was handed over. */
    size_t lent;     /* For the writer: how many slots the reader has. */
    /* For the reader. The writer gets a slot back only when nothing points into it. */
    size_t emptied; /* How many slots it has read and not given back. */
    struct slot_loans loans[SLOT_COUNT];
    bool is_freed;
};

struct shared_pipe *shared_pipe_new(void)
{
    struct shared_pipe *shared = calloc(1, sizeof(*shared));
    if (shared)
        shared->slots = mmap(NULL, SLOT_COUNT * SLOT_BYTES, PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared && shared->slots == MAP_FAILED)
        free(take_pointer(&shared));
    return shared;
}

void shared_pipe_use_socket(struct shared_pipe *shared, int fd)
{
    shared->fd = fd;
}

void shared_pipe_free(struct shared_pipe *shared)
{
    if (!shared)
        return;

    shared->is_freed = true;
    for (size_t i = 0; i < SLOT_COUNT; i++)
        if (shared->loans[i].count)
            return;
    munmap(shared->slots, SLOT_COUNT * SLOT_BYTES);
    free(shared);
}

static char *here(const struct shared_pipe *shared)
{
    return shared->slots + shared->slot * SLOT_BYTES + shared->at;
}

static void next_slot(struct shared_pipe *shared)
{
    shared->slot = (shared->slot + 1) % SLOT_COUNT;
    shared->at = shared->len = 0;
}

/* Until the reader has no more than this many slots. */
static int reclaim(struct shared_pipe *shared, size_t max_lent)
{
    for (char acks[SLOT_COUNT]; shared->lent > max_lent;) {
        ssize_t count = read(shared->fd, acks, shared->lent);
        if (count <= 0)
            return count ? -errno : -EPIPE;
        shared->lent -= (size_t)count;
    }
    return 0;
}

static int hand_over(struct shared_pipe *shared, size_t promised)
{
    struct slot_notice notice = { shared->at, promised };
    shared->promised = promised;
    shared->lent++;
    next_slot(shared);
    return io_write(shared->fd, (struct span){ (const char *)&notice, sizeof(notice) });
}

int shared_pipe_flush(struct shared_pipe *shared)
{
    return shared->at ? hand_over(shared, 0) : 0;
}

/* `following` is how much more is known to come before any flush. */
static int commit(struct shared_pipe *shared, size_t len, uint64_t following)
{
    shared->at += len;
    return shared->at == SLOT_BYTES ? hand_over(shared, MIN(following, (uint64_t)SLOT_BYTES)) : 0;
}

ssize_t shared_pipe_write(struct shared_pipe *shared, struct span bytes)
{
    size_t done = 0;
    int rc = 0;
    while (rc == 0 && done < bytes.len) {
        rc = reclaim(shared, SLOT_COUNT - 1);
        if (rc < 0)
            break;
        size_t len = MIN(bytes.len - done, SLOT_BYTES - shared->at);
        memcpy(here(shared), bytes.data + done, len);
        done += len;
        rc = commit(shared, len, 0);
    }
    errno = -rc;
    return rc < 0 && !done ? -1 : (ssize_t)done;
}

/* A writer that has left needs no acknowledgement, and its last slots are still to be read. */
static void give_back_slots(struct shared_pipe *shared)
{
    for (; shared->emptied; shared->emptied--) {
        size_t oldest = (shared->slot + SLOT_COUNT - shared->emptied) % SLOT_COUNT;
        if (shared->loans[oldest].count)
            return;
        io_write(shared->fd, span_of("."));
    }
}

ssize_t shared_pipe_read(struct shared_pipe *shared, size_t max_bytes, struct span *bytes)
{
    if (shared->len && shared->at == shared->len) {
        next_slot(shared);
        shared->emptied++;
    }
    give_back_slots(shared);
    if (!shared->len) {
        struct slot_notice notice;
        ssize_t count = read(shared->fd, &notice, sizeof(notice));
        if (count <= 0)
            return count;
        shared->len = notice.len;
        shared->promised = notice.promised;
    }
    *bytes = (struct span){ here(shared), MIN(max_bytes, shared->len - shared->at) };
    shared->at += bytes->len;
    return (ssize_t)bytes->len;
}

void *shared_pipe_borrow(struct shared_pipe *shared, size_t min_following_bytes)
{
    if (shared->len - shared->at + shared->promised < min_following_bytes)
        return NULL;

    struct slot_loans *loans = &shared->loans[shared->slot];
    loans->shared = shared;
    loans->count++;
    return loans;
}

void shared_pipe_return(const void *bytes, size_t len, void *loan)
{
    struct slot_loans *loans = loan;
    loans->count--;
    if (loans->shared->is_freed)
        shared_pipe_free(loans->shared);
}

static int stream_write(struct tree_stream *stream, struct span bytes)
{
    return shared_pipe_write((struct shared_pipe *)stream, bytes) == (ssize_t)bytes.len ? 0
                                                                                        : -EPIPE;
}

static int stream_read(struct tree_stream *stream, void *out, size_t len)
{
    struct span bytes;
    for (size_t done = 0; done < len; done += bytes.len) {
        if (shared_pipe_read((struct shared_pipe *)stream, len - done, &bytes) <= 0)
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
    if (fcntl(fd, F_SETFL, is_direct ? O_DIRECT : 0) < 0 || !is_direct)
        return 0;
    return len - len % PAGE_BYTES;
}

static int fill_from(struct shared_pipe *shared, int fd, uint64_t len)
{
    while (len) {
        int rc = reclaim(shared, SLOT_COUNT - 1);
        if (rc < 0)
            return rc;
        ssize_t count = read(fd, here(shared), MIN(len, SLOT_BYTES - shared->at));
        if (count <= 0)
            return count ? -errno : -ENODATA;
        len -= (uint64_t)count;
        rc = commit(shared, (size_t)count, len);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int stream_write_file(struct tree_stream *stream, int fd, uint64_t len)
{
    struct shared_pipe *shared = (struct shared_pipe *)stream;
    uint64_t direct = set_direct(fd, len);
    if (direct) {
        /* The flush is to start on a page. */
        int rc = shared_pipe_flush(shared);
        if (rc == 0)
            rc = fill_from(shared, fd, direct);
        set_direct(fd, 0);
        if (rc < 0)
            return rc;
    }
    return fill_from(shared, fd, len - direct);
}

static int empty_into(struct tree_stream *stream, int fd, uint64_t len)
{
    /* A file's bytes start anywhere in a slot, and direct writes have to start on a page. */
    static _Alignas(PAGE_BYTES) char piece[SLOT_BYTES];
    int rc = 0;
    for (size_t count; rc == 0 && len; len -= count) {
        count = MIN(len, sizeof(piece));
        rc = stream_read(stream, piece, count);
        if (rc == 0)
            rc = io_write(fd, (struct span){ piece, count });
    }
    return rc;
}

static int stream_read_file(struct tree_stream *stream, int fd, uint64_t len)
{
    uint64_t direct = set_direct(fd, len);
    int rc = empty_into(stream, fd, direct);
    if (direct)
        set_direct(fd, 0);
    return rc < 0 ? rc : empty_into(stream, fd, len - direct);
}

struct tree_stream *shared_pipe_stream(struct shared_pipe *shared)
{
    shared->stream =
        (struct tree_stream){ stream_read, stream_read_file, stream_write, stream_write_file };
    return &shared->stream;
}

int shared_pipe_finish(struct shared_pipe *shared)
{
    /* Then the reader would keep the last slot for ever, waiting for what was promised. */
    bool has_broken_promise = shared->at < shared->promised;
    int rc = shared_pipe_flush(shared);
    if (rc < 0)
        return rc;
    return has_broken_promise ? -ENODATA : reclaim(shared, 0);
}
