/* Writes a file or a folder to a tree_stream. */
#include "tree/tree.h"

#include "base/folder.h"

#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <sys/stat.h>

struct tree_sender {
    struct tree_stream *stream;
    void (*on_warning)(const char *line);
    const struct tree_choice *choice;
    struct buf path;
    size_t top_len;
    void *linked_files;
    struct error *err;
};

struct linked_file {
    struct file_id id;
    char path[];
};

static int send_any(struct tree_sender *sender, int folder_fd, const char *name, unsigned depth);

static int cannot_read(struct tree_sender *sender, int code)
{
    return fail_errno(sender->err, code, "cannot copy %.300s", sender->path.data);
}

static int send_entry(struct tree_sender *sender, enum tree_entry type, const struct stat *info,
                      const char *name, const char *target)
{
    auto_buf struct buf body = { 0 };
    if (info) {
        buf_add_u32(&body, info->st_mode & ALLPERMS);
        uint64_t changed_ns =
            (uint64_t)MAX(info->st_mtim.tv_sec, 0) * 1000000000 + (uint64_t)info->st_mtim.tv_nsec;
        buf_add_u64(&body, sender->choice->omits_times ? 0 : changed_ns);
        buf_add_u64(&body, type == TREE_FILE ? (uint64_t)info->st_size : 0);
        buf_add_field(&body, span_of(name));
        buf_add_field(&body, span_of(target));
    }
    auto_buf struct buf entry = { 0 };
    buf_add_u8(&entry, (uint8_t)type);
    buf_add_field(&entry, buf_span(&body));
    int rc = body.failed || entry.failed ? -ENOMEM
                                         : sender->stream->write(sender->stream, buf_span(&entry));
    return rc < 0 ? cannot_read(sender, rc) : 0;
}

/* The path under which this file was sent before, or NULL, and then it is noted under this one. */
static const char *earlier_path(struct tree_sender *sender, const struct stat *info)
{
    const char *path = sender->path.data + sender->top_len + 1;
    size_t size = strlen(path) + 1;
    auto_free struct linked_file *file = size < PATH_MAX ? malloc(sizeof(*file) + size) : NULL;
    if (!file)
        return NULL;
    file->id = (struct file_id){ info->st_dev, info->st_ino };
    memcpy(file->path, path, size);
    struct linked_file **found = tsearch(file, &sender->linked_files, file_id_compare);
    if (found && *found != file)
        return (*found)->path;
    if (found)
        file = NULL;
    return NULL;
}

static int send_file(struct tree_sender *sender, int fd, const struct stat *info, const char *name)
{
    const char *earlier = name && info->st_nlink > 1 ? earlier_path(sender, info) : NULL;
    if (earlier)
        return send_entry(sender, TREE_HARD_LINK, info, name, earlier);
    int rc = send_entry(sender, TREE_FILE, info, name, NULL);
    if (rc < 0)
        return rc;
    rc = sender->stream->write_file(sender->stream, fd, (uint64_t)info->st_size);
    if (rc == -ENODATA)
        return fail(sender->err, -EIO, "%.300s shrank during the copy", sender->path.data);
    return rc < 0 ? cannot_read(sender, rc) : 0;
}

static int send_folder(struct tree_sender *sender, int *fd, const struct stat *info,
                       const char *name, unsigned depth)
{
    if (depth >= TREE_MAX_DEPTH)
        return fail(sender->err, -ELOOP, "%.300s is more than %d folders deep", sender->path.data,
                    TREE_MAX_DEPTH);
    auto_listing DIR *listing = fdopendir(*fd);
    if (!listing)
        return cannot_read(sender, -errno);
    take_fd(fd);
    int rc = send_entry(sender, TREE_FOLDER, info, name, NULL);
    size_t len = sender->path.len;
    for (const char *child; rc == 0 && (child = folder_next(listing));) {
        buf_printf(&sender->path, "/%s", child);
        rc = sender->path.failed ? fail_memory(sender->err)
                                 : send_any(sender, dirfd(listing), child, depth + 1);
        buf_truncate(&sender->path, len);
    }
    if (rc == 0 && errno)
        return cannot_read(sender, -errno);
    return rc < 0 ? rc : send_entry(sender, TREE_LEAVE, NULL, NULL, NULL);
}

static int send_any(struct tree_sender *sender, int folder_fd, const char *name, unsigned depth)
{
    const struct tree_choice *choice = sender->choice;
    if (depth && choice->skips &&
        choice->skips(choice->data, folder_fd, name, sender->path.data + sender->top_len + 1))
        return 0;

    struct stat info;
    if (fstatat(folder_fd, name, &info, depth ? AT_SYMLINK_NOFOLLOW : 0) < 0)
        return cannot_read(sender, -errno);
    if (S_ISLNK(info.st_mode)) {
        auto_free char *target = calloc(1, PATH_MAX);
        if (!target || readlinkat(folder_fd, name, target, PATH_MAX - 1) < 0)
            return cannot_read(sender, -errno);
        return send_entry(sender, TREE_SYMLINK, &info, name, target);
    }
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode)) {
        if (!depth)
            return fail(sender->err, -EINVAL, "%.300s is neither a file nor a folder", name);
        error_format(sender->err, 0, "skipped %.300s, which is not a file, a folder or a link",
                     sender->path.data);
        if (sender->on_warning)
            sender->on_warning(sender->err->message);
        return 0;
    }
    auto_close int fd =
        openat(folder_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC | (depth ? O_NOFOLLOW : 0));
    if (fd < 0)
        return cannot_read(sender, -errno);
    const char *sent_name = depth ? name : NULL;
    if (S_ISDIR(info.st_mode))
        return send_folder(sender, &fd, &info, sent_name, depth);
    return send_file(sender, fd, &info, sent_name);
}

int tree_send_some(const char *path, const struct tree_choice *choice, struct tree_stream *stream,
                   void (*on_warning)(const char *line), struct error *err)
{
    struct tree_sender sender = { stream, on_warning, choice, .top_len = strlen(path), .err = err };
    buf_add_str(&sender.path, path);
    int rc = sender.path.failed ? fail_memory(err) : send_any(&sender, AT_FDCWD, path, 0);
    tdestroy(sender.linked_files, free);
    buf_free(&sender.path);
    return rc;
}

int tree_send(const char *path, struct tree_stream *stream, void (*on_warning)(const char *line),
              struct error *err)
{
    return tree_send_some(path, &(struct tree_choice){ 0 }, stream, on_warning, err);
}

char *tree_source_name(const char *path)
{
    size_t end = strlen(path);
    while (end && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    struct span name = { path + start, end - start };
    return !name.len || span_is(name, "..") ? strdup(".") : span_copy(name);
}
