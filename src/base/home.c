#include "base/home.h"

#include "base/buf.h"
#include "base/folder.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/time.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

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
        return fail_memory(err);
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
    return find("CORDON_HOME", "XDG_STATE_HOME", ".local/state", HOME_STORE_FILE, path, err);
}

static int create_key(int home_fd, int fd, char key[HOME_KEY_BYTES])
{
    int rc = getentropy(key, HOME_KEY_BYTES) < 0
                 ? -errno
                 : io_write(fd, (struct span){ key, HOME_KEY_BYTES });
    return rc == 0 && (fsync(fd) < 0 || fsync(home_fd) < 0) ? -errno : rc;
}

int home_read_key(bool creates, char key[HOME_KEY_BYTES], struct error *err)
{
    auto_free char *home = NULL;
    int rc = home_find(&home, err);
    if (rc < 0)
        return rc;
    auto_close int home_fd = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_close int fd =
        openat(home_fd, HOME_KEY_FILE, (creates ? O_RDWR | O_CREAT : O_RDONLY) | O_CLOEXEC, 0600);
    struct stat info;
    if (fd < 0 || flock(fd, LOCK_EX) < 0 || fstat(fd, &info) < 0)
        rc = -errno;
    else
        rc = creates && info.st_size == 0 ? create_key(home_fd, fd, key)
                                          : io_read(fd, key, HOME_KEY_BYTES, NEVER);
    return rc < 0
               ? fail_errno(err, rc == -EPIPE ? -ENODATA : rc, "cannot use %s/" HOME_KEY_FILE, home)
               : 0;
}
