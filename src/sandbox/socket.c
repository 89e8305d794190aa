#include "sandbox/socket.h"

#include "protocol/supervisor.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

static struct sockaddr_un address_in(int folder_fd)
{
    struct sockaddr_un address = { AF_UNIX };
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" MACHINE_SOCKET,
             folder_fd);
    return address;
}

int socket_listen(int folder_fd)
{
    struct sockaddr_un address = address_in(folder_fd);
    unlinkat(folder_fd, MACHINE_SOCKET, 0);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return -errno;
    return take_fd(&fd);
}

int socket_connect(int folder_fd)
{
    struct sockaddr_un address = address_in(folder_fd);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    return take_fd(&fd);
}
