#include "sandbox/copy.h"

#include "sandbox/session.h"
#include "tree/guest_links.h"
#include "tree/tree.h"

#include <errno.h>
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
    half->rc = copy->is_outward
                   ? tree_receive(&pipe.stream, &to, &half->err)
                   : tree_send(copy->source, &pipe.stream, copy->on_warning, &half->err);
    close_fd(&half->fd);
    return NULL;
}

int copy_run(const struct machine *machine, const struct copy *copy, struct error *err)
{
    int rc = guest_link_refuse(copy->is_outward ? copy->destination : copy->source, err);
    if (rc < 0)
        return rc;
    auto_free char *name = tree_source_name(copy->source);
    auto_buf struct buf arguments = { 0 };
    strings_add(&arguments, copy->is_outward ? copy->source : copy->destination);
    strings_add(&arguments, name ?: "");
    int ends[2];
    if (!name || arguments.failed || pipe2(ends, O_CLOEXEC) < 0)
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

    struct start start = { copy->is_outward ? TASK_SEND_TREE : TASK_RECEIVE_TREE,
                           .user = span_of(copy->user), .arguments = buf_span(&arguments) };
    rc = session_run_task(machine, &start, copy->is_outward ? -1 : fd, copy->is_outward ? fd : -1,
                          copy->on_warning, err);
    close_fd(&fd);
    pthread_join(thread, NULL);

    /* When one half fails, the other sees only that the stream has stopped. */
    bool is_consequence = rc < 0 && (half.rc == -EPIPE || half.rc == -ENODATA);
    if (half.rc < 0 && !is_consequence)
        return fail(err, half.rc, "%s", half.err.message);
    return rc == -EREMOTEIO ? fail(err, rc, "in the sandbox: %s", err->message) : rc;
}
