/* The guest's end of a channel: a virtio serial port, or a vsock port if the machine has that. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Both wait for the host, and return a descriptor that does not block. */
int port_open(const char *name, uint32_t vsock_port, struct error *err);

/* Takes the first connection from this context, drops any other's, and stops listening. */
int port_accept(uint32_t vsock_port, uint32_t peer_cid, struct error *err);
