#include "guest/machine.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/text.h"
#include "guest/port.h"
#include "protocol/agent.h"

#include <fcntl.h>
#include <linux/random.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

const char *const kernel_mounts[] = { "/dev", "/proc", "/sys", "/run" };

static const struct {
    const char *type, *path, *options;
} mounts[] = {
    { "devtmpfs", "/dev", "mode=755" },
    { "proc", "/proc", NULL },
    { "sysfs", "/sys", NULL },
    { "tmpfs", "/run", "mode=755" },
    { "devpts", "/dev/pts", "mode=620,gid=5,ptmxmode=666" },
    { "tmpfs", "/dev/shm", "mode=1777" },
    { "cgroup2", "/sys/fs/cgroup", NULL },
};

static const char *const links[][2] = {
    { "/proc/self/fd", "/dev/fd" },
    { "fd/0", "/dev/stdin" },
    { "fd/1", "/dev/stdout" },
    { "fd/2", "/dev/stderr" },
};

static const char *const settings[][2] = {
    { "/proc/sys/kernel/hostname", "sandbox" },
    { "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0" },
    /* Otherwise no mapping can exceed the memory, and Chromium's V8 reserves 512 MiB for code. */
    { "/proc/sys/vm/overcommit_memory", "1" },
    { "/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids" },
};

static int mount_kernel(struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(mounts); i++) {
        mkdir(mounts[i].path, 0755);
        if (mount(mounts[i].type, mounts[i].path, mounts[i].type, MS_NOSUID, mounts[i].options) < 0)
            return fail_errno(err, -errno, "mount %s", mounts[i].path);
    }
    for (size_t i = 0; i < ARRAY_LEN(links); i++)
        if (symlink(links[i][0], links[i][1]) < 0)
            return fail_errno(err, -errno, "create %s", links[i][1]);
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        int rc = io_write_setting(AT_FDCWD, settings[i][0], "%s", settings[i][1]);
        if (rc < 0)
            return fail_errno(err, rc, "set %s", settings[i][0]);
    }
    return 0;
}

int machine_load_modules(const char *folder, struct error *err)
{
    for (int number = 0;; number++) {
        char path[64];
        snprintf(path, sizeof(path), "%s/%d.ko", folder, number);
        auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return 0;
        if (syscall(SYS_finit_module, fd, "", 0) < 0)
            return fail_errno(err, -errno, "load %s", path);
        unlink(path);
    }
}

static int raise_loopback(struct error *err)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    if (ioctl(fd, SIOCSIFFLAGS, &request) < 0)
        return fail_errno(err, -errno, "raise the loopback interface");
    return 0;
}

/* Those that only some machines need are in folders that have their kinds of device as names. */
static int load_device_drivers(struct error *err)
{
    auto_listing DIR *devices = folder_list(AT_FDCWD, "/sys/bus/virtio/devices");
    int rc = 0;
    for (const char *device; rc == 0 && (device = folder_next(devices));) {
        char path[300], kind[16];
        snprintf(path, sizeof(path), "%s/device", device);
        io_read_setting(dirfd(devices), path, kind, sizeof(kind));
        snprintf(path, sizeof(path), "/modules/%.*s", SPAN_ARGS(text_trim_end(span_of(kind))));
        rc = machine_load_modules(path, err);
    }
    return rc;
}

int machine_set_up(struct error *err)
{
    int rc = mount_kernel(err);
    if (rc < 0)
        return rc;
    rc = machine_load_modules("/modules", err);
    if (rc < 0)
        return rc;
    rc = load_device_drivers(err);
    if (rc < 0)
        return rc;
    rc = raise_loopback(err);
    if (rc < 0)
        return rc;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4096, 1 << 20 });
    return port_open(GUEST_PORT_NAME, GUEST_VSOCK_PORT, err);
}

/* Every clone starts with the same generator, and adding to its pool is not enough. */
int machine_reseed(struct span seed, struct error *err)
{
    struct {
        int bits, len;
        char bytes[GUEST_SEED_BYTES];
    } entropy = { 8 * GUEST_SEED_BYTES, GUEST_SEED_BYTES };
    memcpy(entropy.bytes, seed.data, GUEST_SEED_BYTES);
    auto_close int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (ioctl(fd, RNDADDENTROPY, &entropy) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
        return fail_errno(err, -errno, "reseed the random generator");
    return 0;
}

int machine_set_clock(uint64_t wall_us, struct error *err)
{
    struct timespec now = { (time_t)(wall_us / 1000000), (long)(wall_us % 1000000) * 1000 };
    return clock_settime(CLOCK_REALTIME, &now) < 0 ? fail_errno(err, -errno, "set the clock") : 0;
}
