/* The names of a network log's files, and adding to them. */
#include "base/io.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "blobs/locks.h"
#include "sandbox/network_log_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <sys/file.h>
#include <sys/stat.h>

/* No sandbox's name has an at sign. */
#define UNNAMED "exec@"
/* A quote within a string is escaped, so no guest can write this. */
#define TOTALS_KEY ",\"totals\":["

enum {
    MAX_MAIN_FILE_BYTES = 16 * 1024 * 1024,
    MAX_CATEGORY_FILE_BYTES = 2 * 1024 * 1024,
    /* For a category's current file, while it may not replace the older one. */
    MAX_OVERFLOWING_FILE_BYTES = 64 * 1024 * 1024,
    PROTECTED_SECONDS = 86400,
    REMEMBERED_COPIES = 1024,
    MAX_TOTALS_BYTES = 128,
    LOCK_WITHIN_US = 30 * 1000000,
    UNNAMED_KEPT_SECONDS = 7 * 86400
};

const char *const log_keys[LOG_FIELD_COUNT] = {
    [LOG_KIND] = "kind",       [LOG_VERDICT] = "verdict", [LOG_HOST] = "host",
    [LOG_ADDRESS] = "address", [LOG_METHOD] = "method",   [LOG_PATH] = "path",
    [LOG_RULE] = "rule",       [LOG_REASON] = "reason",   [LOG_HINT] = "allow",
};

struct log_name network_log_name(const char *sandbox, const char *machine)
{
    struct log_name name;
    snprintf(name.text, sizeof(name.text), "%s%s.jsonl", sandbox[0] ? sandbox : UNNAMED,
             sandbox[0] ? "" : machine);
    return name;
}

struct log_name log_file(const struct log_name *log, enum log_category category, enum log_age age)
{
    static const char *const categories[CATEGORY_COUNT] = { "", ".denied", ".approved",
                                                            ".injected" };
    static const char *const ages[AGE_COUNT] = { "", ".1", ".first" };
    struct log_name file;
    snprintf(file.text, sizeof(file.text), "%.*s%s%s", NAME_SIZE + 16, log->text,
             categories[category], ages[age]);
    return file;
}

struct log_name log_draft_file(const struct log_name *log)
{
    struct log_name file;
    snprintf(file.text, sizeof(file.text), "%.*s.draft", NAME_SIZE + 16, log->text);
    return file;
}

enum log_category log_categorise(struct span kind, struct span verdict, struct span reason)
{
    if (span_is(verdict, "deny"))
        return CATEGORY_DENIED;
    if (!span_is(verdict, "allow") || !span_is(kind, "request"))
        return CATEGORY_ANY;
    if (span_starts(reason, LOG_REASON_APPROVED))
        return CATEGORY_APPROVED;
    return span_starts(reason, LOG_REASON_INJECTED) ? CATEGORY_INJECTED : CATEGORY_ANY;
}

bool log_read_totals(struct span line, struct log_totals *out)
{
    struct span end = span_skip(line, line.len - MIN(line.len, (size_t)MAX_TOTALS_BYTES));
    const char *key = NULL;
    for (const char *next; (next = memmem(end.data, end.len, TOTALS_KEY, strlen(TOTALS_KEY)));) {
        key = next;
        end = span_skip(end, (size_t)(key - end.data) + strlen(TOTALS_KEY));
    }

    struct span numbers, number;
    if (!key || !span_cut(&end, ']', &numbers) || !span_is(end, "}\n"))
        return false;

    struct log_totals totals;
    for (size_t i = 0; i < CATEGORY_COUNT; i++) {
        span_cut(&numbers, ',', &number);
        if (!span_to_number(number, INT64_MAX, &totals.of[i]))
            return false;
    }
    *out = totals;
    return true;
}

FILE *log_open_for_reading(int logs_fd, const struct log_name *file)
{
    auto_close int fd = openat(logs_fd, file->text, O_RDONLY | O_CLOEXEC);
    FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");
    if (stream)
        take_fd(&fd);
    return stream;
}

static int open_for_adding(int logs_fd, const struct log_name *file)
{
    int fd = openat(logs_fd, file->text, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : fd;
}

int log_lock(int logs_fd, const struct log_name *log)
{
    uint64_t deadline_us = monotonic_us() + LOCK_WITHIN_US;
    for (;;) {
        auto_close int fd = open_for_adding(logs_fd, log);
        int rc = fd < 0 ? fd : lock_until(fd, LOCK_EX, deadline_us);
        if (rc < 0)
            return rc;

        /* Whoever had the lock may have renamed, replaced or removed the file. */
        struct stat locked, named;
        if (fstat(fd, &locked) < 0)
            return -errno;
        if (fstatat(logs_fd, log->text, &named, 0) == 0 && named.st_ino == locked.st_ino)
            return take_fd(&fd);
        if (monotonic_us() >= deadline_us)
            return -ETIMEDOUT;
    }
}

static bool read_last_totals(int fd, struct log_totals *out)
{
    char end[MAX_TOTALS_BYTES];
    off_t size = lseek(fd, 0, SEEK_END);
    ssize_t len = pread(fd, end, sizeof(end), MAX(size - MAX_TOTALS_BYTES, 0));
    return len > 0 && log_read_totals((struct span){ end, (size_t)len }, out);
}

static void raise_to_totals_of(int logs_fd, const struct log_name *file, struct log_totals *highest)
{
    auto_log_file FILE *stream = log_open_for_reading(logs_fd, file);
    struct log_totals totals = { 0 };
    if (!stream)
        return;

    if (!read_last_totals(fileno(stream), &totals)) {
        auto_free char *line = NULL;
        size_t size = 0;
        lseek(fileno(stream), 0, SEEK_SET);
        for (ssize_t len; (len = getline(&line, &size, stream)) > 0;)
            log_read_totals((struct span){ line, (size_t)len }, &totals);
    }
    if (totals.of[CATEGORY_ANY] > highest->of[CATEGORY_ANY])
        *highest = totals;
}

static struct log_totals find_totals(int logs_fd, const struct log_name *log, int main_fd)
{
    struct log_totals totals = { 0 };
    if (read_last_totals(main_fd, &totals))
        return totals;

    for (enum log_category category = 0; category < CATEGORY_COUNT; category++) {
        for (enum log_age age = 0; age < AGE_COUNT; age++) {
            struct log_name file = log_file(log, category, age);
            raise_to_totals_of(logs_fd, &file, &totals);
        }
    }
    return totals;
}

static void format_line(struct buf *line, uint32_t port, const struct span fields[LOG_FIELD_COUNT],
                        const struct log_totals *totals)
{
    auto_buf struct buf json = { 0 };
    buf_printf(&json, "{\"v\":%d", LOG_FORMAT_VERSION);
    json_add_count_member(&json, "timeMs", wall_ms());
    for (size_t i = 0; i < LOG_FIELD_COUNT; i++) {
        auto_buf struct buf text = { 0 };
        text_add_clean(&text, fields[i]);
        json_add_text_member(&json, log_keys[i], text.len ? text.data : NULL);
        if (i == LOG_HOST && port)
            json_add_count_member(&json, "port", port);
    }
    for (size_t i = 0; i < CATEGORY_COUNT; i++)
        buf_printf(&json, "%s%" PRIu64, i ? "," : TOTALS_KEY, totals->of[i]);
    buf_add_str(&json, "]}");

    json_add_visible(line, buf_span(&json));
    buf_add_char(line, '\n');
    line->failed |= json.failed;
}

/* Returns 1 if the file is full afterwards. */
static int append(int fd, struct span line, off_t max_bytes)
{
    off_t size = lseek(fd, 0, SEEK_END);
    char last;
    bool is_cut = size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n';
    int rc = is_cut ? io_write(fd, span_of("\n")) : 0;
    if (rc < 0)
        return rc;

    rc = io_write(fd, line);
    return rc < 0 ? rc : size >= max_bytes;
}

static int rotate(int logs_fd, const struct log_name *log, enum log_category category)
{
    struct log_name current = log_file(log, category, AGE_CURRENT);
    struct log_name older = log_file(log, category, AGE_OLDER);
    struct log_name first = log_file(log, category, AGE_FIRST);
    bool lacks_first = category != CATEGORY_ANY && faccessat(logs_fd, first.text, F_OK, 0) < 0;
    if (lacks_first && errno != ENOENT)
        return -errno;
    if (lacks_first && renameat(logs_fd, older.text, logs_fd, first.text) < 0 && errno != ENOENT)
        return -errno;
    return renameat(logs_fd, current.text, logs_fd, older.text) < 0 ? -errno : 0;
}

/* Whether a rotation would delete an entry that is still protected. */
static bool is_rotation_early(int logs_fd, const struct log_name *log, enum log_category category)
{
    struct stat older;
    return faccessat(logs_fd, log_file(log, category, AGE_FIRST).text, F_OK, 0) == 0 &&
           fstatat(logs_fd, log_file(log, category, AGE_OLDER).text, &older, 0) == 0 &&
           (uint64_t)older.st_mtime + PROTECTED_SECONDS > wall_ms() / 1000;
}

/* Digests of what this process has copied to a file that overflows. One thread adds to logs. */
static uint8_t copied[REMEMBERED_COPIES][SHA256_DIGEST_LENGTH];

/* Whether an entry that differs only in its time has been copied. If not, it is remembered. */
static bool is_repeat(const struct log_name *log, uint32_t port,
                      const struct span fields[LOG_FIELD_COUNT])
{
    auto_buf struct buf entry = { 0 };
    buf_add_field(&entry, span_of(log->text));
    buf_add_u32(&entry, port);
    for (size_t i = 0; i < LOG_FIELD_COUNT; i++)
        buf_add_field(&entry, fields[i]);

    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (entry.failed || !SHA256((const uint8_t *)entry.data, entry.len, digest))
        return false;

    uint8_t *slot = copied[(digest[0] << 8 | digest[1]) % REMEMBERED_COPIES];
    bool was_copied = memcmp(slot, digest, sizeof(digest)) == 0;
    memcpy(slot, digest, sizeof(digest));
    return was_copied;
}

static int add_protected_copy(int logs_fd, const struct log_name *log, enum log_category category,
                              uint32_t port, const struct span fields[LOG_FIELD_COUNT],
                              struct span line)
{
    struct log_name file = log_file(log, category, AGE_CURRENT);
    auto_close int fd = open_for_adding(logs_fd, &file);
    if (fd < 0)
        return fd;

    bool is_full = lseek(fd, 0, SEEK_END) >= MAX_CATEGORY_FILE_BYTES;
    bool overflows = is_full && is_rotation_early(logs_fd, log, category);
    if (overflows && is_repeat(log, port, fields))
        return 0;

    int is_at_limit = append(fd, line, MAX_OVERFLOWING_FILE_BYTES);
    if (is_at_limit < 0)
        return is_at_limit;
    if (overflows)
        return is_at_limit ? ERR_OVER_QUOTA : 0;
    if (!is_full)
        return 0;

    memset(copied, 0, sizeof(copied));
    return rotate(logs_fd, log, category);
}

int network_log_add(int logs_fd, const struct log_name *name, uint32_t port,
                    const struct span fields[LOG_FIELD_COUNT])
{
    auto_close int fd = log_lock(logs_fd, name);
    if (fd < 0)
        return fd;

    enum log_category category =
        log_categorise(fields[LOG_KIND], fields[LOG_VERDICT], fields[LOG_REASON]);
    struct log_totals totals = find_totals(logs_fd, name, fd);
    totals.of[CATEGORY_ANY]++;
    if (category != CATEGORY_ANY)
        totals.of[category]++;

    auto_buf struct buf line = { 0 };
    format_line(&line, port, fields, &totals);
    if (line.failed)
        return -ENOMEM;

    /* The main file first, since the next entry takes its number from that. */
    int is_full = append(fd, buf_span(&line), MAX_MAIN_FILE_BYTES);
    if (is_full < 0)
        return is_full;

    int rc = category == CATEGORY_ANY
                 ? 0
                 : add_protected_copy(logs_fd, name, category, port, fields, buf_span(&line));
    if (rc < 0)
        return rc;
    /* Last, because the lock goes with the file's name. */
    return is_full ? rotate(logs_fd, name, CATEGORY_ANY) : 0;
}

uint64_t network_log_measure(int logs_fd, const struct log_name *name)
{
    uint64_t bytes = 0;
    struct stat info;
    for (enum log_category category = 0; category < CATEGORY_COUNT; category++)
        for (enum log_age age = 0; age < AGE_COUNT; age++)
            if (fstatat(logs_fd, log_file(name, category, age).text, &info, 0) == 0)
                bytes += (uint64_t)info.st_size;
    return bytes;
}

void network_log_remove(int logs_fd, const struct log_name *name)
{
    /* Or a prune could put a file back. The files go without the lock too, as on a full disk. */
    int lock_fd = log_lock(logs_fd, name);
    unlinkat(logs_fd, log_draft_file(name).text, 0);
    for (enum log_category category = CATEGORY_COUNT; category-- > 0;)
        for (enum log_age age = AGE_COUNT; age-- > 0;)
            unlinkat(logs_fd, log_file(name, category, age).text, 0);
    close_fd(&lock_fd);
}

void network_log_rename(int logs_fd, const char *sandbox, const char *new_sandbox)
{
    struct log_name from = network_log_name(sandbox, ""), to = network_log_name(new_sandbox, "");
    for (enum log_category category = 0; category < CATEGORY_COUNT; category++)
        for (enum log_age age = 0; age < AGE_COUNT; age++)
            renameat2(logs_fd, log_file(&from, category, age).text, logs_fd,
                      log_file(&to, category, age).text, RENAME_NOREPLACE);
}

bool network_log_is_stale(const struct paths *paths, const char *file)
{
    struct stat info;
    return span_starts(span_of(file), UNNAMED) && fstatat(paths->logs_fd, file, &info, 0) == 0 &&
           (uint64_t)info.st_mtime + UNNAMED_KEPT_SECONDS < wall_ms() / 1000;
}
