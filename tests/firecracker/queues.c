/*
 * It answers QEMU's calls to the kernel's vhost device, since QEMU can save that one and not the
 * one of vhost-user. It runs inside QEMU, whose addresses are therefore its own.
 */
#include "firecracker/stand_in.h"

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <linux/vhost.h>
#include <linux/virtio_config.h>

enum {
    MAX_REGIONS = 8
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_running;

static struct {
    uint32_t count;
    struct vhost_memory_region regions[MAX_REGIONS];
} memory;

static struct queue {
    struct vring ring;
    uint16_t next;
    int kick_fd, call_fd;
} queues[] = { { .kick_fd = -1, .call_fd = -1 }, { .kick_fd = -1, .call_fd = -1 } };

void queues_lock(void)
{
    pthread_mutex_lock(&lock);
}

void queues_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void *pointer(uint64_t address)
{
    return (void *)address;
}

static void replace_fd(int *place, const struct vhost_vring_file *file)
{
    close_fd(place);
    *place = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
}

static void set_memory(const struct vhost_memory *table)
{
    memory.count = MIN(table->nregions, (uint32_t)MAX_REGIONS);
    memcpy(memory.regions, table->regions, memory.count * sizeof(memory.regions[0]));
}

static void set_addresses(struct vring *ring, const struct vhost_vring_addr *addresses)
{
    ring->desc = pointer(addresses->desc_user_addr);
    ring->avail = pointer(addresses->avail_user_addr);
    ring->used = pointer(addresses->used_user_addr);
}

/* The argument of each call about a queue starts with its index. */
static struct queue *queue_of(const void *argument)
{
    return &queues[*(const unsigned *)argument & 1];
}

static void serve_call(uint32_t request, void *argument)
{
    struct vhost_vring_state *state = argument;
    switch (request) {
    case VHOST_GET_FEATURES:
        /* QEMU wants the second to save a guest, though one that is paused writes nothing. */
        *(uint64_t *)argument = UINT64_C(1) << VIRTIO_F_VERSION_1 | 1 << VHOST_F_LOG_ALL;
        break;
    case VHOST_SET_MEM_TABLE:
        set_memory(argument);
        break;
    case VHOST_SET_VRING_NUM:
        queue_of(argument)->ring.num = state->num;
        break;
    case VHOST_SET_VRING_BASE:
        queue_of(argument)->next = (uint16_t)state->num;
        break;
    case VHOST_GET_VRING_BASE:
        state->num = queue_of(argument)->next;
        break;
    case VHOST_SET_VRING_ADDR:
        set_addresses(&queue_of(argument)->ring, argument);
        break;
    case VHOST_SET_VRING_KICK:
        replace_fd(&queue_of(argument)->kick_fd, argument);
        break;
    case VHOST_SET_VRING_CALL:
        replace_fd(&queue_of(argument)->call_fd, argument);
        break;
    case VHOST_VSOCK_SET_RUNNING:
        is_running = *(const int *)argument;
        break;
    default:
        break;
    }
}

EXPORTED int ioctl(int fd, unsigned long request, ...)
{
    va_list args;
    va_start(args, request);
    void *argument = va_arg(args, void *);
    va_end(args);
    if (fd != FD_VHOST)
        return (int)syscall(SYS_ioctl, fd, request, argument);

    queues_lock();
    serve_call((uint32_t)request, argument);
    queues_unlock();
    return eventfd_write(FD_VHOST, 1);
}

int queue_kick_fd(enum queue_index index)
{
    return is_running ? queues[index].kick_fd : -1;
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
    if (!is_running || __atomic_load_n(&ring->avail->idx, __ATOMIC_ACQUIRE) == queue->next)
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
