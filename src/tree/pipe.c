/* A tree_stream on a pipe or another plain descriptor. */
#include "base/io.h"
#include "base/time.h"
#include "tree/tree.h"

#include <fcntl.h>
#include <sys/sendfile.h>

enum {
    MAX_STEP_BYTES = 1 << 30
};

static int fd_of(const struct tree_stream *stream)
{
    return ((const struct tree_pipe *)stream)->fd;
}

static int pipe_read(struct tree_stream *stream, void *out, size_t len)
{
    return io_read(fd_of(stream), out, len, NEVER);
}

static int pipe_read_file(struct tree_stream *stream, int fd, uint64_t len)
{
    for (ssize_t count; len; len -= (uint64_t)count)
        if ((count =
                 splice(fd_of(stream), NULL, fd, NULL, MIN(len, (uint64_t)MAX_STEP_BYTES), 0)) <= 0)
            return count ? -errno : -EPIPE;
    return 0;
}

static int pipe_write(struct tree_stream *stream, struct span bytes)
{
    return io_write(fd_of(stream), bytes);
}

static int pipe_write_file(struct tree_stream *stream, int fd, uint64_t len)
{
    for (ssize_t count; len; len -= (uint64_t)count)
        if ((count = sendfile(fd_of(stream), fd, NULL, MIN(len, (uint64_t)MAX_STEP_BYTES))) <= 0)
            return count ? -errno : -ENODATA;
    return 0;
}

struct tree_pipe tree_pipe(int fd)
{
    return (struct tree_pipe){ { pipe_read, pipe_read_file, pipe_write, pipe_write_file }, fd };
}
