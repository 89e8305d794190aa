#include "sandbox/network_log.h"

#include "base/io.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

/* No sandbox's name has an at sign. */
#define UNNAMED "exec@"

enum {
    FORMAT_VERSION = 1,
    MAX_FILE_BYTES = 16 * 1024 * 1024,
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

static struct log_name older(const struct log_name *name)
{
    struct log_name out;
    snprintf(out.text, sizeof(out.text), "%.*s.1", NAME_SIZE + 16, name->text);
    return out;
}

int network_log_add(int logs_fd, const struct log_name *name, uint32_t port,
                    const struct span fields[LOG_FIELD_COUNT])
{
    auto_buf struct buf json = { 0 };
    auto_buf struct buf line = { 0 };
    buf_printf(&json, "{\"v\":%d", FORMAT_VERSION);
    json_add_count_member(&json, "timeMs", wall_ms());
    for (size_t i = 0; i < LOG_FIELD_COUNT; i++) {
        auto_buf struct buf text = { 0 };
        text_add_clean(&text, fields[i]);
        json_add_text_member(&json, log_keys[i], text.len ? text.data : NULL);
        if (i == LOG_HOST && port)
            json_add_count_member(&json, "port", port);
    }
    buf_add_char(&json, '}');

    auto_close int fd = openat(logs_fd, name->text, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    off_t size = lseek(fd, 0, SEEK_END);
    char last;
    if (size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n')
        buf_add_char(&line, '\n');
    json_add_visible(&line, buf_span(&json));
    buf_add_char(&line, '\n');
    int rc = json.failed || line.failed ? -ENOMEM : io_write(fd, buf_span(&line));
    if (rc == 0 && size >= MAX_FILE_BYTES &&
        renameat(logs_fd, name->text, logs_fd, older(name).text) < 0)
        rc = -errno;
    return rc;
}

static int read_file(int logs_fd, const char *name, off_t max_bytes,
                     void (*visit)(const json_t *entry, void *data), void *data, struct error *err)
{
    auto_close int fd = openat(logs_fd, name, O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (!file)
        return errno == ENOENT ? 0 : fail_errno(err, -errno, "cannot read the log %s", name);
    take_fd(&fd);
    if (max_bytes && fseeko(file, -max_bytes, SEEK_END) < 0)
        rewind(file);
    auto_free char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 0;) {
        json_auto_t *entry = json_loads(line, 0, NULL);
        if (entry)
            visit(entry, data);
    }
    int rc = ferror(file) ? fail(err, -EIO, "cannot read the log %s", name) : 0;
    fclose(file);
    return rc;
}

int network_log_read(int logs_fd, const struct log_name *name, off_t max_bytes,
                     void (*visit)(const json_t *entry, void *data), void *data, struct error *err)
{
    int rc = read_file(logs_fd, older(name).text, max_bytes, visit, data, err);
    if (rc < 0)
        return rc;
    return read_file(logs_fd, name->text, max_bytes, visit, data, err);
}

void network_log_remove(int logs_fd, const struct log_name *name)
{
    unlinkat(logs_fd, older(name).text, 0);
    unlinkat(logs_fd, name->text, 0);
}

void network_log_rename(int logs_fd, const char *sandbox, const char *new_sandbox)
{
    struct log_name from = network_log_name(sandbox, ""), to = network_log_name(new_sandbox, "");
    renameat2(logs_fd, older(&from).text, logs_fd, older(&to).text, RENAME_NOREPLACE);
    renameat2(logs_fd, from.text, logs_fd, to.text, RENAME_NOREPLACE);
}

bool network_log_is_stale(const struct paths *paths, const char *file)
{
    struct stat info;
    return span_starts(span_of(file), UNNAMED) && fstatat(paths->logs_fd, file, &info, 0) == 0 &&
           (uint64_t)info.st_mtime + UNNAMED_KEPT_SECONDS < wall_ms() / 1000;
}
