/* TASK_WATCH_FOLDER, with inotify. */
#include "base/folder.h"
#include "guest/task.h"
#include "protocol/files.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/inotify.h>

enum {
    WATCHED_EVENTS = IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_MOVE_SELF |
                     IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK,
    READ_BYTES = 64 * 1024
};

struct watched_folder {
    int id;
    char *prefix; /* Its path with a slash after it. Empty for the top. */
};

struct folder_watch {
    const char *top;
    int fd;
    bool is_recursive;
    bool is_ready;
    struct buf folders;
};

static int print_change(enum file_change_type type, const char *path, struct error *err)
{
    auto_buf struct buf record = { 0 };
    file_change_encode(&record, &(struct file_change){ (uint8_t)type, span_of(path) });
    return record_print(&record, err);
}

static struct watched_folder *find_folder(const struct folder_watch *watch, int id)
{
    buf_each(&watch->folders, struct watched_folder, folder)
        if (folder->id == id)
            return folder;
    return NULL;
}

static void forget_folder(struct folder_watch *watch, struct watched_folder *folder)
{
    size_t count = buf_count(&watch->folders, struct watched_folder);
    free(folder->prefix);
    *folder = buf_items(&watch->folders, struct watched_folder)[count - 1];
    buf_truncate(&watch->folders, watch->folders.len - sizeof(*folder));
}

/* For one that has moved, whose paths no longer hold. */
static void forget_beneath(struct folder_watch *watch, const char *path)
{
    size_t len = strlen(path);
    for (size_t i = buf_count(&watch->folders, struct watched_folder); i-- > 0;) {
        struct watched_folder *folder = buf_items(&watch->folders, struct watched_folder) + i;
        if (strncmp(folder->prefix, path, len) != 0 || folder->prefix[len] != '/')
            continue;
        inotify_rm_watch(watch->fd, folder->id);
        forget_folder(watch, folder);
    }
}

static int add_folder(struct folder_watch *watch, const char *path, struct error *err);

/* A new folder may have been filled before it was watched, so what it holds counts as created. */
static int add_contents(struct folder_watch *watch, const char *location, const char *prefix,
                        struct error *err)
{
    auto_listing DIR *listing = folder_list(AT_FDCWD, location);
    int rc = 0;
    for (const char *name; rc == 0 && listing && (name = folder_next(listing));) {
        auto_buf struct buf path = { 0 };
        buf_printf(&path, "%s%s", prefix, name);
        if (path.failed)
            return fail_memory(err);
        if (span_starts(span_of(name), UNFINISHED_FILE_PREFIX))
            continue;

        rc = watch->is_ready ? print_change(CHANGE_CREATED, path.data, err) : 0;
        if (rc == 0)
            rc = add_folder(watch, path.data, err);
    }
    return rc;
}

/* Does nothing for a path that is no folder, or has gone. An empty one is the top. */
static int add_folder(struct folder_watch *watch, const char *path, struct error *err)
{
    auto_buf struct buf location = { 0 };
    buf_printf(&location, "%s/%s", watch->top, path);
    if (location.failed)
        return fail_memory(err);

    int id = inotify_add_watch(watch->fd, location.data, WATCHED_EVENTS);
    if (id < 0 && path[0] && (errno == ENOTDIR || errno == ENOENT))
        return 0;
    if (id < 0 && errno == ENOSPC)
        return fail(err, -ENOSPC, "%.300s has too many folders to watch", watch->top);
    if (id < 0)
        return fail_errno(err, -errno, "cannot watch %.300s", path[0] ? location.data : watch->top);

    struct watched_folder *known = find_folder(watch, id);
    if (known)
        forget_folder(watch, known);

    struct watched_folder folder = { id };
    if (asprintf(&folder.prefix, "%s%s", path, path[0] ? "/" : "") < 0)
        return fail_memory(err);
    buf_add(&watch->folders, &folder, sizeof(folder));
    if (watch->folders.failed)
        return fail_memory(err);
    return watch->is_recursive ? add_contents(watch, location.data, folder.prefix, err) : 0;
}

static int report_entry(struct folder_watch *watch, uint32_t mask, const char *path,
                        struct error *err)
{
    bool is_subfolder = mask & IN_ISDIR && watch->is_recursive;
    if (mask & (IN_MODIFY | IN_ATTRIB))
        return print_change(CHANGE_MODIFIED, path, err);
    if (mask & (IN_DELETE | IN_MOVED_FROM)) {
        if (is_subfolder)
            forget_beneath(watch, path);
        return print_change(CHANGE_REMOVED, path, err);
    }

    int rc = print_change(CHANGE_CREATED, path, err);
    if (rc < 0 || !is_subfolder)
        return rc;
    return add_folder(watch, path, err);
}

/* Folders may have been created meanwhile. */
static int recover_from_overflow(struct folder_watch *watch, struct error *err)
{
    watch->is_ready = false;
    int rc = add_folder(watch, "", err);
    watch->is_ready = true;
    if (rc < 0)
        return rc;
    return print_change(CHANGE_MISSED, "", err);
}

static int handle(struct folder_watch *watch, const struct inotify_event *event, struct error *err)
{
    if (event->mask & IN_Q_OVERFLOW)
        return recover_from_overflow(watch, err);

    struct watched_folder *folder = find_folder(watch, event->wd);
    if (!folder)
        return 0;
    if (event->mask & (IN_IGNORED | IN_MOVE_SELF) && !folder->prefix[0])
        return fail(err, -ENOENT, "%.300s has gone", watch->top);
    if (event->mask & IN_IGNORED)
        forget_folder(watch, folder);
    if (!event->len || span_starts(span_of(event->name), UNFINISHED_FILE_PREFIX))
        return 0;

    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s%s", folder->prefix, event->name);
    return path.failed ? fail_memory(err) : report_entry(watch, event->mask, path.data, err);
}

static int handle_next_events(struct folder_watch *watch, struct error *err)
{
    static _Alignas(struct inotify_event) char events[READ_BYTES];
    ssize_t count = read(watch->fd, events, sizeof(events));
    if (count < 0)
        return fail_errno(err, -errno, "cannot watch %.300s", watch->top);

    int rc = 0;
    for (size_t at = 0; rc == 0 && at < (size_t)count;) {
        const struct inotify_event *event = (const void *)(events + at);
        rc = handle(watch, event, err);
        at += sizeof(*event) + event->len;
    }
    return rc;
}

/* The process ends after this, so nothing is freed. */
int folder_watch(const char *path, bool is_recursive, struct error *err)
{
    static struct folder_watch watch;
    watch = (struct folder_watch){ path, inotify_init1(IN_CLOEXEC), is_recursive };
    if (watch.fd < 0)
        return fail_errno(err, -errno, "cannot watch %.300s", path);

    int rc = add_folder(&watch, "", err);
    if (rc < 0)
        return rc;

    watch.is_ready = true;
    rc = print_change(CHANGE_READY, "", err);
    while (rc == 0) {
        struct pollfd fds[] = { { watch.fd, POLLIN }, { STDIN_FILENO, POLLIN } };
        poll(fds, ARRAY_LEN(fds), -1);
        if (fds[1].revents)
            return 0;
        if (fds[0].revents)
            rc = handle_next_events(&watch, err);
    }
    return rc;
}
