#include "blobs/output_file.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

static int refuse_existing(const char *path, struct error *err)
{
    return fail(err, ERR_EXISTS, "%s exists already", path);
}

static int check_path(const char *path, bool replaces, struct error *err)
{
    struct stat info;
    if (lstat(path, &info) < 0)
        return errno == ENOENT ? 0 : fail_errno(err, -errno, "cannot create %s", path);
    if (!S_ISREG(info.st_mode))
        return fail(err, -EINVAL, "%s is not a regular file", path);
    return replaces ? 0 : refuse_existing(path, err);
}

static int choose_temporary_name(struct output_file *file, struct error *err)
{
    char id[ID_SIZE];
    int rc = id_new(id, err);
    if (rc == 0)
        snprintf(file->temporary_name, sizeof(file->temporary_name), ".cordon-%s.partial", id);
    return rc;
}

int output_file_create(struct output_file *file, const char *path, bool replaces, struct error *err)
{
    int rc = check_path(path, replaces, err);
    if (rc < 0)
        return rc;

    auto_free char *copy = strdup(path);
    if (!copy)
        return fail_memory(err);
    file->path = path;
    file->replaces = replaces;
    file->folder_fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (file->folder_fd < 0)
        return fail_errno(err, -errno, "cannot create %s", path);

    /* A file without a name goes with a process that is killed. Not every file system has them. */
    file->fd = openat(file->folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (file->fd >= 0)
        return 0;

    rc = choose_temporary_name(file, err);
    if (rc < 0)
        return rc;
    file->fd = openat(file->folder_fd, file->temporary_name,
                      O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return file->fd < 0 ? fail_errno(err, -errno, "cannot create %s", path) : 0;
}

static int give_temporary_name(struct output_file *file, struct error *err)
{
    int rc = choose_temporary_name(file, err);
    if (rc < 0)
        return rc;

    char source[32];
    snprintf(source, sizeof(source), "/proc/self/fd/%d", file->fd);
    if (linkat(AT_FDCWD, source, file->folder_fd, file->temporary_name, AT_SYMLINK_FOLLOW) < 0)
        return fail_errno(err, -errno, "cannot create %s", file->path);
    return 0;
}

static int give_lasting_name(const struct output_file *file, struct error *err)
{
    unsigned flags = file->replaces ? 0 : RENAME_NOREPLACE;
    if (renameat2(file->folder_fd, file->temporary_name, AT_FDCWD, file->path, flags) == 0)
        return 0;

    /* NFS lacks that flag, and a link replaces nothing either. */
    if (errno == EINVAL &&
        linkat(file->folder_fd, file->temporary_name, AT_FDCWD, file->path, 0) == 0)
        return 0;
    if (errno == EEXIST)
        return refuse_existing(file->path, err);
    return fail_errno(err, -errno, "cannot create %s", file->path);
}

int output_file_publish(struct output_file *file, struct error *err)
{
    if (fsync(file->fd) < 0)
        return fail_errno(err, -errno, "cannot write %s", file->path);

    int rc = file->temporary_name[0] ? 0 : give_temporary_name(file, err);
    if (rc == 0)
        rc = give_lasting_name(file, err);
    if (rc < 0)
        return rc;
    return fsync(file->folder_fd) < 0 ? fail_errno(err, -errno, "cannot write %s", file->path) : 0;
}

int output_file_publish_as(struct output_file *file, const char *path, struct error *err)
{
    const char *own_path = file->path;
    file->path = path;
    int rc = output_file_publish(file, err);
    file->path = own_path;
    return rc;
}

void output_file_close(struct output_file *file)
{
    if (file->fd >= 0 && file->temporary_name[0])
        unlinkat(file->folder_fd, file->temporary_name, 0);
    close_fd(&file->fd);
    close_fd(&file->folder_fd);
}
