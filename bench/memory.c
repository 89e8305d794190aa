#include "base/file.h"
#include "measure.h"

#include <stdio.h>

static bool read_proc(struct buf *text, long pid, const char *file)
{
    char path[96];
    struct error err;
    snprintf(path, sizeof(path), "/proc/%ld/task/%ld/%s", pid, pid, file);
    return file_read(path, 1 << 20, text, &err) == 0;
}

double waiting_worker_pss_kib(size_t *count)
{
    auto_buf struct buf zygotes = { 0 };
    double total_kib = 0;
    *count = 0;
    if (!read_proc(&zygotes, getpid(), "children"))
        return -1;
    char *next_zygote = zygotes.data;
    for (long zygote; (zygote = strtol(next_zygote, &next_zygote, 10));) {
        auto_buf struct buf workers = { 0 };
        if (!read_proc(&workers, zygote, "children"))
            return -1;
        char *next_worker = workers.data;
        for (long worker; (worker = strtol(next_worker, &next_worker, 10)); ++*count) {
            auto_buf struct buf maps = { 0 };
            const char *line =
                read_proc(&maps, worker, "smaps_rollup") ? strstr(maps.data, "\nPss:") : NULL;
            if (!line)
                return -1;
            total_kib += strtod(line + strlen("\nPss:"), NULL);
        }
    }
    return *count ? total_kib / (double)*count : -1;
}
