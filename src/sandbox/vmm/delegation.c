/*
 * A cgroup can have processes or give controllers to its children, but not both. So the server and
 * all that it starts live in one leaf, and each VMM gets a leaf beside that:
 *
 *     cordon.service/server/        the server, supervisors, gateways, workers and tools
 *     cordon.service/cordon-NAME/   one VMM
 *
 * systemd 254 starts the server in its leaf. An earlier one starts it in the unit's own group, so
 * cordon-cgroup.service first turns the controllers off, and that erases the limits of the VMMs
 * that are still running. They are set again here.
 */
#include "sandbox/vmm/delegation.h"

#include "base/io.h"
#include "base/locate.h"
#include "base/notice.h"
#include "base/text.h"
#include "sandbox/vmm/cgroup.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

/* As DelegateSubgroup= in the unit. */
#define LEAF "server"

enum {
    MAX_ROUNDS = 100
};

static bool is_available(int group_fd, const char *controller)
{
    char controllers[256];
    io_read_setting(group_fd, "cgroup.controllers", controllers, sizeof(controllers));
    controllers[strcspn(controllers, "\n")] = '\0';
    return text_among(span_of(controller), controllers);
}

/* Not only this process: an earlier Cordon's sandboxes may be there too. Returns how many. */
static int move_to_leaf(int group_fd)
{
    char text[4096];
    int rc = io_read_setting(group_fd, "cgroup.procs", text, sizeof(text));
    if (rc < 0)
        return rc;

    int count = 0;
    for (struct span rest = span_of(text), pid; span_cut(&rest, '\n', &pid); count++) {
        rc = io_write_setting(group_fd, LEAF "/cgroup.procs", "%.*s", SPAN_ARGS(pid));
        if (rc < 0 && rc != -ESRCH)
            return rc;
    }
    return count;
}

/* A process may fork while it waits for its turn. */
static int vacate(int group_fd)
{
    if (mkdirat(group_fd, LEAF, 0755) < 0 && errno != EEXIST)
        return -errno;
    for (int round = 0; round < MAX_ROUNDS; round++) {
        int count = move_to_leaf(group_fd);
        if (count <= 0)
            return count;
    }
    return -EBUSY;
}

static int enable_controllers(int group_fd)
{
    static const char *const controllers[] = { "memory", "pids", "cpu" };
    for (size_t i = 0; i < ARRAY_LEN(controllers); i++) {
        if (!is_available(group_fd, controllers[i]))
            continue;
        int rc = io_write_setting(group_fd, "cgroup.subtree_control", "+%s", controllers[i]);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* systemd marks each group that it delegates. Only root can read the older of its two marks. */
static bool is_marked(int group_fd)
{
    return fgetxattr(group_fd, "user.delegate", NULL, 0) > 0 ||
           fgetxattr(group_fd, "trusted.delegate", NULL, 0) > 0;
}

static int go_without(const char *reason)
{
    notice_give("only a guest's own size limits its VMM: %s", reason);
    unsetenv("CORDON_CGROUP");
    return 0;
}

int delegation_claim(struct error *err)
{
    if (!span_is(span_of(setting("CORDON_CGROUP")), "self"))
        return 0;

    struct cgroup_folder group;
    if (!cgroup_find_own(&group, err))
        return go_without(err->message);
    char *last_slash = strrchr(group.text, '/');
    if (strcmp(last_slash, "/" LEAF) == 0)
        *last_slash = '\0';

    auto_close int group_fd = open(group.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (group_fd < 0 || !is_marked(group_fd))
        return fail(err, ERR_INVALID,
                    "CORDON_CGROUP is self, but %s is not delegated: give the unit Delegate=yes",
                    group.text);
    if (!is_available(group_fd, "memory"))
        return go_without("the memory controller is not delegated to this unit");

    int rc = vacate(group_fd);
    if (rc < 0)
        return fail_errno(err, rc, "cannot move into the cgroup %s/" LEAF, group.text);
    rc = enable_controllers(group_fd);
    if (rc < 0)
        return fail_errno(err, rc, "cannot turn on the controllers of %s", group.text);
    rc = cgroup_restore_limits(group_fd, err);
    if (rc < 0)
        return rc;
    return setenv("CORDON_CGROUP", group.text, true) < 0 ? fail_memory(err) : 0;
}
