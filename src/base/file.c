#include "base/file.h"

#include "base/helpers.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

enum {
    READ_BYTES = 64 * 1024
};

int file_read_fd(int fd, const char *name, size_t max_bytes, struct buf *out, struct error *err)
{
    while (out->len <= max_bytes) {
        size_t wanted = MIN(max_bytes + 1 - out->len, (size_t)READ_BYTES);
        char *end = buf_reserve(out, wanted);
        ssize_t count = end ? read(fd, end, wanted) : -1;
        if (count == 0)
            break;
        if (count < 0)
            return fail_errno(err, end ? -errno : -ENOMEM, "cannot read %s", name);
        buf_commit(out, (size_t)count);
    }
    return 0;
}

int file_read(const char *path, size_t max_bytes, struct buf *out, struct error *err)
{
    if (strcmp(path, "-") == 0)
        return file_read_fd(STDIN_FILENO, "standard input", max_bytes, out, err);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "cannot read %s", path);
    return file_read_fd(fd, path, max_bytes, out, err);
}

int file_read_text(const char *path, size_t max_bytes, struct buf *out, struct error *err)
{
    int rc = file_read(path, max_bytes, out, err);
    if (rc < 0)
        return rc;
    if (out->len > max_bytes)
        return fail(err, -EFBIG, "%s exceeds the %zu byte size limit", path, max_bytes);
    if ((rc = text_check_utf8(span_of(path), buf_span(out), err)) < 0)
        return rc;
    if (strlen(out->data) != out->len)
        return fail(err, -EILSEQ, "%s has a NUL byte at line %zu: save it as UTF-8", path,
                    text_line_at(buf_span(out), strlen(out->data)));
    buf_drop_front(out, out->len - text_skip_bom(buf_span(out)).len);
    return 0;
}

int file_read_lines(const char *path, size_t max_bytes, struct buf *out, struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = file_read_text(path, max_bytes, &text, err);
    if (rc < 0)
        return rc;

    const char *start = buf_span(&text).data;
    bool has_line_feeds = strchr(start, '\n');
    for (const char *c = start; *c; c++)
        if (c[0] != '\r' || c[1] != '\n')
            buf_add_char(out, (char)(*c == '\r' && !has_line_feeds ? '\n' : *c));
    return out->failed ? fail_memory(err) : 0;
}

bool file_is_same(int fd, int other_fd)
{
    struct stat one, other;
    return fstat(fd, &one) == 0 && fstat(other_fd, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

int file_link(int fd, int folder_fd, const char *name)
{
    int rc = linkat(AT_FDCWD, own_fd_path(fd).text, folder_fd, name, AT_SYMLINK_FOLLOW);
    return rc < 0 ? -errno : 0;
}
