#include "bridge/host_copy.h"

#include "base/io.h"
#include "base/json.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "tree/guest_links.h"
#include "tree/tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

struct host_copy {
    char *path, *name;
    bool is_outward;
    uint64_t max_bytes;
    struct host_copy_fds fds;
};

static void close_fds(struct host_copy_fds *fds)
{
    close_fd(&fds->stream_fd);
    close_fd(&fds->result_fd);
}

static void host_copy_free(struct host_copy **place)
{
    auto_free struct host_copy *copy = *place;
    if (!copy)
        return;
    free(copy->path);
    free(copy->name);
    close_fds(&copy->fds);
}

static void print_warning(const char *line)
{
    auto_buf struct buf visible = { 0 };
    text_add_visible(&visible, span_of(line), false);
    dprintf(STDERR_FILENO, "cordon: %s\n", buf_span(&visible).data);
}

static int move_tree(const struct host_copy *copy, struct error *err)
{
    int rc = guest_link_refuse(copy->path, err);
    if (rc < 0)
        return rc;

    struct tree_pipe pipe = tree_pipe(copy->fds.stream_fd);
    struct tree_destination to = { copy->path, copy->name, false, copy->max_bytes };
    if (copy->is_outward)
        return tree_receive(&pipe.stream, &to, err);
    return tree_send(copy->path, &pipe.stream, print_warning, err);
}

static const char *code_of(int rc)
{
    if (rc == -EPIPE || rc == -ENODATA)
        return "CUT_SHORT";
    if (rc == -EINVAL || rc == ERR_INVALID)
        return "SANDBOX_INVALID";
    return rc == -EFBIG ? "SANDBOX_TOO_LARGE" : "SANDBOX_FAILED";
}

static void *run_copy(void *data)
{
    auto_with(host_copy_free) struct host_copy *copy = data;
    struct error err;
    int rc = move_tree(copy, &err);
    /* Unlike a close, this ends the stream even if the program has forked meanwhile. */
    shutdown(copy->fds.stream_fd, SHUT_WR);
    close_fd(&copy->fds.stream_fd);

    auto_buf struct buf line = { 0 };
    buf_add_char(&line, '{');
    if (rc < 0) {
        json_add_text_member(&line, "code", code_of(rc));
        json_add_text_member(&line, "message", err.message);
    }
    buf_add_str(&line, "}\n");
    if (!line.failed)
        io_write(copy->fds.result_fd, buf_span(&line));
    return NULL;
}

/* A copy out is spliced into its files, which takes a pipe. */
static int open_fds(struct host_copy *copy, struct host_copy_fds *theirs)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    theirs->result_fd = ends[0];
    copy->fds.result_fd = ends[1];

    int rc = copy->is_outward ? pipe2(ends, O_CLOEXEC)
                              : socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    if (rc < 0)
        return -errno;
    copy->fds.stream_fd = ends[0];
    theirs->stream_fd = ends[1];
    return 0;
}

int host_copy_start(const struct host_copy_spec *spec, struct host_copy_fds *out, struct error *err)
{
    auto_with(host_copy_free) struct host_copy *copy = malloc(sizeof(*copy));
    if (!copy)
        return fail_memory(err);
    *copy = (struct host_copy){ strdup(spec->is_outward ? spec->destination : spec->source),
                                tree_source_name(spec->source),
                                spec->is_outward,
                                spec->max_bytes,
                                { -1, -1 } };
    if (!copy->path || !copy->name)
        return fail_memory(err);

    auto_with(close_fds) struct host_copy_fds theirs = { -1, -1 };
    int rc = open_fds(copy, &theirs);
    if (rc < 0)
        return fail_errno(err, rc, "cannot start the copy");
    if (!thread_spawn(run_copy, copy))
        return fail(err, -EAGAIN, "cannot start a thread");

    copy = NULL;
    *out = (struct host_copy_fds){ take_fd(&theirs.stream_fd), take_fd(&theirs.result_fd) };
    return 0;
}
