#include "guest/port.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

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

int port_accept(uint32_t vsock_port, uint32_t peer_cid, struct error *err)
{
    struct sockaddr_vm address = { AF_VSOCK, .svm_port = vsock_port, .svm_cid = VMADDR_CID_ANY };
    auto_close int listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, 4) < 0)
        return fail_errno(err, -errno, "listen on vsock port %u", vsock_port);
    for (;;) {
        auto_close int fd = accept4(listener, (struct sockaddr *)&address,
                                    &(socklen_t){ sizeof(address) }, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && errno != EINTR && errno != ECONNABORTED)
            return fail_errno(err, -errno, "accept on vsock port %u", vsock_port);
        if (fd >= 0 && address.svm_cid == peer_cid)
            return take_fd(&fd);
    }
}

int port_open(const char *name, uint32_t vsock_port, struct error *err)
{
    /* Its driver is loaded only where the machine has the device. */
    if (access("/dev/vsock", F_OK) == 0)
        return port_accept(vsock_port, VMADDR_CID_HOST, err);
    /* Ports appear a moment after their driver. The host gives up if this takes too long. */
    int fd;
    while ((fd = try_serial(name)) < 0)
        usleep(1000);
    return fd;
}
