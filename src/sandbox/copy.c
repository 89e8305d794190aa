#include "sandbox/copy.h"

#include "base/io.h"
#include "sandbox/files.h"
#include "tree/guest_links.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>

enum {
    PIPE_BYTES = 1024 * 1024
};

/* The host's half of the copy, at its end of a pipe. */
struct half {
    const struct copy *copy;
    const char *name;
    int fd;
    int rc;
    struct error err;
};

static void *run_half(void *data)
{
    struct half *half = data;
    const struct copy *copy = half->copy;
    struct tree_pipe pipe = tree_pipe(half->fd);
    struct tree_destination to = { copy->destination, half->name, false, copy->max_bytes };
    half->rc = copy->is_outward ? tree_receive(&pipe.stream, &to, &half->err)
                                : tree_send_some(copy->source, &copy->choice, &pipe.stream,
                                                 copy->on_warning, &half->err);
    close_fd(&half->fd);
    return NULL;
}

static int write_to_pipe(void *fd, struct span bytes, struct error *err)
{
    int rc = io_write(*(int *)fd, bytes);
    return rc < 0 ? fail_errno(err, rc, "cannot pass the guest's output on") : 0;
}

/* The guest's half, at the other end of the pipe. */
static int run_guest_half(const struct machine *machine, const struct copy *copy, const char *name,
                          int fd, struct error *err)
{
    auto_buf struct buf arguments = { 0 };
    strings_add(&arguments, copy->is_outward ? copy->source : copy->destination);
    strings_add(&arguments, name);
    if (arguments.failed)
        return fail_memory(err);

    struct start start = { .user = span_of(copy->user), .arguments = buf_span(&arguments) };
    struct transfer transfer = { .on_warning = copy->on_warning };
    if (copy->is_outward) {
        start.task = TASK_SEND_TREE;
        transfer.write = write_to_pipe;
        transfer.data = &fd;
    } else {
        start.task = TASK_RECEIVE_TREE;
        transfer.input = (struct exec_input){ .has_fd = true, .fd = fd };
    }
    return transfer_run(machine, &start, &transfer, err);
}

int copy_run(const struct machine *machine, const struct copy *copy, struct error *err)
{
    int rc = guest_link_refuse(copy->is_outward ? copy->destination : copy->source, err);
    if (rc < 0)
        return rc;

    auto_free char *name = tree_source_name(copy->source);
    int ends[2];
    if (!name || pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, -errno, "cannot start the copy");
    fcntl(ends[0], F_SETPIPE_SZ, PIPE_BYTES);
    auto_close int fd = ends[copy->is_outward];
    struct half half = { copy, name, ends[!copy->is_outward] };
    pthread_t thread;
    rc = pthread_create(&thread, NULL, run_half, &half);
    if (rc != 0) {
        close(half.fd);
        return fail_errno(err, -rc, "cannot start a thread");
    }

    rc = run_guest_half(machine, copy, name, fd, err);
    close_fd(&fd);
    pthread_join(thread, NULL);

    /* When one half fails, the other sees only that the stream has stopped. */
    bool is_consequence = rc < 0 && (half.rc == -EPIPE || half.rc == -ENODATA);
    if (half.rc == -EINVAL)
        return fail(err, ERR_INVALID, "%s", half.err.message);
    if (half.rc < 0 && !is_consequence)
        return fail(err, half.rc == -EFBIG ? ERR_TOO_LARGE : half.rc, "%s", half.err.message);
    if (rc == ERR_FILE_FAILED || rc == ERR_NOT_FOUND)
        return fail(err, ERR_FILE_FAILED, "in the sandbox: %s", err->message);
    return rc;
}
