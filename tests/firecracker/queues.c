/* It runs inside QEMU, whose addresses are therefore its own. */
#include "firecracker/stand_in.h"

#include <err.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <linux/vhost_types.h>
#include <linux/virtio_config.h>

enum request {
    GET_FEATURES = 1,
    SET_MEM_TABLE = 5,
    SET_VRING_NUM = 8,
    SET_VRING_ADDR,
    GET_VRING_BASE = 11,
    SET_VRING_KICK,
    SET_VRING_CALL,
    GET_PROTOCOL_FEATURES = 15,
    GET_CONFIG = 24
};

enum {
    IS_REPLY = 0x5,
    HAS_PROTOCOL_FEATURES = 1 << 30,
    HAS_CONFIG = 1 << 9,
    MAX_REGIONS = 8
};

struct memory {
    uint32_t count, padding;
    struct vhost_memory_region regions[MAX_REGIONS];
};

static struct memory memory;
static struct queue {
    struct vring ring;
    uint16_t next;
    int kick_fd, call_fd;
} queues[] = { { .kick_fd = -1, .call_fd = -1 }, { .kick_fd = -1, .call_fd = -1 } };

static void *pointer(uint64_t address)
{
    return (void *)address;
}

static void replace_fd(int *place, int *fd)
{
    close_fd(place);
    *place = take_fd(fd);
}

void queues_serve_request(uint64_t guest_cid)
{
    struct {
        uint32_t request, flags, size;
    } head;
    union {
        uint64_t number;
        struct vhost_vring_state state;
        struct vhost_vring_addr addresses;
        struct memory memory;
        uint32_t config[5]; /* Its offset, size and flags, and then the CID. */
    } body = { 0 };
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(MAX_REGIONS * sizeof(int))];
    } control = { .room = { 0 } };
    struct msghdr message = { .msg_iov = &(struct iovec){ &head, sizeof(head) },
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = sizeof(control) };
    if (recvmsg(FD_DEVICE, &message, MSG_WAITALL) != sizeof(head) || head.size > sizeof(body) ||
        (head.size && recv(FD_DEVICE, &body, head.size, MSG_WAITALL) != head.size))
        pthread_exit(NULL); /* QEMU is ending. */
    auto_close int fd = -1;
    if (control.header.cmsg_len)
        memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
    struct queue *queue = &queues[body.state.index & 1];
    switch (head.request) {
    case GET_FEATURES:
    case GET_PROTOCOL_FEATURES:
        body.number = head.request == GET_FEATURES
                          ? UINT64_C(1) << VIRTIO_F_VERSION_1 | HAS_PROTOCOL_FEATURES
                          : HAS_CONFIG;
        head.size = sizeof(body.number);
        break;
    case GET_CONFIG:
        body.config[3] = (uint32_t)guest_cid;
        break;
    case GET_VRING_BASE:
        close_fd(&queue->kick_fd);
        break;
    case SET_MEM_TABLE:
        memory = body.memory;
        return;
    case SET_VRING_NUM:
        queue->ring.num = body.state.num;
        return;
    case SET_VRING_ADDR:
        queue->ring.desc = pointer(body.addresses.desc_user_addr);
        queue->ring.avail = pointer(body.addresses.avail_user_addr);
        queue->ring.used = pointer(body.addresses.used_user_addr);
        return;
    case SET_VRING_KICK:
    case SET_VRING_CALL:
        replace_fd(head.request == SET_VRING_KICK ? &queue->kick_fd : &queue->call_fd, &fd);
        return;
    default:
        return;
    }
    head.flags = IS_REPLY;
    if (send(FD_DEVICE, &head, sizeof(head), 0) < 0 || send(FD_DEVICE, &body, head.size, 0) < 0)
        err(1, "vhost-user");
}

int queue_kick_fd(enum queue_index index)
{
    return queues[index].kick_fd;
}

static char *bytes_of(const struct vring_desc *part)
{
    for (const struct vhost_memory_region *it = memory.regions; it < memory.regions + memory.count;
         it++)
        if (part->addr - it->guest_phys_addr < it->memory_size)
            return pointer(it->userspace_addr + part->addr - it->guest_phys_addr);
    errx(1, "a buffer is outside the guest's memory");
}

static const struct vring_desc *first_part(const struct queue *queue)
{
    const struct vring *ring = &queue->ring;
    if (queue->kick_fd < 0 || __atomic_load_n(&ring->avail->idx, __ATOMIC_ACQUIRE) == queue->next)
        return NULL;
    return &ring->desc[ring->avail->ring[queue->next % ring->num]];
}

static const struct vring_desc *next_part(const struct queue *queue, const struct vring_desc *part)
{
    return part->flags & VRING_DESC_F_NEXT ? &queue->ring.desc[part->next] : NULL;
}

static void finish(struct queue *queue, size_t len)
{
    const struct vring *ring = &queue->ring;
    ring->used->ring[queue->next % ring->num] =
        (struct vring_used_elem){ ring->avail->ring[queue->next % ring->num], (uint32_t)len };
    __atomic_store_n(&ring->used->idx, ++queue->next, __ATOMIC_SEQ_CST);
    eventfd_write(queue->call_fd, 1);
}

size_t queue_room(void)
{
    size_t room = 0;
    for (const struct vring_desc *part = first_part(&queues[TO_GUEST]); part;
         part = next_part(&queues[TO_GUEST], part))
        room += part->len;
    return room;
}

void queue_give(struct span packet)
{
    struct span rest = packet;
    for (const struct vring_desc *part = first_part(&queues[TO_GUEST]); part;
         part = next_part(&queues[TO_GUEST], part)) {
        memcpy(bytes_of(part), rest.data, MIN(rest.len, part->len));
        rest = span_skip(rest, MIN(rest.len, part->len));
    }
    finish(&queues[TO_GUEST], packet.len);
}

bool queue_take(struct buf *packet)
{
    buf_truncate(packet, 0);
    for (const struct vring_desc *part = first_part(&queues[FROM_GUEST]); part;
         part = next_part(&queues[FROM_GUEST], part))
        buf_add(packet, bytes_of(part), part->len);
    if (packet->len)
        finish(&queues[FROM_GUEST], 0);
    return packet->len;
}
