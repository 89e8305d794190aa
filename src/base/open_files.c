#include "base/open_files.h"

#include "base/cleanup.h"

#include <inttypes.h>
#include <sys/resource.h>

enum {
    /* Not the hard limit: tools inherit this, and some programs close every number up to it. */
    AMPLE_FILES = 4096
};

uint64_t open_files_raise(void)
{
    return open_files_raise_to(AMPLE_FILES);
}

uint64_t open_files_raise_to(uint64_t wanted)
{
    struct rlimit limit = { 0 };
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = { MIN(limit.rlim_max, (rlim_t)wanted), limit.rlim_max };
    if (limit.rlim_cur < raised.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        return raised.rlim_cur;
    return limit.rlim_cur;
}

int open_files_check(uint64_t limit, uint64_t needed, const char *who, struct error *err)
{
    if (limit >= needed)
        return 0;
    return fail(err, -EMFILE,
                "%s may need %" PRIu64 " open files, and can have only %" PRIu64
                ": raise ulimit -n, or LimitNOFILE under systemd",
                who, needed, limit);
}
