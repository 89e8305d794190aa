/* Dropping a network log's old entries. Each file is in the order of time, so they are its start.
 */
#include "base/io.h"
#include "sandbox/network_log_files.h"

#include <fcntl.h>

#define TIME_KEY "\"timeMs\":"

enum {
    COPY_BYTES = 64 * 1024
};

/* Zero for a line that was cut before its time had ended. */
static uint64_t time_of(const char *line)
{
    const char *key = strstr(line, TIME_KEY);
    if (!key)
        return 0;
    char *end;
    uint64_t time_ms = strtoull(key + strlen(TIME_KEY), &end, 10);
    return *end == ',' ? time_ms : 0;
}

/* How many bytes of old lines the file starts with, counting at most this many lines. */
static off_t measure_old(FILE *file, uint64_t before_ms, size_t max_lines)
{
    auto_free char *line = NULL;
    size_t size = 0;
    off_t old_bytes = 0;
    for (ssize_t len; max_lines && (len = getline(&line, &size, file)) > 0; max_lines--) {
        if (time_of(line) >= before_ms)
            break;
        old_bytes += len;
    }
    return old_bytes;
}

/* Returns 1 if any file starts with an old line. */
static int has_old_entry(int logs_fd, const struct log_name *log, uint64_t before_ms)
{
    for (enum log_category category = 0; category < CATEGORY_COUNT; category++) {
        for (enum log_age age = 0; age < AGE_COUNT; age++) {
            struct log_name name = log_file(log, category, age);
            auto_log_file FILE *file = log_open_for_reading(logs_fd, &name);
            if (!file && errno != ENOENT)
                return -errno;
            if (file && measure_old(file, before_ms, 1))
                return 1;
        }
    }
    return 0;
}

/* Copies to the end of the file, and moves `offset` on. */
static int copy_rest(int from_fd, off_t *offset, int to_fd)
{
    auto_free char *bytes = malloc(COPY_BYTES);
    if (!bytes)
        return -ENOMEM;
    for (;;) {
        ssize_t count = pread(from_fd, bytes, COPY_BYTES, *offset);
        if (count <= 0)
            return count < 0 ? -errno : 0;
        int rc = io_write(to_fd, (struct span){ bytes, (size_t)count });
        if (rc < 0)
            return rc;
        *offset += count;
    }
}

static int replace_with_rest(int logs_fd, const struct log_name *name, const struct log_name *draft,
                             int fd, off_t offset)
{
    auto_close int draft_fd =
        openat(logs_fd, draft->text, O_WRONLY | O_APPEND | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (draft_fd < 0)
        return -errno;

    int rc = copy_rest(fd, &offset, draft_fd);
    if (rc < 0)
        return rc;
    if (fdatasync(draft_fd) < 0 || renameat(logs_fd, draft->text, logs_fd, name->text) < 0)
        return -errno;
    /* An adopted supervisor of 0.1.0 takes no lock, and may have added more meanwhile. */
    return copy_rest(fd, &offset, draft_fd);
}

static int prune_file(int logs_fd, const struct log_name *log, const struct log_name *name,
                      uint64_t before_ms)
{
    auto_log_file FILE *file = log_open_for_reading(logs_fd, name);
    if (!file)
        return errno == ENOENT ? 0 : -errno;

    off_t old_bytes = measure_old(file, before_ms, SIZE_MAX);
    if (ferror(file))
        return -EIO;
    if (feof(file) && old_bytes == ftello(file))
        return unlinkat(logs_fd, name->text, 0) < 0 ? -errno : 0;
    if (!old_bytes)
        return 0;

    struct log_name draft = log_draft_file(log);
    int rc = replace_with_rest(logs_fd, name, &draft, fileno(file), old_bytes);
    if (rc < 0)
        unlinkat(logs_fd, draft.text, 0);
    return rc;
}

static int prune_files(int logs_fd, const struct log_name *log, uint64_t before_ms)
{
    auto_close int lock_fd = log_lock(logs_fd, log);
    if (lock_fd < 0)
        return lock_fd;

    /* The current main file comes last, because the lock goes with its name. */
    for (enum log_category category = CATEGORY_COUNT; category-- > 0;) {
        for (enum log_age age = AGE_COUNT; age-- > 0;) {
            struct log_name name = log_file(log, category, age);
            int rc = prune_file(logs_fd, log, &name, before_ms);
            if (rc < 0)
                return rc;
        }
    }
    return 0;
}

int network_log_prune(int logs_fd, const struct log_name *name, uint64_t before_ms,
                      struct error *err)
{
    int rc = has_old_entry(logs_fd, name, before_ms);
    if (rc > 0)
        rc = prune_files(logs_fd, name, before_ms);
    return rc < 0 ? fail_errno(err, rc, "cannot prune the log %s", name->text) : 0;
}
