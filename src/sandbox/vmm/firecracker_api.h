/* Firecracker's two sockets. It may have been taken over, so what it says is hostile too. */
#pragma once

#include "sandbox/vmm/vmm.h"

#define API_SOCKET "api"
#define VSOCK_SOCKET "vsock"

/* Waits until it listens, and sets `monitor_fd`. */
int api_open(struct vmm *vmm, struct error *err);

/* Each call gives -EIO, with Firecracker's reason, if that refuses. */
int api_patch(struct vmm *vmm, const char *route, const char *body, struct error *err);

/* The format makes the body. It waits for so many times the host's patience. */
int api_put_slow(struct vmm *vmm, const char *route, unsigned patience, struct error *err,
                 const char *format, ...) __attribute__((format(printf, 5, 6)));

#define api_put(vmm, route, err, ...) api_put_slow(vmm, route, 1, err, __VA_ARGS__)

/* Tries until the guest listens on that port. */
int vsock_connect(struct vmm *vmm, uint32_t port, int *fd, struct error *err);
