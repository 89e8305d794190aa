/*
 * The published ports of a paused sandbox. A connection is to wake it, so some process must keep
 * listening: `cordon-service listen DISK`. It accepts nothing itself. It gives its sockets, with
 * the connections that wait on them, to the first that connects to it, and then ends.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <sys/types.h>

#define LISTEN_COMMAND "listen"

enum {
    MAX_PUBLISHED_PORTS = 16
};

/* What that process starts with. Its input is the variables that its sandbox's policy needs. */
enum listener_fd {
    LISTENER_FOLDER = 3, /* That of the memory image. */
    LISTENER_SOCKET,
    LISTENER_FIRST_PORT
};

struct port_list {
    size_t count;
    struct listed_port {
        uint32_t host_port, guest_port;
        int fd; /* Negative if nothing listens. */
    } ports[MAX_PUBLISHED_PORTS];
};

void port_list_close(struct port_list *list);

/* Returns a socket on the loopback that does not block, or -errno. Port zero becomes a free one. */
int port_listen(uint32_t *host_port);

/* These take the folder of a memory image. One that has no list has an empty one. */
int port_list_write(int folder_fd, const struct port_list *list, struct error *err);
void port_list_read(int folder_fd, struct port_list *out);

/* Reads the list, with the sockets of its listener, or else with new ones where a port is free. */
void port_list_take(int folder_fd, struct port_list *out);

/* Returns the listener, for the caller to reap. `variables` are strings, each with its NUL. */
pid_t port_listener_start(int folder_fd, const char *disk, const struct port_list *list,
                          struct span variables, struct error *err);

/* For a listener: serves the one who has connected to its socket. False if that has left again. */
bool port_list_give(int socket_fd, const struct port_list *list);
