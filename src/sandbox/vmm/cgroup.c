#include "sandbox/vmm/cgroup.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/text.h"
#include "sandbox/vmm/machine_name.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
/* Holds a group's struct cgroup_limits, since its files go when a controller is turned off. */
#define LIMITS_ATTRIBUTE "user.cordon.limits"

struct note_name {
    char text[sizeof("cgroup-") + sizeof(struct folder_tag)];
};

/* A copy of the folder looks for another name, and so leaves the original's group alone. */
static struct note_name note_name(int folder_fd)
{
    struct note_name name;
    snprintf(name.text, sizeof(name.text), "cgroup-%s", folder_tag(folder_fd).text);
    return name;
}

static bool offers_memory(const char *path)
{
    char controllers[256];
    auto_close int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    io_read_setting(fd, "cgroup.subtree_control", controllers, sizeof(controllers));
    controllers[strcspn(controllers, "\n")] = '\0';
    return text_among(span_of("memory"), controllers) && access(path, W_OK) == 0;
}

/* Root can write to any cgroup, but only those that systemd has marked are its to use. */
static bool is_delegated(const char *path)
{
    return geteuid() != 0 || getxattr(path, "trusted.delegate", NULL, 0) > 0;
}

bool cgroup_find_own(struct cgroup_folder *out, struct error *why)
{
    char groups[PATH_MAX - sizeof(CGROUP_ROOT)] = "\n";
    io_read_setting(AT_FDCWD, "/proc/self/cgroup", groups + 1, sizeof(groups) - 1);
    const char *own = strstr(groups, "\n0::");
    if (!own || access(CGROUP_ROOT "/cgroup.controllers", F_OK) < 0) {
        error_format(why, 0, "this host does not use cgroup v2, and v1 cannot be delegated safely");
        return false;
    }
    own += strlen("\n0::");
    snprintf(out->text, sizeof(out->text), CGROUP_ROOT "%.*s", (int)strcspn(own, "\n"), own);
    return true;
}

int cgroup_find(char **out, struct error *err)
{
    const char *chosen = setting("CORDON_CGROUP");
    if (chosen && (!offers_memory(chosen) || !(*out = realpath(chosen, NULL))))
        return fail(err, ERR_INVALID,
                    "CORDON_CGROUP must be a cgroup v2 that you can write to, with memory in its "
                    "cgroup.subtree_control");
    if (chosen)
        return 1;

    struct cgroup_folder own;
    if (!cgroup_find_own(&own, err))
        return 0;
    char *path = own.text;
    for (; strlen(path) >= strlen(CGROUP_ROOT); *strrchr(path, '/') = '\0')
        if (offers_memory(path) && is_delegated(path))
            return (*out = strdup(path)) ? 1 : fail_memory(err);
    error_format(err, 0, "no cgroup with the memory controller is delegated to this user");
    return 0;
}

/* A controller that is not delegated has no file. */
static int unless_absent(int rc)
{
    return rc == -ENOENT ? 0 : rc;
}

static int set_limits(int fd, const struct cgroup_limits *limits)
{
    int rc = io_write_setting(fd, "memory.max", "%" PRIu64, limits->memory_bytes);
    if (rc == 0)
        rc = unless_absent(io_write_setting(fd, "pids.max", "%" PRIu64, limits->tasks));
    if (rc == 0)
        rc =
            unless_absent(io_write_setting(fd, "cpu.max", "%" PRIu64 "00000 100000", limits->cpus));
    return rc;
}

int cgroup_create(int folder_fd, const char *name, const struct cgroup_limits *limits,
                  int *procs_fd, struct error *err)
{
    auto_free char *parent = NULL;
    *procs_fd = -1;
    int rc = cgroup_find(&parent, err);
    if (rc <= 0)
        return rc;
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s/%s", parent, name);
    if (path.failed)
        return fail_memory(err);

    /* The note first, so that no crash leaves a group that nobody knows of. */
    cgroup_remove(folder_fd);
    if (symlinkat(path.data, folder_fd, note_name(folder_fd).text) < 0 ||
        (mkdir(path.data, 0755) < 0 && errno != EEXIST))
        return fail_errno(err, -errno, "cannot create the cgroup %s", path.data);
    auto_close int fd = open(path.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fsetxattr(fd, LIMITS_ATTRIBUTE, limits, sizeof(*limits), 0) < 0)
        return fail_errno(err, -errno, "cannot set up the cgroup %s", path.data);
    rc = set_limits(fd, limits);
    if (rc < 0)
        return fail_errno(err, rc, "cannot set up the cgroup %s", path.data);
    *procs_fd = openat(fd, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    return *procs_fd < 0 ? fail_errno(err, -errno, "cannot set up the cgroup %s", path.data) : 0;
}

int cgroup_restore_limits(int parent_fd, struct error *err)
{
    auto_listing DIR *groups = folder_list(parent_fd, ".");
    if (!groups)
        return fail_errno(err, -errno, "cannot list the cgroups of running sandboxes");
    for (const char *name; (name = folder_next(groups));) {
        struct cgroup_limits limits;
        auto_close int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 || fgetxattr(fd, LIMITS_ATTRIBUTE, &limits, sizeof(limits)) != sizeof(limits))
            continue;
        /* Its machine may end at any moment. */
        int rc = set_limits(fd, &limits);
        if (rc < 0 && rc != -ENOENT && rc != -ENODEV)
            return fail_errno(err, rc, "cannot set the limits of the cgroup %s", name);
    }
    return 0;
}

void cgroup_remove(int folder_fd)
{
    char path[PATH_MAX] = "";
    if (readlinkat(folder_fd, note_name(folder_fd).text, path, sizeof(path) - 1) < 0)
        return;
    /* A process that has just died stays in its group for a moment. */
    for (int attempt = 0; rmdir(path) < 0 && errno == EBUSY && attempt < 200; attempt++)
        usleep(5000);
    unlinkat(folder_fd, note_name(folder_fd).text, 0);
}
