#include "image/gunzip.h"

#include "base/locate.h"
#include "base/process.h"
#include "image/limits.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>

bool is_gzipped(int fd)
{
    char magic[2];
    return pread(fd, magic, sizeof(magic), 0) == sizeof(magic) && memcmp(magic, "\x1f\x8b", 2) == 0;
}

static int limit_output(const void *unused)
{
    struct rlimit limit = { 0 };
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = MIN(limit.rlim_cur, MAX_DOWNLOAD_BYTES);
    return setrlimit(RLIMIT_FSIZE, &limit) < 0 ? -errno : 0;
}

int gunzip(int fd, int folder_fd, struct error *err)
{
    auto_free char *program = NULL;
    if (locate_program("gzip", &program) < 0)
        return fail(err, ERR_UNSUPPORTED, "that needs gzip: sudo apt-get install gzip");

    auto_close int out_fd =
        openat(folder_fd, "unzipped", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (out_fd < 0)
        return fail_errno(err, -errno, "cannot create a file in the cache");

    int fds[] = { fd, out_fd, -1 };
    char *argv[] = { "gzip", "--decompress", NULL };
    struct launch launch = { program,        argv,    (char *[]){ NULL }, fds,
                             ARRAY_LEN(fds), SIGKILL, limit_output };
    pid_t pid = process_spawn(&launch, err);
    if (pid < 0)
        return pid;

    int exit_code = process_wait(pid);
    if (exit_code == 128 + SIGXFSZ)
        return fail(err, ERR_TOO_LARGE, "it is over %" PRIu64 " GiB without its gzip",
                    MAX_DOWNLOAD_BYTES >> 30);
    if (exit_code)
        return fail(err, ERR_SOURCE_FAILED, "its gzip is damaged, or the cache's disk is full");
    return take_fd(&out_fd);
}
