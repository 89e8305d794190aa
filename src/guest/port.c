#include "guest/port.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/text.h"
#include "protocol/agent.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

static struct event_base *loop;
static struct port *serial_ports;

static int try_serial(const char *wanted)
{
    auto_listing DIR *ports = folder_list(AT_FDCWD, "/sys/class/virtio-ports");
    for (const char *port; (port = folder_next(ports));) {
        char path[300], name[64];
        snprintf(path, sizeof(path), "%s/name", port);
        io_read_setting(dirfd(ports), path, name, sizeof(name));
        snprintf(path, sizeof(path), "/dev/%s", port);
        if (span_is(text_trim_end(span_of(name)), wanted))
            return open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    }
    return -1;
}

static int open_serial(const char *name)
{
    /* Ports appear a moment after their driver. The host gives up if this takes too long. */
    int fd;
    while ((fd = try_serial(name)) < 0)
        usleep(1000);
    return fd;
}

/* Its driver is loaded only where the machine has the device. */
static bool has_vsock(void)
{
    return access("/dev/vsock", F_OK) == 0;
}

static int vsock_listen(uint32_t vsock_port, struct error *err)
{
    struct sockaddr_vm address = { AF_VSOCK, .svm_port = vsock_port, .svm_cid = VMADDR_CID_ANY };
    auto_close int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 4) < 0)
        return fail_errno(err, -errno, "listen on vsock port %u", vsock_port);
    return take_fd(&fd);
}

/* -EAGAIN if there is no connection, or only one from another context. */
static int vsock_accept(int listen_fd, uint32_t peer_cid)
{
    struct sockaddr_vm address = { 0 };
    auto_close int fd = accept4(listen_fd, (struct sockaddr *)&address,
                                &(socklen_t){ sizeof(address) }, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno != ECONNABORTED)
        return -errno;
    return fd >= 0 && address.svm_cid == peer_cid ? take_fd(&fd) : -EAGAIN;
}

int port_accept(uint32_t vsock_port, uint32_t peer_cid, struct error *err)
{
    auto_close int listen_fd = vsock_listen(vsock_port, err);
    if (listen_fd < 0)
        return listen_fd;
    int fd;
    while ((fd = vsock_accept(listen_fd, peer_cid)) == -EAGAIN)
        poll(&(struct pollfd){ listen_fd, POLLIN }, 1, -1);
    return fd < 0 ? fail_errno(err, fd, "accept on vsock port %u", vsock_port) : fd;
}

int port_open(const char *name, uint32_t vsock_port, struct error *err)
{
    return has_vsock() ? port_accept(vsock_port, VMADDR_CID_HOST, err) : open_serial(name);
}

static void on_vsock_connection(int listen_fd, short events, void *data)
{
    struct port *port = data;
    int fd = vsock_accept(listen_fd, VMADDR_CID_HOST);
    if (fd < 0)
        return;
    port->on_disconnect();
    close(port->fd);
    port->fd = fd;
    port->on_connect();
}

/* After a failure, the port waits for the next reset. */
static void on_handshake_done(void *data, int code)
{
    struct port *port = data;
    handshake_free(take_pointer(&port->handshake));
    if (code == 0)
        port->on_connect();
}

/* A line that a host left unfinished may come before the port's name. */
static void reset_port(const char *line)
{
    const char *marker = strrchr(line, RESET_MARKER_START);
    for (struct port *port = serial_ports; marker && port; port = port->next) {
        size_t len = strlen(port->name);
        if ((size_t)(marker - line) < len || memcmp(marker - len, port->name, len) != 0)
            continue;
        struct handshake_texts texts = { 0 };
        snprintf(texts.opening, sizeof(texts.opening), "%s", marker);
        snprintf(texts.awaited, sizeof(texts.awaited), "%s", marker);
        port->on_disconnect();
        handshake_free(port->handshake);
        port->handshake = handshake_new(loop, port->fd, &texts, on_handshake_done, port);
    }
}

static void on_reset_input(int fd, short events, void *data)
{
    static struct buf line;
    for (char byte; read(fd, &byte, 1) == 1;) {
        if (byte != '\n') {
            buf_add_char(&line, byte);
            continue;
        }
        reset_port(buf_span(&line).data);
        buf_free(&line);
    }
}

static int watch_fd(int fd, short events, event_callback_fn callback, void *data, struct error *err)
{
    struct event *event = event_new(loop, fd, (short)(events | EV_PERSIST), callback, data);
    return event && event_add(event, NULL) == 0 ? 0 : fail_memory(err);
}

int port_watch(struct event_base *port_loop, struct port *port, struct error *err)
{
    loop = port_loop;
    if (has_vsock()) {
        int fd = vsock_listen(port->vsock_port, err);
        return fd < 0 ? fd : watch_fd(fd, EV_READ, on_vsock_connection, port, err);
    }
    port->next = serial_ports;
    serial_ports = port;
    if (port->next)
        return 0;
    /* By edge, because a port is readable all the time that its host's end is closed. */
    return watch_fd(open_serial(RESET_PORT_NAME), EV_READ | EV_ET, on_reset_input, NULL, err);
}
