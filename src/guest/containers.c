#include "guest/containers.h"

#include "guest/netlink.h"
#include "guest/network.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>

#include <linux/rtnetlink.h>
#include <linux/veth.h>

#define OWN_NAMESPACE "/proc/self/ns/net"
/* The name of both ends. */
#define DEVICE "relay0"

enum {
    /* Fixed, so that the loader can find it among the agent's descriptors. */
    NAMESPACE_FD = 63
};

static int open_namespace(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int enter(int namespace_fd)
{
    return setns(namespace_fd, CLONE_NEWNET) < 0 ? -errno : 0;
}

static int create_namespace(void)
{
    auto_close int home_fd = open_namespace(OWN_NAMESPACE);
    if (home_fd < 0)
        return home_fd;
    if (unshare(CLONE_NEWNET) < 0)
        return -errno;

    auto_close int fd = open_namespace(OWN_NAMESPACE);
    if (fd < 0)
        return fd;
    if (dup3(fd, NAMESPACE_FD, O_CLOEXEC) < 0)
        return -errno;
    return enter(home_fd);
}

int containers_create_namespace(struct error *err)
{
    int rc = create_namespace();
    return rc < 0 ? fail_errno(err, rc, "create the relay's namespace") : 0;
}

int containers_open_socket(int family, int type)
{
    auto_close int home_fd = open_namespace(OWN_NAMESPACE);
    int rc = home_fd < 0 ? home_fd : enter(NAMESPACE_FD);
    if (rc < 0)
        return rc;

    auto_close int fd = socket(family, type, 0);
    int code = fd < 0 ? -errno : 0;
    rc = enter(home_fd);
    return rc < 0 || code < 0 ? MIN(rc, code) : take_fd(&fd);
}

/* Without ARP, a device sends to its own hardware address. So both ends have the same. */
static void add_end(struct buf *out)
{
    static const uint8_t hardware_address[] = { 0x02, 0xc0, 0xd0, 0, 0, 1 };
    netlink_add_text(out, IFLA_IFNAME, DEVICE);
    netlink_add(out, IFLA_ADDRESS, hardware_address, sizeof(hardware_address));
}

static int create_pair(int namespace_fd)
{
    static const struct ifinfomsg link;
    auto_buf struct buf out = { 0 };
    size_t start = netlink_begin(&out, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link, sizeof(link));
    add_end(&out);
    size_t info = netlink_nest(&out, IFLA_LINKINFO);
    netlink_add_text(&out, IFLA_INFO_KIND, "veth");
    size_t data = netlink_nest(&out, IFLA_INFO_DATA);
    size_t peer = netlink_nest(&out, VETH_INFO_PEER);
    buf_add(&out, &link, sizeof(link));
    add_end(&out);
    netlink_add(&out, IFLA_NET_NS_FD, &namespace_fd, sizeof(namespace_fd));
    netlink_unnest(&out, peer);
    netlink_unnest(&out, data);
    netlink_unnest(&out, info);
    netlink_end(&out, start);
    return netlink_send(NETLINK_ROUTE, &out);
}

/* The guest's own route changes last, so that a failure leaves its network as it was. */
static int connect_namespaces(int home_fd, int relay_fd)
{
    int rc = create_pair(relay_fd);
    if (rc < 0)
        return rc;
    rc = enter(relay_fd);
    if (rc < 0)
        return rc;
    rc = redirect_arriving(DEVICE);
    if (rc < 0)
        return rc;
    rc = enter(home_fd);
    if (rc < 0)
        return rc;
    return redirect_leaving(DEVICE);
}

int containers_connect(struct error *err)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/1/fd/%d", NAMESPACE_FD);
    auto_close int relay_fd = open_namespace(path);
    auto_close int home_fd = open_namespace(OWN_NAMESPACE);
    int rc = relay_fd < 0 || home_fd < 0 ? MIN(relay_fd, home_fd)
                                         : connect_namespaces(home_fd, relay_fd);
    return rc < 0 ? fail_errno(err, rc, "connect containers to the relay") : 0;
}
