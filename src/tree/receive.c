/*
 * On the host, the sender is a hostile guest. Nothing here resolves a path that it chose: every
 * name is one component, opened from its folder's descriptor without following a link. What is in
 * the way is unlinked, so no write goes through a link of either kind that was there before.
 */
#include "tree/tree.h"

#include "base/folder.h"
#include "base/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

struct entry {
    uint8_t type;
    mode_t mode;
    struct timespec times[2];
    uint64_t size;
    char name[NAME_MAX + 1];
};

struct receiver {
    struct tree_stream *stream;
    int top_fd;
    const struct tree_destination *to;
    uint64_t bytes_left;
    char body[2 * PATH_MAX];
    char target[PATH_MAX];
    struct error *err;
};

static int receive_any(struct receiver *receiver, int folder_fd, const char *name,
                       const struct entry *entry, unsigned depth);

static bool read_text(struct reader *in, char *text, size_t size)
{
    struct span span;
    if (!read_field(in, &span) || span.len >= size || memchr(span.data, '\0', span.len))
        return false;
    memcpy(text, span.data, span.len);
    text[span.len] = '\0';
    return true;
}

static bool is_component(const char *name)
{
    return name[0] && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static int malformed(struct receiver *receiver)
{
    return fail(receiver->err, -EBADMSG, "the copy's stream is malformed");
}

static int cut_short(struct receiver *receiver)
{
    return fail(receiver->err, -ENODATA, "the copy was cut short");
}

static int cannot_write(struct receiver *receiver, int code, const char *name)
{
    return fail_errno(receiver->err, code, "cannot write %.300s", name);
}

static int next_entry(struct receiver *receiver, struct entry *entry)
{
    char header[1 + sizeof(uint32_t)];
    struct reader in = { { header, sizeof(header) } };
    uint32_t len;
    *entry = (struct entry){ .times[0].tv_nsec = UTIME_OMIT };
    if (receiver->stream->read(receiver->stream, header, sizeof(header)) < 0)
        return cut_short(receiver);
    if (!read_u8(&in, &entry->type) || !read_u32(&in, &len) || len > sizeof(receiver->body))
        return malformed(receiver);
    if (receiver->stream->read(receiver->stream, receiver->body, len) < 0)
        return cut_short(receiver);
    if (entry->type == TREE_LEAVE)
        return 0;

    in.rest = (struct span){ receiver->body, len };
    uint32_t mode;
    uint64_t changed_ns;
    if (!read_u32(&in, &mode) || !read_u64(&in, &changed_ns) || !read_u64(&in, &entry->size) ||
        !read_text(&in, entry->name, sizeof(entry->name)) ||
        !read_text(&in, receiver->target, sizeof(receiver->target)) || !reader_done(&in))
        return malformed(receiver);
    entry->mode = mode & (receiver->to->trusts_sender ? ALLPERMS : ACCESSPERMS);
    entry->times[1].tv_sec = (time_t)(changed_ns / 1000000000);
    entry->times[1].tv_nsec = (long)(changed_ns % 1000000000);

    if (receiver->bytes_left < TREE_ENTRY_BYTES ||
        entry->size > receiver->bytes_left - TREE_ENTRY_BYTES)
        return fail(receiver->err, -EFBIG, "the copy exceeds its limit of %" PRIu64 " bytes",
                    receiver->to->max_bytes);
    receiver->bytes_left -= TREE_ENTRY_BYTES + entry->size;
    return 0;
}

static int set_attributes(struct receiver *receiver, int fd, const char *name,
                          const struct entry *entry)
{
    if (fchmod(fd, entry->mode) < 0 || futimens(fd, entry->times) < 0)
        return cannot_write(receiver, -errno, name);
    return 0;
}

static int receive_file(struct receiver *receiver, int folder_fd, const char *name,
                        const struct entry *entry)
{
    auto_close int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return cannot_write(receiver, -errno, name);
    int rc = receiver->stream->read_file(receiver->stream, fd, entry->size);
    if (rc == 0)
        return set_attributes(receiver, fd, name, entry);
    unlinkat(folder_fd, name, 0);
    return rc == -EPIPE ? cut_short(receiver) : cannot_write(receiver, rc, name);
}

static int receive_hard_link(struct receiver *receiver, int folder_fd, const char *name)
{
    char *slash = strrchr(receiver->target, '/');
    const char *leaf = slash ? slash + 1 : receiver->target;
    if (slash)
        *slash = '\0';
    struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    auto_close int from_fd = (int)syscall(SYS_openat2, receiver->top_fd,
                                          slash ? receiver->target : ".", &how, sizeof(how));
    if (from_fd < 0 || !is_component(leaf))
        return malformed(receiver);
    return linkat(from_fd, leaf, folder_fd, name, 0) < 0 ? cannot_write(receiver, -errno, name) : 0;
}

static int receive_folder(struct receiver *receiver, int parent_fd, const char *name,
                          const struct entry *folder, unsigned depth)
{
    if (depth >= TREE_MAX_DEPTH)
        return malformed(receiver);
    bool is_new = mkdirat(parent_fd, name, 0700) == 0;
    if (!is_new && errno != EEXIST)
        return cannot_write(receiver, -errno, name);
    auto_close int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return cannot_write(receiver, -errno, name);
    if (!depth)
        receiver->top_fd = fd;

    struct entry entry;
    int rc;
    while ((rc = next_entry(receiver, &entry)) == 0 && entry.type != TREE_LEAVE) {
        if (!is_component(entry.name))
            return malformed(receiver);
        if ((rc = receive_any(receiver, fd, entry.name, &entry, depth + 1)) < 0)
            break;
    }
    /* A folder that was there before keeps its mode, which may be what protects its contents. */
    return rc < 0 || !is_new ? rc : set_attributes(receiver, fd, name, folder);
}

static int receive_any(struct receiver *receiver, int folder_fd, const char *name,
                       const struct entry *entry, unsigned depth)
{
    if (entry->type == TREE_FOLDER)
        return receive_folder(receiver, folder_fd, name, entry, depth);
    /* The top is never a link, or the next copy to the same place could be led elsewhere. */
    bool is_link = entry->type == TREE_SYMLINK || entry->type == TREE_HARD_LINK;
    if (entry->type != TREE_FILE && (!is_link || !depth))
        return malformed(receiver);
    if (unlinkat(folder_fd, name, 0) < 0 && errno != ENOENT)
        return cannot_write(receiver, -errno, name);

    if (entry->type == TREE_FILE)
        return receive_file(receiver, folder_fd, name, entry);
    if (entry->type == TREE_HARD_LINK)
        return receive_hard_link(receiver, folder_fd, name);
    if (symlinkat(receiver->target, folder_fd, name) < 0 ||
        utimensat(folder_fd, name, entry->times, AT_SYMLINK_NOFOLLOW) < 0)
        return cannot_write(receiver, -errno, name);
    return 0;
}

static int receive_top(struct receiver *receiver, char *path)
{
    const struct tree_destination *to = receiver->to;
    struct entry entry;
    int rc = next_entry(receiver, &entry);
    if (rc < 0)
        return rc;

    /* Without its last slashes, which would make the kernel follow a link there. */
    size_t len = strlen(path);
    bool must_be_folder = len && path[len - 1] == '/';
    while (len > 1 && path[len - 1] == '/')
        path[--len] = '\0';
    auto_close int fd = open(path, O_PATH | O_CLOEXEC | (to->trusts_sender ? 0 : O_NOFOLLOW));
    struct stat info = { 0 };
    if (fd >= 0 && fstat(fd, &info) < 0)
        return cannot_write(receiver, -errno, path);
    if (S_ISDIR(info.st_mode))
        return receive_any(receiver, fd, to->name, &entry, 0);
    if (S_ISLNK(info.st_mode))
        return fail(receiver->err, -ELOOP,
                    "%.300s is a link, which a guest may have made: name its target instead", path);
    if (fd >= 0 && !S_ISREG(info.st_mode))
        return fail(receiver->err, -EINVAL, "%.300s is neither a file nor a folder", path);
    if (must_be_folder && entry.type != TREE_FOLDER)
        return cannot_write(receiver, fd < 0 ? -ENOENT : -ENOTDIR, to->path);
    return receive_any(receiver, AT_FDCWD, path, &entry, 0);
}

int tree_receive(struct tree_stream *stream, const struct tree_destination *to, struct error *err)
{
    struct receiver receiver = { stream, -1, to, to->max_bytes, .err = err };
    auto_free char *path = strdup(to->path);
    return path ? receive_top(&receiver, path) : fail(err, -ENOMEM, "out of memory");
}
