#include "sandbox/port_listener.h"

#include "base/file.h"
#include "base/helpers.h"
#include "base/io.h"
#include "base/memory_file.h"
#include "base/reader.h"
#include "blobs/memory_images.h"
#include "sandbox/machine_folder.h"
#include "sandbox/vmm/host.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>

void port_list_close(struct port_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        close_fd(&list->ports[i].fd);
}

int port_listen(uint32_t *host_port)
{
    struct sockaddr_in address = { AF_INET,
                                   htons((uint16_t)*host_port),
                                   { htonl(INADDR_LOOPBACK) } };
    auto_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) < 0)
        return -errno;

    *host_port = ntohs(address.sin_port);
    return take_fd(&fd);
}

int port_list_write(int folder_fd, const struct port_list *list, struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    for (size_t i = 0; i < list->count; i++) {
        buf_add_u32(&bytes, list->ports[i].host_port);
        buf_add_u32(&bytes, list->ports[i].guest_port);
    }
    if (bytes.failed)
        return fail_memory(err);
    if (!bytes.len)
        return 0;

    return memory_image_add_file(folder_fd, MEMORY_PORTS_FILE, buf_span(&bytes), true, err);
}

void port_list_read(int folder_fd, struct port_list *out)
{
    auto_buf struct buf bytes = { 0 };
    struct error ignored;
    auto_close int fd = openat(folder_fd, MEMORY_PORTS_FILE, O_RDONLY | O_CLOEXEC);
    file_read_fd(fd, MEMORY_PORTS_FILE, sizeof(*out), &bytes, &ignored);

    struct reader in = { buf_span(&bytes) };
    struct listed_port port = { .fd = -1 };
    out->count = 0;
    while (out->count < MAX_PUBLISHED_PORTS && read_u32(&in, &port.host_port) &&
           read_u32(&in, &port.guest_port))
        out->ports[out->count++] = port;
}

static void place_socket(struct port_list *list, int fd)
{
    struct sockaddr_in address = { 0 };
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
    for (struct listed_port *port = list->ports; port < list->ports + list->count; port++) {
        if (port->fd < 0 && port->host_port == ntohs(address.sin_port)) {
            port->fd = fd;
            return;
        }
    }
    close(fd);
}

void port_list_take(int folder_fd, struct port_list *out)
{
    port_list_read(folder_fd, out);
    auto_close int socket_fd = out->count ? socket_connect(folder_fd) : -1;
    while (socket_fd >= 0 && io_wait(socket_fd, POLLIN, host_deadline_us(1)) == 0) {
        int fd = io_receive_fd(socket_fd);
        if (fd < 0)
            break;
        place_socket(out, fd);
    }
    for (struct listed_port *port = out->ports; port < out->ports + out->count; port++)
        if (port->fd < 0)
            port->fd = port_listen(&port->host_port);
}

pid_t port_listener_start(int folder_fd, const char *disk, const struct port_list *list,
                          struct span variables, struct error *err)
{
    /* Not in its environment, which any process of this user's can read. */
    auto_close int variables_fd = memory_file_of("variables", variables);
    auto_close int socket_fd = socket_listen(folder_fd);
    /* Opened anew, or it would keep the caller's lock. */
    auto_close int own_folder_fd = openat(folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (variables_fd < 0 || socket_fd < 0 || own_folder_fd < 0)
        return fail(err, -EIO, "cannot go on listening on its ports");

    int fds[LISTENER_FIRST_PORT + MAX_PUBLISHED_PORTS] = { variables_fd, -1, -1 };
    fds[LISTENER_FOLDER] = own_folder_fd;
    fds[LISTENER_SOCKET] = socket_fd;
    for (size_t i = 0; i < list->count; i++)
        fds[LISTENER_FIRST_PORT + i] = list->ports[i].fd;

    char *argv[] = { "cordon-service", LISTEN_COMMAND, (char *)disk, NULL };
    struct launch launch = { NULL, argv, environ, fds, LISTENER_FIRST_PORT + list->count };
    return helper_spawn(HELPER_SERVICE, launch, err);
}

bool port_list_give(int socket_fd, const struct port_list *list)
{
    int fd = accept4(socket_fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return false;

    /* The connection stays open, so that its end tells the taker that this process has gone. */
    for (size_t i = 0; i < list->count; i++)
        if (list->ports[i].fd >= 0)
            io_send_fd(fd, span_of("."), list->ports[i].fd);
    return true;
}
