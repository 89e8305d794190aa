/*
 * SQLite takes POSIX locks, which belong to the process. They do not exclude an application's own
 * copy of SQLite, and closing any descriptor of a file drops them all. So our copy's open(),
 * fcntl() and close() are replaced, to take open-file-description locks on the same bytes. Those
 * conflict with every POSIX lock, in this process too, and no other descriptor affects them.
 *
 * SQLite still relies on two properties of POSIX locks, which this file keeps:
 * - A process has one set of locks on a file, whichever connection takes or releases them.
 * - They end with the process, even if a child that it forked lives on.
 */
#include "store/file_locks.h"

#include "store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

/* A database or its -shm file. */
struct lockable_file {
    struct lockable_file *next;
    char *path;
    dev_t device;
    ino_t inode;
    int access_mode;
    /* SQLite's descriptor, which all its connections share. It only uses explicit offsets. */
    int fd;
    unsigned user_count;
    /* Holds the locks, and is -1 after a fork. A child would keep `fd`'s through its mappings. */
    int lock_fd;
};

static pthread_mutex_t files_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct lockable_file *files;

static void lock_files(void)
{
    pthread_mutex_lock(&files_mutex);
}

static void unlock_files(void)
{
    pthread_mutex_unlock(&files_mutex);
}

static bool is_same_file(const struct lockable_file *file, const struct stat *status)
{
    return file->device == status->st_dev && file->inode == status->st_ino;
}

static struct lockable_file *find_by_path(const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return NULL;
    struct lockable_file *file = files;
    while (file && !is_same_file(file, &status))
        file = file->next;
    return file;
}

static struct lockable_file *find_by_fd(int fd)
{
    struct lockable_file *file = files;
    while (file && file->fd != fd)
        file = file->next;
    return file;
}

/* ---- Opening. Like the calls that they replace, these return -1 and set errno. -------------- */

static int open_lock_fd(struct lockable_file *file)
{
    auto_close int fd = open(file->path, file->access_mode | O_CLOEXEC | O_NOFOLLOW);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (!is_same_file(file, &status)) {
        errno = ESTALE;
        return -1;
    }
    file->lock_fd = take_fd(&fd);
    return 0;
}

static int open_new(const char *path, int flags, mode_t mode)
{
    /* Writable, so that it can be opened twice. SQLite then gives a new file its exact mode. */
    auto_close int fd = open(path, flags, mode | S_IWUSR);
    struct stat status;
    /* SQLite closes a standard descriptor at once, and asks again. */
    if (fd <= STDERR_FILENO || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return take_fd(&fd);

    auto_free struct lockable_file *file = malloc(sizeof(*file));
    auto_free char *path_copy = strdup(path);
    if (!file || !path_copy)
        return -1;
    *file = (struct lockable_file){
        .next = files,
        .path = path_copy,
        .device = status.st_dev,
        .inode = status.st_ino,
        .access_mode = flags & O_ACCMODE,
        .fd = fd,
        .user_count = 1,
        .lock_fd = -1,
    };
    if (open_lock_fd(file) < 0)
        return -1;
    file->path = take_pointer(&path_copy);
    files = take_pointer(&file);
    return take_fd(&fd);
}

static int open_again(struct lockable_file *file, int flags)
{
    if (file->access_mode == O_RDONLY && (flags & O_ACCMODE) != O_RDONLY) {
        errno = EACCES;
        return -1;
    }
    file->user_count++;
    return file->fd;
}

/*
 * Logs and temporary files are never locked, and must not share a descriptor, since a failed write
 * is reported to only one fsync() on it. Unlike a store, SQLite may create them.
 */
static bool is_lockable(const char *path, int flags)
{
    const char *suffix = strrchr(path, '-');
    return !(flags & O_CREAT) || (suffix && strcmp(suffix, "-shm") == 0);
}

static int open_for_sqlite(const char *path, int flags, int mode)
{
    if (!is_lockable(path, flags))
        return open(path, flags, (mode_t)mode);

    lock_files();
    struct lockable_file *file = find_by_path(path);
    int fd = file ? open_again(file, flags) : open_new(path, flags, (mode_t)mode);
    unlock_files();
    return fd;
}

/* ---- Locking -------------------------------------------------------------------------------- */

/* Returns the descriptor that holds the locks of SQLite's `fd`. */
static int get_lock_fd(int fd, const struct flock *range)
{
    struct lockable_file *file = find_by_fd(fd);
    if (!file) {
        errno = EBADF;
        return -1;
    }
    if (file->lock_fd >= 0)
        return file->lock_fd;
    /* A child that frees a store has nothing to release, and `fd` holds nothing either. */
    if (range->l_type == F_UNLCK)
        return fd;
    return open_lock_fd(file) < 0 ? -1 : file->lock_fd;
}

static int apply_lock(int fd, int command, struct flock *range)
{
    lock_files();
    int lock_fd = get_lock_fd(fd, range);
    unlock_files();
    if (lock_fd < 0)
        return -1;
    /* SQLite leaves this uninitialised, and these commands require 0. */
    range->l_pid = 0;
    return fcntl(lock_fd, command, range);
}

static int fcntl_for_sqlite(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    switch (command) {
    case F_GETLK:
        return apply_lock(fd, F_OFD_GETLK, argument);
    case F_SETLK:
        return apply_lock(fd, F_OFD_SETLK, argument);
    case F_SETLKW:
        return apply_lock(fd, F_OFD_SETLKW, argument);
    default:
        return fcntl(fd, command, argument);
    }
}

/* ---- Closing -------------------------------------------------------------------------------- */

static int lock_whole_file(const struct lockable_file *file, short type)
{
    return fcntl(file->lock_fd, F_OFD_SETLK, &(struct flock){ .l_type = type });
}

/*
 * Closing would drop the POSIX locks of the application's SQLite, which could then damage the
 * store. Linux names only one holder of a lock, so a file stays open while anybody has one. If
 * nobody has, the lock that this takes keeps it so until the file is closed.
 */
static bool reserve_for_closing(const struct lockable_file *file)
{
    return file->lock_fd < 0 || lock_whole_file(file, F_WRLCK) == 0 || errno != EAGAIN;
}

static void close_unused_files(void)
{
    for (struct lockable_file **link = &files; *link;) {
        struct lockable_file *file = *link;
        if (file->user_count > 0 || !reserve_for_closing(file)) {
            link = &file->next;
            continue;
        }
        *link = file->next;
        close_fd(&file->fd);
        close_fd(&file->lock_fd);
        free(file->path);
        free(file);
    }
}

static int close_for_sqlite(int fd)
{
    lock_files();
    struct lockable_file *file = find_by_fd(fd);
    bool is_listed = file != NULL;
    if (is_listed && --file->user_count == 0) {
        if (file->lock_fd >= 0)
            lock_whole_file(file, F_UNLCK);
        close_unused_files();
    }
    unlock_files();
    return is_listed ? 0 : close(fd);
}

/* ---- Setting up ----------------------------------------------------------------------------- */

/* A child must neither keep its parent's locks alive nor release them. */
static void leave_parent(void)
{
    for (struct lockable_file *file = files; file; file = file->next)
        close_fd(&file->lock_fd);
    close_unused_files();
    unlock_files();
}

/*
 * At load, so that fork() takes our mutex after the locks of handlers that are registered later.
 * Such a handler may wait for a thread to leave the library, as the Python package's does.
 */
__attribute__((constructor)) static void register_fork_handlers(void)
{
    pthread_atfork(lock_files, unlock_files, leave_parent);
}

static void replace_system_calls(void)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find("unix");
    vfs->xSetSystemCall(vfs, "open", (sqlite3_syscall_ptr)open_for_sqlite);
    vfs->xSetSystemCall(vfs, "fcntl", (sqlite3_syscall_ptr)fcntl_for_sqlite);
    vfs->xSetSystemCall(vfs, "close", (sqlite3_syscall_ptr)close_for_sqlite);
}

void file_locks_install(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, replace_system_calls);
}
