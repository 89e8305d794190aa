/*
 * On the host, the sender is a hostile guest. Nothing here resolves a path that it chose: every
 * name is one component, opened from its folder's descriptor without following a link. What is in
 * the way is replaced, so no write goes through a link of either kind that was there before. A hard
 * link can be only to a file of this copy, or a guest could put the user's own among its output.
 */
#include "tree/tree.h"

#include "base/reader.h"
#include "tree/guest_links.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <linux/openat2.h>
#include <search.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

struct item {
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
    void *own_files; /* A search tree of the struct file_id of those that it has created. */
    char body[2 * PATH_MAX];
    char target[PATH_MAX];
    struct error *err;
};

static int receive_any(struct receiver *receiver, int folder_fd, const char *name,
                       const struct item *entry, unsigned depth);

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

static int next_entry(struct receiver *receiver, struct item *entry)
{
    char header[1 + sizeof(uint32_t)];
    struct reader in = { { header, sizeof(header) } };
    uint32_t len;
    *entry = (struct item){ .times[0].tv_nsec = UTIME_OMIT };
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

static int set_attributes(int fd, const struct item *entry)
{
    return fchmod(fd, entry->mode) < 0 || futimens(fd, entry->times) < 0 ? -errno : 0;
}

/* The mode for a file that replaces another: no less executable, and no less private. */
static mode_t replacement_mode(int folder_fd, const char *name, mode_t mode)
{
    const mode_t executable = S_IXUSR | S_IXGRP | S_IXOTH, readable = S_IRUSR | S_IRGRP | S_IROTH;
    struct stat old;
    if (fstatat(folder_fd, name, &old, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(old.st_mode))
        return mode;
    if (!(mode & executable)) {
        mode_t if_readable = (mode & readable) >> 2;
        mode |= old.st_mode & if_readable;
    }
    /* A user who could not read the old file gains no access. */
    if (!(old.st_mode & S_IRGRP))
        mode &= old.st_mode | ~(mode_t)S_IRWXG;
    if (!(old.st_mode & S_IROTH))
        mode &= old.st_mode | ~(mode_t)S_IRWXO;
    return mode;
}

static int create_file(struct receiver *receiver, int folder_fd, const char *name,
                       const struct item *entry)
{
    auto_close int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    auto_free struct file_id *id = malloc(sizeof(*id));
    struct stat info;
    if (fd < 0 || !id || fstat(fd, &info) < 0)
        return -errno;
    *id = (struct file_id){ info.st_dev, info.st_ino };
    struct file_id **noted = tsearch(id, &receiver->own_files, file_id_compare);
    if (noted && *noted == id)
        id = NULL;
    int rc = receiver->stream->read_file(receiver->stream, fd, entry->size);
    if (rc < 0)
        return rc;
    return set_attributes(fd, entry);
}

static int create_hard_link(struct receiver *receiver, int folder_fd, const char *name,
                            const struct item *entry)
{
    char *slash = strrchr(receiver->target, '/');
    const char *leaf = slash ? slash + 1 : receiver->target;
    auto_free char *folder =
        slash ? strndup(receiver->target, (size_t)(leaf - receiver->target)) : strdup(".");
    struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    auto_close int from_fd =
        folder ? (int)syscall(SYS_openat2, receiver->top_fd, folder, &how, sizeof(how)) : -1;
    struct stat info;
    if (from_fd < 0 || fstatat(from_fd, leaf, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISREG(info.st_mode) ||
        !tfind(&(struct file_id){ info.st_dev, info.st_ino }, &receiver->own_files,
               file_id_compare))
        return -EBADMSG;
    return linkat(from_fd, leaf, folder_fd, name, 0) < 0 ? -errno : 0;
}

/* The names of a file share one mode, so it has to suit each file that they replace. */
static int adjust_hard_link(int folder_fd, const char *link_name, const char *replaced_name)
{
    struct stat info;
    if (fstatat(folder_fd, link_name, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    mode_t mode = replacement_mode(folder_fd, replaced_name, info.st_mode & ALLPERMS);
    return fchmodat(folder_fd, link_name, mode, 0) < 0 ? -errno : 0;
}

static int create_symlink(struct receiver *receiver, int folder_fd, const char *name,
                          const struct item *entry)
{
    if (symlinkat(receiver->target, folder_fd, name) < 0)
        return -errno;
    if (!receiver->to->trusts_sender)
        return guest_link_mark(folder_fd, name, entry->times[1].tv_sec);
    return utimensat(folder_fd, name, entry->times, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

static int create_leaf(struct receiver *receiver, int folder_fd, const char *name,
                       const struct item *entry)
{
    if (entry->type == TREE_FILE)
        return create_file(receiver, folder_fd, name, entry);
    if (entry->type == TREE_SYMLINK)
        return create_symlink(receiver, folder_fd, name, entry);
    return create_hard_link(receiver, folder_fd, name, entry);
}

/* A file that already has the name stays until its replacement is complete. */
static int receive_leaf(struct receiver *receiver, int folder_fd, const char *name,
                        const struct item *entry)
{
    bool is_taken =
        faccessat(folder_fd, name, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0 || errno != ENOENT;
    int rc;
    /* A guest's link also gets a temporary name, so that it is marked before it can be followed. */
    if (is_taken || (entry->type == TREE_SYMLINK && !receiver->to->trusts_sender)) {
        char temporary[32];
        /* Not arc4random(), since the packages have this too, and run on glibc 2.34. */
        uint32_t random[2] = { 0 };
        if (getentropy(random, sizeof(random)) < 0)
            return cannot_write(receiver, -errno, name);
        snprintf(temporary, sizeof(temporary), ".cordon-%08x%08x", random[0], random[1]);
        struct item replacement = *entry;
        replacement.mode = replacement_mode(folder_fd, name, entry->mode);
        rc = create_leaf(receiver, folder_fd, temporary, &replacement);
        if (rc == 0 && entry->type == TREE_HARD_LINK)
            rc = adjust_hard_link(folder_fd, temporary, name);
        if (rc == 0 && renameat(folder_fd, temporary, folder_fd, name) < 0)
            rc = -errno;
        unlinkat(folder_fd, temporary, 0);
    } else {
        rc = create_leaf(receiver, folder_fd, name, entry);
        if (rc < 0 && rc != -EEXIST)
            unlinkat(folder_fd, name, 0);
    }
    if (rc == -EBADMSG)
        return malformed(receiver);
    if (rc == -EPIPE)
        return cut_short(receiver);
    return rc < 0 ? cannot_write(receiver, rc, name) : 0;
}

static int receive_folder(struct receiver *receiver, int parent_fd, const char *name,
                          const struct item *folder, unsigned depth)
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

    for (;;) {
        struct item entry;
        int rc = next_entry(receiver, &entry);
        if (rc < 0)
            return rc;
        if (entry.type == TREE_LEAVE)
            break;
        if (!is_component(entry.name))
            return malformed(receiver);
        rc = receive_any(receiver, fd, entry.name, &entry, depth + 1);
        if (rc < 0)
            return rc;
    }
    /* A folder that was there before keeps its mode, which may be what protects its contents. */
    int rc = is_new ? set_attributes(fd, folder) : 0;
    return rc < 0 ? cannot_write(receiver, rc, name) : 0;
}

static int receive_any(struct receiver *receiver, int folder_fd, const char *name,
                       const struct item *entry, unsigned depth)
{
    if (entry->type == TREE_FOLDER)
        return receive_folder(receiver, folder_fd, name, entry, depth);
    bool is_link = entry->type == TREE_SYMLINK || entry->type == TREE_HARD_LINK;
    if (entry->type != TREE_FILE && (!is_link || !depth))
        return malformed(receiver);
    return receive_leaf(receiver, folder_fd, name, entry);
}

static int receive_top(struct receiver *receiver)
{
    const char *path = receiver->to->path;
    struct item entry;
    int rc = next_entry(receiver, &entry);
    if (rc < 0)
        return rc;
    auto_close int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        return receive_any(receiver, fd, receiver->to->name, &entry, 0);
    if (span_of(path).len && path[strlen(path) - 1] == '/' && entry.type != TREE_FOLDER)
        return cannot_write(receiver, -errno, path);
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return fail(receiver->err, -EINVAL, "%.300s is neither a file nor a folder", path);

    auto_free char *parent = strdup(path);
    auto_free char *name = tree_source_name(path);
    if (parent && name)
        fd = open(dirname(parent), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return cannot_write(receiver, -errno, path);
    if (!is_component(name))
        return cannot_write(receiver, -ENOENT, path);
    return receive_any(receiver, fd, name, &entry, 0);
}

int tree_receive(struct tree_stream *stream, const struct tree_destination *to, struct error *err)
{
    struct receiver receiver = { stream, -1, to, to->max_bytes, .err = err };
    int rc = receive_top(&receiver);
    tdestroy(receiver.own_files, free);
    return rc;
}
