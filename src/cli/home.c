/* Where the CLI keeps its state. */
#include "cli/cli.h"

#include <errno.h>
#include <sys/stat.h>

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static int make_folders(char *path, struct error *err)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0700) < 0 && errno != EEXIST)
            return fail_errno(err, -errno, "cannot create %s (set CORDON_HOME to another folder)",
                              path);
        *slash = '/';
    }
    return 0;
}

int home_open_store(cordon_store **store, struct error *err)
{
    auto_buf struct buf path = { 0 };
    if (setting("CORDON_HOME"))
        buf_add_str(&path, setting("CORDON_HOME"));
    else if (setting("XDG_STATE_HOME"))
        buf_printf(&path, "%s/cordon", setting("XDG_STATE_HOME"));
    else if (setting("HOME"))
        buf_printf(&path, "%s/.local/state/cordon", setting("HOME"));
    else
        return fail(err, -ENOENT, "set CORDON_HOME or HOME, so that runs can be stored");
    buf_add_str(&path, "/cordon.db");
    if (path.failed)
        return fail(err, -ENOMEM, "out of memory");

    struct cordon_error error;
    int rc = make_folders(path.data, err);
    if (rc == 0 && (rc = cordon_store_open(path.data, store, &error)) < 0)
        return fail(err, rc, "%s", error.message);
    return rc;
}
