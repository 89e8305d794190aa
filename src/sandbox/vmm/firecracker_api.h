/* Firecracker's two sockets. It may have been taken over, so what it says is hostile too. */
#pragma once

#include "sandbox/vmm/vmm.h"

#define API_SOCKET "api"
#define VSOCK_SOCKET "vsock"

/* Waits until it listens, and sets `monitor_fd`. */
int api_open(struct vmm *vmm, struct error *err);

/* The format makes the body. -EIO, with its reason, if it refuses. */
int api_put(struct vmm *vmm, const char *route, struct error *err, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Tries until the guest listens on that port. */
int vsock_connect(struct vmm *vmm, uint32_t port, int *fd, struct error *err);
