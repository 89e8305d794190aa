#include "sandbox/machine_folder.h"

#include "base/folder.h"
#include "protocol/supervisor.h"
#include "sandbox/vmm/cgroup.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Through the descriptor, because the folder's path may be too long for an address. */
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

void machine_folder_remove(const struct paths *paths, const char *id, int folder_fd)
{
    cgroup_remove(folder_fd);
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    for (const char *name; (name = folder_next(listing));)
        unlinkat(folder_fd, name, 0);
    unlinkat(paths->run_fd, id, AT_REMOVEDIR);
}
