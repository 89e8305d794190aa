#include "store/home.h"

#include "base/buf.h"
#include "base/folder.h"
#include "base/locate.h"

#include <errno.h>

static int find(const char *own, const char *xdg, const char *usual, const char *file, char **out,
                struct error *err)
{
    auto_buf struct buf path = { 0 };
    if (setting(own))
        buf_add_str(&path, setting(own));
    else if (setting(xdg))
        buf_printf(&path, "%s/cordon", setting(xdg));
    else if (setting("HOME"))
        buf_printf(&path, "%s/%s/cordon", setting("HOME"), usual);
    else
        return fail(err, -ENOENT, "set %s or HOME, so that Cordon has a place for its files", own);
    size_t folder_len = path.len;
    buf_printf(&path, "/%s", file);
    if (path.failed)
        return fail(err, -ENOMEM, "out of memory");
    int rc = folder_create_parents(path.data, 0700);
    if (rc < 0)
        return fail_errno(err, rc, "cannot create %.*s (set %s to another folder)", (int)folder_len,
                          path.data, own);
    if (!file[0])
        buf_truncate(&path, folder_len);
    *out = take_pointer(&path.data);
    return 0;
}

int home_find(char **path, struct error *err)
{
    return find("CORDON_HOME", "XDG_STATE_HOME", ".local/state", "", path, err);
}

int home_find_cache(char **path, struct error *err)
{
    return find("CORDON_CACHE", "XDG_CACHE_HOME", ".cache", "", path, err);
}

int home_find_store(char **path, struct error *err)
{
    return find("CORDON_HOME", "XDG_STATE_HOME", ".local/state", "cordon.db", path, err);
}
