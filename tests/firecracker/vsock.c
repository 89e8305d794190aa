/* Unix sockets to the guest's vsock ports, with Firecracker's handshake and its 64 KiB of credit.
 */
#include "firecracker/stand_in.h"

#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <linux/virtio_vsock.h>

enum {
    MAX_CONNECTIONS = 8,
    HOST_CID = 2,
    PROBE_PORT = 9999, /* Nothing listens on it, and no connection has it. */
    CREDIT_BYTES = 64 * 1024,
    MIN_LINE_BYTES = sizeof("CONNECT 0\n") - 1
};

static struct connection {
    enum {
        FREE,
        GREETING,
        REQUESTED,
        OPEN,
        FORGOTTEN /* The guest has ended it, and the host does not know. */
    } state;
    int fd;
    uint32_t host_port, guest_port;
    uint32_t guest_room, guest_taken, sent, taken;
    struct buf unwritten;
} connections[MAX_CONNECTIONS];

static bool awaits_reset;
static struct buf notices; /* Of struct virtio_vsock_hdr, for when the guest has a buffer. */

static struct virtio_vsock_hdr header_for(const struct connection *it, uint16_t op)
{
    return (struct virtio_vsock_hdr){ HOST_CID,
                                      (uint64_t)machine.cid,
                                      it->host_port,
                                      it->guest_port,
                                      .type = VIRTIO_VSOCK_TYPE_STREAM,
                                      .op = op,
                                      .buf_alloc = CREDIT_BYTES,
                                      .fwd_cnt = it->taken };
}

static void notify(const struct connection *it, uint16_t op)
{
    struct virtio_vsock_hdr header = header_for(it, op);
    buf_add(&notices, &header, sizeof(header));
}

static void drop(struct connection *it)
{
    if (it->state == OPEN)
        notify(it, VIRTIO_VSOCK_OP_RST);
    close(it->fd);
    buf_free(&it->unwritten);
    *it = (struct connection){ FREE };
}

/* Like Firecracker, it does not wait for the rest of a line. It is stricter about what follows. */
static void read_greeting(struct connection *it)
{
    char line[32] = "", *end = "";
    ssize_t len = read(it->fd, line, sizeof(line) - 1);
    if (len >= MIN_LINE_BYTES && span_starts(span_of(line), "CONNECT "))
        it->guest_port = (uint32_t)strtoul(line + strlen("CONNECT "), &end, 10);
    if (strcmp(end, "\n") != 0) {
        drop(it);
        return;
    }
    it->state = REQUESTED;
    notify(it, VIRTIO_VSOCK_OP_REQUEST);
}

static size_t room_for(const struct connection *it)
{
    size_t room = notices.len || awaits_reset ? 0 : queue_room();
    return room ? MIN(room - sizeof(struct virtio_vsock_hdr),
                      it->guest_room - (it->sent - it->guest_taken))
                : 0;
}

static void pass_to_guest(struct connection *it)
{
    static char packet[CREDIT_BYTES];
    struct virtio_vsock_hdr header = header_for(it, VIRTIO_VSOCK_OP_RW);
    for (size_t room; (room = MIN(room_for(it), sizeof(packet) - sizeof(header)));) {
        ssize_t count = read(it->fd, packet + sizeof(header), room);
        if (count == 0 || (count < 0 && errno != EAGAIN))
            drop(it);
        if (count <= 0)
            return;
        it->sent += header.len = (uint32_t)count;
        memcpy(packet, &header, sizeof(header));
        queue_give((struct span){ packet, sizeof(header) + header.len });
    }
}

static void pass_to_host(struct connection *it)
{
    ssize_t count = send(it->fd, it->unwritten.data, it->unwritten.len, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN)
        drop(it);
    if (count <= 0)
        return;
    buf_drop_front(&it->unwritten, (size_t)count);
    it->taken += (uint32_t)count;
    notify(it, VIRTIO_VSOCK_OP_CREDIT_UPDATE);
}

static void take_packet(struct span packet)
{
    struct virtio_vsock_hdr header;
    memcpy(&header, packet.data, sizeof(header));
    awaits_reset &= header.dst_port != PROBE_PORT;
    struct connection *it = connections;
    while (it < connections + MAX_CONNECTIONS &&
           (it->host_port != header.dst_port || (it->state != REQUESTED && it->state != OPEN)))
        it++;
    /* For a connection that the guest starts, Firecracker finds no socket. */
    if (it == connections + MAX_CONNECTIONS) {
        if (header.op != VIRTIO_VSOCK_OP_RST)
            notify(
                &(struct connection){ .host_port = header.dst_port, .guest_port = header.src_port },
                VIRTIO_VSOCK_OP_RST);
        return;
    }
    it->guest_room = header.buf_alloc;
    it->guest_taken = header.fwd_cnt;
    if (header.op == VIRTIO_VSOCK_OP_RESPONSE) {
        it->state = OPEN;
        dprintf(it->fd, "OK %u\n", it->host_port);
    } else if (header.op == VIRTIO_VSOCK_OP_RW) {
        buf_add_span(&it->unwritten, span_skip(packet, sizeof(header)));
    } else if (header.op == VIRTIO_VSOCK_OP_CREDIT_REQUEST) {
        notify(it, VIRTIO_VSOCK_OP_CREDIT_UPDATE);
    } else if (header.op != VIRTIO_VSOCK_OP_CREDIT_UPDATE) {
        drop(it);
    }
}

static void accept_one(void)
{
    struct connection *it = connections;
    while (it < connections + MAX_CONNECTIONS - 1 && it->state != FREE)
        it++;
    int fd = accept4(FD_VSOCK_LISTENER, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 || it->state != FREE)
        errx(1, "Cordon needs only two connections");
    *it = (struct connection){ GREETING, fd, machine.next_host_port++ };
}

static void turn(struct buf *packet)
{
    enum {
        DEVICE = MAX_CONNECTIONS,
        LISTENER,
        FIRST_KICK,
        COUNT = FIRST_KICK + 2
    };
    bool accepts = queue_kick_fd(FROM_GUEST) >= 0 && !awaits_reset;
    /* As in Firecracker, a connection waits unaccepted until the guest's driver is there. */
    struct pollfd fds[COUNT] = { [DEVICE] = { FD_VHOST, POLLIN },
                                 { accepts ? FD_VSOCK_LISTENER : -1, POLLIN },
                                 { queue_kick_fd(TO_GUEST), POLLIN },
                                 { queue_kick_fd(FROM_GUEST), POLLIN } };
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        const struct connection *it = &connections[i];
        bool reads =
            it->state == GREETING || it->state == FORGOTTEN || (it->state == OPEN && room_for(it));
        fds[i].events = (short)((reads ? POLLIN : 0) | (it->unwritten.len ? POLLOUT : 0));
        fds[i].fd = fds[i].events ? it->fd : -1;
    }
    queues_unlock();
    poll(fds, COUNT, -1);
    queues_lock();
    /* The other descriptors may have changed meanwhile. */
    bool has_changed = eventfd_read(FD_VHOST, &(eventfd_t){ 0 }) == 0;
    for (size_t i = 0; has_changed && i < COUNT; i++)
        fds[i].revents = 0;
    for (size_t i = FIRST_KICK; i < COUNT; i++)
        if (fds[i].revents)
            eventfd_read(fds[i].fd, &(eventfd_t){ 0 });
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        if (fds[i].revents && connections[i].state == FORGOTTEN)
            drop(&connections[i]);
        if (fds[i].revents && connections[i].state == GREETING)
            read_greeting(&connections[i]);
        if (fds[i].revents && connections[i].unwritten.len)
            pass_to_host(&connections[i]);
        if (fds[i].revents && connections[i].state == OPEN)
            pass_to_guest(&connections[i]);
    }
    if (fds[LISTENER].revents)
        accept_one();
    while (queue_take(packet))
        take_packet(buf_span(packet));
    for (; notices.len && queue_room(); buf_drop_front(&notices, sizeof(struct virtio_vsock_hdr)))
        queue_give((struct span){ notices.data, sizeof(struct virtio_vsock_hdr) });
}

void vsock_serve(void)
{
    queues_lock();
    for (struct buf packet = { 0 };;)
        turn(&packet);
}

/* The queue of events is QEMU's, so each connection gets a reset of its own instead. */
void vsock_reset(void)
{
    queues_lock();
    for (struct connection *it = connections; it < connections + MAX_CONNECTIONS; it++) {
        if (it->state != OPEN)
            continue;
        notify(it, VIRTIO_VSOCK_OP_RST);
        it->state = FORGOTTEN;
    }
    queues_unlock();
}

void vsock_hold(void)
{
    queues_lock();
    awaits_reset = true;
    queues_unlock();
}

/* A guest that has refused a later connection has also seen the reset. */
void vsock_release_after_reset(void)
{
    queues_lock();
    notify(&(struct connection){ .host_port = PROBE_PORT, .guest_port = PROBE_PORT },
           VIRTIO_VSOCK_OP_REQUEST);
    queues_unlock();
    eventfd_write(FD_VHOST, 1);
}
