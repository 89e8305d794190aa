/* The guest's end of a channel: a virtio serial port, or a vsock port if the machine has that. */
#pragma once

#include "channel/link.h"

#include <stdint.h>

/* Both wait for the host, and return a descriptor that does not block. */
int port_open(const char *name, uint32_t vsock_port, struct error *err);

/* Takes the first connection from this context, drops any other's, and stops listening. */
int port_accept(uint32_t vsock_port, uint32_t peer_cid, struct error *err);

/* An open port that the host can connect to again. protocol/agent.h says how. */
struct port {
    const char *name;
    uint32_t vsock_port;
    void (*on_disconnect)(void); /* Stop using `fd`. It may be called twice in a row. */
    void (*on_connect)(void);    /* `fd` is at the first byte of a new connection. */
    int fd;
    struct handshake *handshake;
    struct port *next;
};

/* From now on, each new connection replaces the one before. */
int port_watch(struct event_base *loop, struct port *port, struct error *err);
