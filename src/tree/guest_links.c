#include "tree/guest_links.h"

#include "base/buf.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

enum {
    /* Whole microseconds and not round, so that it is rare and coarser file systems keep it. */
    MARK_NS = 808606000,
    MAX_LINKS = 40 /* As the kernel allows. */
};

int guest_link_mark(int folder_fd, const char *name, time_t changed)
{
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, { changed, MARK_NS } };
    struct stat info;
    if (utimensat(folder_fd, name, times, AT_SYMLINK_NOFOLLOW) < 0 ||
        fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    return info.st_mtim.tv_nsec == MARK_NS ? 0 : -EOPNOTSUPP;
}

/* Looks at each component in turn, and at those of each link's target. */
static int check(struct buf *path, size_t from, unsigned *links_left, struct error *err)
{
    int rc = path->failed ? fail_memory(err) : 0;
    for (size_t start = from, end; rc == 0 && start < path->len; start = end + 1) {
        end = start + strcspn(path->data + start, "/");
        auto_free char *prefix = span_copy((struct span){ path->data, end });
        struct stat info;
        if (!prefix)
            return fail_memory(err);
        if (end == start)
            continue;
        if (lstat(prefix, &info) < 0)
            return errno == ENAMETOOLONG ? fail_errno(err, -errno, "cannot follow %.300s", prefix)
                                         : 0;
        if (!S_ISLNK(info.st_mode))
            continue;
        if (info.st_mtim.tv_nsec == MARK_NS)
            return fail(
                err, -ELOOP,
                "%.300s is a link that a guest made: name its target instead, if you trust that",
                prefix);

        char target[PATH_MAX] = "";
        if (!(*links_left)-- || readlink(prefix, target, sizeof(target) - 1) < 0)
            return fail_errno(err, -ELOOP, "cannot follow %.300s", prefix);
        auto_buf struct buf onward = { 0 };
        size_t kept = target[0] == '/' ? 0 : start;
        buf_add(&onward, path->data, kept);
        buf_add_str(&onward, target);
        rc = check(&onward, kept, links_left, err);
    }
    return rc;
}

int guest_link_refuse(const char *path, struct error *err)
{
    auto_buf struct buf text = { 0 };
    buf_add_str(&text, path);
    return check(&text, 0, &(unsigned){ MAX_LINKS }, err);
}
