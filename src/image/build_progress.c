#include "image/build_progress.h"

#include "base/id.h"
#include "base/io.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>

/* In the file, each step takes exactly this much, so a reader never gets half of one. */
struct build_step {
    char text[512];
};

void build_progress_report(struct build_progress progress, const char *format, ...)
{
    struct build_step step = { 0 };
    va_list args;
    va_start(args, format);
    vsnprintf(step.text, sizeof(step.text), format, args);
    va_end(args);
    progress.on_step(step.text);
    if (progress.fd)
        io_write(progress.fd, (struct span){ step.text, sizeof(step) });
}

int build_progress_open(int cache_fd, const char *name, struct error *err)
{
    char file[NAME_SIZE + 16];
    snprintf(file, sizeof(file), "%s.progress", name);
    int fd = openat(cache_fd, file, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return fd < 0 ? fail_errno(err, -errno, "cannot open %s in the cache", file) : fd;
}

void build_progress_clear(int fd)
{
    while (ftruncate(fd, 0) < 0 && errno == EINTR)
        continue;
}

void build_progress_follow(struct build_progress progress, off_t *offset)
{
    struct stat info;
    if (fstat(progress.fd, &info) == 0 && info.st_size < *offset)
        *offset = 0;

    struct build_step step;
    while (pread(progress.fd, &step, sizeof(step), *offset) == sizeof(step)) {
        step.text[sizeof(step.text) - 1] = '\0';
        progress.on_step(step.text);
        *offset += (off_t)sizeof(step);
    }
}
