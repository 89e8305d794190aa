#include "guest/modules.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/io.h"
#include "guest/containers.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <zlib.h>

#define FOLDER "/modules/on-demand"
/* On each line, a name or a pattern, and then the modules to load for it, in order. */
#define INDEX "index"
#define LOADER "modprobe"
#define KMOD_SETTINGS "/run/modprobe.d/cordon.conf"

enum {
    MISC_MAJOR = 10,
    MAX_INDEX_BYTES = 1024 * 1024,
    READ_BYTES = 64 * 1024
};

/* Opening one of these makes the kernel ask for its module. */
static const struct {
    const char *path;
    unsigned minor;
    mode_t mode;
} devices[] = {
    { "/dev/fuse", 229, 0666 },
    { "/dev/net/tun", 200, 0666 },
    { "/dev/loop-control", 237, 0660 },
};

static int create_devices(struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(devices); i++) {
        folder_create_parents(devices[i].path, 0755);
        if (mknod(devices[i].path, S_IFCHR, makedev(MISC_MAJOR, devices[i].minor)) < 0 ||
            chmod(devices[i].path, devices[i].mode) < 0)
            return fail_errno(err, -errno, "create %s", devices[i].path);
    }
    return 0;
}

/* An image's own modprobe has no modules for this kernel, so it is told to run the loader. */
static int configure_kmod(const char *loader, struct error *err)
{
    auto_buf struct buf index = { 0 };
    int rc = file_read(FOLDER "/" INDEX, MAX_INDEX_BYTES, &index, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf settings = { 0 };
    for (struct span rest = buf_span(&index), line, name; span_cut(&rest, '\n', &line);) {
        span_cut(&line, ' ', &name);
        if (!memchr(name.data, '*', name.len))
            buf_printf(&settings, "install %.*s %s -q -- %.*s\n", SPAN_ARGS(name), loader,
                       SPAN_ARGS(name));
    }
    if (settings.failed)
        return fail_memory(err);
    folder_create_parents(KMOD_SETTINGS, 0755);
    auto_close int fd = open(KMOD_SETTINGS, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    rc = fd < 0 ? -errno : io_write(fd, buf_span(&settings));
    return rc < 0 ? fail_errno(err, rc, "write " KMOD_SETTINGS) : 0;
}

int modules_offer(struct error *err)
{
    /* It stays open, since no other path leads to the initrd once the disk is the root. */
    int folder_fd = open(FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return errno == ENOENT ? 0 : fail_errno(err, -errno, "open " FOLDER);
    if (symlinkat("/proc/1/exe", folder_fd, LOADER) < 0)
        return fail_errno(err, -errno, "create the modules' loader");

    char loader[64];
    snprintf(loader, sizeof(loader), "/proc/1/fd/%d/" LOADER, folder_fd);
    int rc = io_write_setting(AT_FDCWD, "/proc/sys/kernel/modprobe", "%s", loader);
    if (rc < 0)
        return fail_errno(err, rc, "name the modules' loader");
    rc = configure_kmod(loader, err);
    if (rc < 0)
        return rc;
    return create_devices(err);
}

bool modules_is_loader(char **argv)
{
    return argv[0] && span_is(span_of(strrchr(argv[0], '/')), "/" LOADER);
}

static bool is_loaded(struct span module)
{
    char path[128], state[16];
    snprintf(path, sizeof(path), "/sys/module/%.*s/initstate", SPAN_ARGS(module));
    return io_read_setting(AT_FDCWD, path, state, sizeof(state)) == 0 &&
           span_starts(span_of(state), "live");
}

static bool read_compressed(const char *path, struct buf *out)
{
    gzFile file = gzopen(path, "rbe");
    if (!file)
        return false;
    char *room;
    int count = -1;
    while ((room = buf_reserve(out, READ_BYTES)) && (count = gzread(file, room, READ_BYTES)) > 0)
        buf_commit(out, (size_t)count);
    return gzclose_r(file) == Z_OK && count == 0;
}

static int load_module(struct span module, struct error *err)
{
    char path[128];
    snprintf(path, sizeof(path), "%.*s.ko.gz", SPAN_ARGS(module));
    auto_buf struct buf image = { 0 };
    if (!read_compressed(path, &image))
        return fail(err, -EIO, "cannot read %s", path);
    if (syscall(SYS_init_module, image.data, image.len, "") < 0)
        return errno == EEXIST ? 0 : fail_errno(err, -errno, "load %s", path);
    /* Only from now on can a container have a network of its own. */
    return span_is(module, "veth") ? containers_connect(err) : 0;
}

static int load_all(struct span modules, struct error *err)
{
    for (struct span module; modules.len;) {
        span_cut(&modules, ' ', &module);
        int rc = is_loaded(module) ? 0 : load_module(module, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int load_by_name(struct span index, const char *wanted, struct error *err)
{
    for (struct span line, name; span_cut(&index, '\n', &line);) {
        char pattern[128];
        span_cut(&line, ' ', &name);
        snprintf(pattern, sizeof(pattern), "%.*s", SPAN_ARGS(name));
        if (fnmatch(pattern, wanted, 0) == 0)
            return load_all(line, err);
    }
    return fail(err, -ENOENT, "the sandbox's kernel has no module %.100s", wanted);
}

/* The kernel's words are "-q -- NAME". iptables runs it too, with "NAME -q". */
int modules_load(char **argv, struct error *err)
{
    *strrchr(argv[0], '/') = '\0';
    if (chdir(argv[0]) < 0)
        return fail_errno(err, -errno, "enter the modules' folder");
    auto_buf struct buf index = { 0 };
    int rc = file_read(INDEX, MAX_INDEX_BYTES, &index, err);
    for (char **word = argv + 1; rc == 0 && *word; word++)
        if (**word != '-')
            rc = load_by_name(buf_span(&index), *word, err);
    return rc;
}
