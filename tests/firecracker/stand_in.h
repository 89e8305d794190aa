/*
 * A stand-in for Firecracker, written from its API specification and docs/vsock.md. It checks the
 * calls, and then becomes an emulated QEMU, in which a thread of its own is the vsock device. So
 * the driver, its jail and the guest's virtio-vsock driver are all the real ones.
 *
 * Its file's name can end in a fault to show, as in firecracker-refuses.
 */
#pragma once

#include "base/buf.h"

/* The first three are from the `bwrap` beside this file, and the rest last across the exec. */
enum stand_in_fd {
    FD_DEVICE = 100, /* The two ends of vhost-user. */
    FD_DEVICE_FOR_QEMU,
    FD_MEMORY,
    FD_VSOCK_LISTENER,
    FD_IMAGE,
    FD_DISK
};

#define CID_VARIABLE "STAND_IN_CID"

/* queues.c: vhost-user, as far as one vsock device needs it. */
enum queue_index {
    TO_GUEST,
    FROM_GUEST
};

void queues_serve_request(uint64_t guest_cid);

/* Negative until the guest's driver is ready. */
int queue_kick_fd(enum queue_index index);

/* How many bytes the guest's next buffer holds, or zero if there is none. */
size_t queue_room(void);
void queue_give(struct span packet);
bool queue_take(struct buf *packet);
