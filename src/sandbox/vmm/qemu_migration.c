/*
 * The state passes through a socket, which every QEMU takes. A plain file would need `fd:` before
 * QEMU 8.2 and `file:` from 11.1 on.
 *
 * QEMU takes the memory for a shared file's, so only the devices are left to migrate.
 */
#include "sandbox/vmm/qemu_migration.h"

#include "base/io.h"
#include "base/time.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/qmp.h"

#include <poll.h>
#include <sys/socket.h>

enum {
    CHUNK_BYTES = 64 * 1024,
    /* The devices and the firmware take under 1 MiB. */
    MAX_STATE_BYTES = 64 * 1024 * 1024
};

struct state_transfer {
    int socket_fd, file_fd;
    off_t offset;
    bool is_over;
};

struct direction {
    const char *command;
    short events;
    int (*step)(struct state_transfer *transfer, struct error *err);
};

static int receive_some(struct state_transfer *transfer, struct error *err)
{
    char bytes[CHUNK_BYTES];
    ssize_t count = recv(transfer->socket_fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (count < 0)
        return errno == EAGAIN ? 0 : fail_errno(err, -errno, "cannot read QEMU's state");

    transfer->is_over = count == 0;
    transfer->offset += count;
    if (transfer->offset > MAX_STATE_BYTES)
        return fail(err, -EFBIG, "QEMU's state exceeds %d bytes", MAX_STATE_BYTES);
    int rc = io_write(transfer->file_fd, (struct span){ bytes, (size_t)count });
    return rc < 0 ? fail_errno(err, rc, "cannot keep QEMU's state") : 0;
}

static int send_some(struct state_transfer *transfer, struct error *err)
{
    char bytes[CHUNK_BYTES];
    ssize_t count = pread(transfer->file_fd, bytes, sizeof(bytes), transfer->offset);
    if (count < 0)
        return fail_errno(err, -errno, "cannot read the devices' state");
    if (count > 0)
        count = send(transfer->socket_fd, bytes, (size_t)count, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno == EAGAIN)
        return 0;
    if (count > 0) {
        transfer->offset += count;
        return 0;
    }
    /* All is sent, or QEMU reads no more. Its monitor says whether that was enough. */
    shutdown(transfer->socket_fd, SHUT_WR);
    transfer->is_over = true;
    return 0;
}

/* Returns our end. */
static int share_socket(struct vmm *vmm, struct error *err)
{
    static const char getfd[] = "{\"execute\":\"getfd\",\"arguments\":{\"fdname\":\"state\"}}";
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, -errno, "cannot open a socket for QEMU's state");
    auto_close int our_fd = ends[0];
    auto_close int their_fd = ends[1];
    int rc = qmp_call(vmm, getfd, their_fd, err);
    return rc < 0 ? rc : take_fd(&our_fd);
}

static int await_end(struct vmm *vmm, const struct direction *direction,
                     struct state_transfer *transfer, struct error *err)
{
    uint64_t deadline_us = host_deadline_us(1);
    int missing = 1 << QMP_RETURNED | 1 << QMP_MIGRATED;
    while (missing || !transfer->is_over) {
        uint64_t now_us = monotonic_us();
        if (now_us >= deadline_us)
            return qmp_fail_late(err);
        struct pollfd ready[] = {
            { vmm->monitor_fd, POLLIN },
            { transfer->is_over ? -1 : transfer->socket_fd, direction->events },
        };
        poll(ready, ARRAY_LEN(ready), (int)((deadline_us - now_us) / 1000 + 1));

        int kinds = ready[0].revents ? qmp_read(vmm, err) : 0;
        if (kinds < 0)
            return kinds;
        missing &= ~kinds;
        int rc = ready[1].revents ? direction->step(transfer, err) : 0;
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int migrate(struct vmm *vmm, const struct direction *direction, int state_fd,
                   struct error *err)
{
    static const char capabilities[] =
        "{\"execute\":\"migrate-set-capabilities\",\"arguments\":{\"capabilities\":["
        "{\"capability\":\"x-ignore-shared\",\"state\":true},"
        "{\"capability\":\"events\",\"state\":true}]}}";
    int rc = qmp_call(vmm, capabilities, -1, err);
    if (rc < 0)
        return rc;

    auto_close int socket_fd = share_socket(vmm, err);
    if (socket_fd < 0)
        return socket_fd;

    rc = qmp_send(vmm, direction->command, -1, err);
    if (rc < 0)
        return rc;
    return await_end(vmm, direction, &(struct state_transfer){ socket_fd, state_fd }, err);
}

int qemu_save_state(struct vmm *vmm, int state_fd, struct error *err)
{
    static const struct direction out = {
        "{\"execute\":\"migrate\",\"arguments\":{\"uri\":\"fd:state\"}}", POLLIN, receive_some
    };
    return migrate(vmm, &out, state_fd, err);
}

int qemu_load_state(struct vmm *vmm, int state_fd, struct error *err)
{
    static const struct direction in = {
        "{\"execute\":\"migrate-incoming\",\"arguments\":{\"uri\":\"fd:state\"}}", POLLOUT,
        send_some
    };
    return migrate(vmm, &in, state_fd, err);
}
