#include "base/locate.h"

#include "base/buf.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>

/*
 * The real path of the library or program that holds this code. Only its folder is of use: the name
 * of a program that has been replaced ends in " (deleted)", which realpath() would not find.
 */
static char *own_path(void)
{
    Dl_info info;
    struct link_map *map;
    if (dladdr1((void *)own_path, &info, (void **)&map, RTLD_DL_LINKMAP) && map->l_name[0])
        return realpath(map->l_name, NULL);

    char path[PATH_MAX];
    ssize_t len = readlink("/proc/self/exe", path, sizeof(path));
    return len < 0 ? NULL : span_copy((struct span){ path, (size_t)len });
}

static int try_path(const char *folder, const char *between, const char *name, int mode, char **out)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s%s%s", folder, between, name);
    if (path.failed)
        return -ENOMEM;
    if (access(path.data, mode) < 0)
        return -ENOENT;
    *out = take_pointer(&path.data);
    return 0;
}

int locate_helper(const char *name, char **path, struct error *err)
{
    auto_free char *folder = own_path();
    if (!folder)
        return fail_errno(err, -errno, "find %s, which needs /proc", name);
    *strrchr(folder, '/') = '\0';

    int rc = try_path(folder, "/", name, F_OK, path);
    if (rc == -ENOENT)
        rc = try_path(folder, "/../libexec/cordon/", name, F_OK, path);
    if (rc == -ENOENT)
        return fail(err, rc, "there is no %s in %s or in %s/../libexec/cordon", name, folder,
                    folder);
    return rc < 0 ? fail(err, rc, "out of memory") : 0;
}

int locate_program(const char *name, char **path)
{
    if (strchr(name, '/'))
        return try_path("", "", name, X_OK, path);
    auto_buf struct buf folders = { 0 };
    buf_printf(&folders, "%s:/usr/sbin:/sbin", setting("PATH") ?: "/usr/bin:/bin");
    int rc = folders.failed ? -ENOMEM : -ENOENT;
    for (char *rest = folders.data, *folder; rc == -ENOENT && (folder = strsep(&rest, ":"));)
        if (folder[0] == '/')
            rc = try_path(folder, "/", name, X_OK, path);
    return rc;
}

const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}
