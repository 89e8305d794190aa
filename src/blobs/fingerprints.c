#include "blobs/fingerprints.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Not its device or inode, which may differ after a restart or in a copy of the state folder. */
void fingerprint_add_file(struct buf *out, const char *name, int fd, const char *path)
{
    struct stat info = { 0 };
    fstatat(fd, path, &info, AT_EMPTY_PATH);
    buf_printf(out, "%s=%jd %jd.%ld%c", name, info.st_size, info.st_mtim.tv_sec,
               info.st_mtim.tv_nsec, '\0');
}

int fingerprint_compare(struct span saved, struct span current, struct error *err)
{
    for (const char *fact; (fact = strings_next(&current));) {
        struct span earlier, name, value = span_of(fact);
        span_cut(&saved, '\0', &earlier);
        span_cut(&value, '=', &name);
        if (!span_is(earlier, fact))
            return fail(err, ERR_VERSION, "it was saved with another %.*s", SPAN_ARGS(name));
    }
    return 0;
}
