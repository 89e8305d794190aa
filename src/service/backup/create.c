/* Writing a backup. Its checksums come last, so an archive that has them is whole. */
#include "base/folder.h"
#include "base/home.h"
#include "base/memory_file.h"
#include "base/open_files.h"
#include "base/text.h"
#include "base/time.h"
#include "blobs/output_file.h"
#include "blobs/sparse.h"
#include "blobs/tar.h"
#include "service/backup/backup.h"
#include "service/backup/disk_copy.h"
#include "service/backup/format.h"
#include "service/backup/progress.h"
#include "service/backup/staging.h"
#include "service/sandboxes/orphans.h"
#include "store/inspection.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

struct backup_writer {
    const struct context *context;
    struct tar tar;
    struct progress progress;
    struct buf checksums, lost_writes;
    int changing_disks, lost_files;
};

static void backup_writer_free(struct backup_writer *writer)
{
    tar_close(&writer->tar);
    buf_free(&writer->checksums);
    buf_free(&writer->lost_writes);
}

/* It reads all of the file, and writes nothing to the archive. */
static int add_checksum(struct backup_writer *writer, const char *name, int fd, struct error *err)
{
    int rc = member_check(name, sparse_size(fd), err);
    if (rc < 0)
        return rc;
    return member_add_checksum(name, fd, &writer->checksums, err);
}

static int add_contents(struct backup_writer *writer, const char *name, int fd, struct error *err)
{
    int rc = tar_add(&writer->tar, name, fd, err);
    return rc < 0 ? fail(err, rc, "%s: %s", name, err->message) : 0;
}

static int add_file(struct backup_writer *writer, const char *name, int fd, struct error *err)
{
    int rc = add_checksum(writer, name, fd, err);
    if (rc < 0)
        return rc;
    return add_contents(writer, name, fd, err);
}

static int add_bytes(struct backup_writer *writer, const char *name, struct span bytes,
                     struct error *err)
{
    auto_close int fd = memory_file_of(name, bytes);
    if (fd < 0)
        return fail_errno(err, fd, "cannot write %s", name);
    return add_file(writer, name, fd, err);
}

static int add_text(struct backup_writer *writer, const char *name, const struct buf *text,
                    struct error *err)
{
    return text->failed ? fail_memory(err) : add_bytes(writer, name, buf_span(text), err);
}

static int add_header(struct backup_writer *writer, const struct capture *capture,
                      struct error *err)
{
    struct backup_header header = { capture->time_ms, sparse_stored_bytes(capture->store_fd) };
    buf_each(&capture->files, const struct captured_file, file)
        header.stored_bytes += disk_stored_bytes((struct disk_files){ file->fd, file->base_fd });
    writer->progress.total_bytes = header.stored_bytes;
    progress_say(&writer->progress, "backing up %s, about %.1f MiB", writer->context->paths->home,
                 progress_mib(header.stored_bytes));

    auto_buf struct buf json = { 0 };
    backup_header_encode(&header, &json);
    return add_text(writer, HEADER_MEMBER, &json, err);
}

/* After the store, since the key is written before the first value that is sealed with it. */
static int add_key(struct backup_writer *writer, struct error *err)
{
    char key[HOME_KEY_BYTES];
    int rc = home_read_key(false, key, err);
    if (rc == -ENOENT || rc == -ENODATA)
        return 0;
    if (rc == 0)
        rc = add_bytes(writer, HOME_KEY_FILE, (struct span){ key, sizeof(key) }, err);
    explicit_bzero(key, sizeof(key));
    return rc;
}

/* Through a copy, since a log grows while it is read. */
static int add_log(struct backup_writer *writer, const char *log, struct error *err)
{
    char name[MEMBER_NAME_SIZE];
    snprintf(name, sizeof(name), LOGS_FOLDER "/%s", log);
    auto_close int fd = openat(writer->context->paths->logs_fd, log,
                               O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 && errno != ELOOP)
        return fail_errno(err, -errno, "cannot open %s", name);

    struct stat info;
    bool is_regular = fd >= 0 && fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
    if (!is_regular || member_check(name, (uint64_t)info.st_size, err) < 0) {
        progress_say(&writer->progress, "%s is no network log, and is left out", name);
        return 0;
    }

    auto_close int copy_fd = service_create_unnamed_file(writer->context->service, err);
    if (copy_fd < 0)
        return copy_fd;
    int rc = staging_copy((struct disk_files){ fd, -1 }, copy_fd, err);
    if (rc < 0)
        return fail(err, rc, "%s: %s", name, err->message);
    return add_file(writer, name, copy_fd, err);
}

static int compare_logs(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* From a sorted list, so that none comes twice, and a rotation moves lines to a later one. */
static int add_logs(struct backup_writer *writer, struct error *err)
{
    struct dirent **logs;
    int count = scandirat(writer->context->paths->logs_fd, ".", &logs, NULL, compare_logs);
    if (count < 0)
        return fail_errno(err, -errno, "cannot list the network logs");

    int rc = 0;
    const char *last = "";
    for (int i = 0; rc == 0 && i < count; i++) {
        const char *log = logs[i]->d_name;
        if (log[0] != '.' && strcmp(log, last) != 0)
            rc = add_log(writer, log, err);
        last = log;
    }
    for (int i = 0; i < count; i++)
        free(logs[i]);
    free(logs);
    return rc;
}

/* Returns the copy. */
static int copy_disk(struct backup_writer *writer, const struct captured_file *disk,
                     struct error *err)
{
    enum disk_state state = DISK_WHOLE;
    int fd = disk_copy_for_backup(writer->context, disk, &state, err);
    if (fd < 0 || state == DISK_WHOLE)
        return fd;

    buf_printf(&writer->lost_writes, "%s\n", disk->named.name);
    writer->changing_disks += state == DISK_CHANGING;
    bool is_volume = !disk->named.sandbox[0];
    progress_say(&writer->progress,
                 state == DISK_CHANGING
                     ? "%s %s could not be paused, so the copy of its disk may be damaged"
                     : "the copy of %s %s may lack files that it had not synced",
                 is_volume ? "the writer of volume" : "sandbox",
                 is_volume ? disk->named.name : disk->named.sandbox);
    return fd;
}

/* Returns what is to be written for the file, whose checksum has then been added. */
static int read_row_file(struct backup_writer *writer, const char *name, struct captured_file *file,
                         struct error *err)
{
    if (file->fd < 0)
        return fail_errno(err, file->fd, "cannot open %s", name);

    bool can_change = text_among(span_of(file->named.folder), DISKS_FOLDER " " VOLUMES_FOLDER);
    auto_close int fd = can_change ? copy_disk(writer, file, err) : take_fd(&file->fd);
    close_fd(&file->fd);
    close_fd(&file->base_fd);
    if (fd < 0)
        return fd;

    int rc = add_checksum(writer, name, fd, err);
    return rc < 0 ? rc : take_fd(&fd);
}

static int add_row_file(struct backup_writer *writer, struct captured_file *file, struct error *err)
{
    char name[MEMBER_NAME_SIZE];
    snprintf(name, sizeof(name), "%s/%s", file->named.folder, file->named.name);
    auto_close int fd = read_row_file(writer, name, file, err);
    if (fd >= 0)
        return add_contents(writer, name, fd, err);
    if (!is_error_of_lost_file(fd))
        return fd;

    writer->lost_files++;
    progress_say(&writer->progress, "a file is left out (see cordon check): %s", err->message);
    return 0;
}

static int add_row_files(struct backup_writer *writer, struct capture *capture, struct error *err)
{
    buf_each(&capture->files, struct captured_file, file) {
        int rc = add_row_file(writer, file, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int write_archive(struct backup_writer *writer, int fd, struct error *err)
{
    auto_capture struct capture capture = NO_CAPTURE;
    int rc = capture_take(writer->context, &capture, err);
    if (rc == 0)
        rc = tar_start_writing(&writer->tar, fd, err);
    if (rc == 0)
        rc = add_header(writer, &capture, err);
    if (rc == 0)
        rc = add_key(writer, err);
    if (rc == 0)
        rc = add_logs(writer, err);
    if (rc == 0)
        rc = add_file(writer, HOME_STORE_FILE, capture.store_fd, err);
    if (rc < 0)
        return rc;

    close_fd(&capture.store_fd);
    rc = add_row_files(writer, &capture, err);
    if (rc == 0)
        rc = add_text(writer, LOST_WRITES_MEMBER, &writer->lost_writes, err);
    if (rc == 0)
        rc = add_text(writer, CHECKSUMS_MEMBER, &writer->checksums, err);
    if (rc < 0)
        return rc;
    return tar_finish(&writer->tar, err);
}

/* It must not replace an earlier backup, which may have the last copy of what is lost. */
static int publish_as_incomplete(struct backup_writer *writer, struct output_file *file,
                                 struct error *err)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s.%" PRIu64 ".incomplete", file->path, wall_ms());
    if (path.failed)
        return fail_memory(err);

    int rc = output_file_publish_as(file, path.data, err);
    if (rc == 0)
        progress_say(&writer->progress, "the backup lacks a file, so its name is %s", path.data);
    return rc;
}

static int write_to_path(struct backup_writer *writer, const struct backup_spec *spec,
                         struct error *err)
{
    auto_output_file struct output_file file = NO_OUTPUT_FILE;
    int rc = output_file_create(&file, spec->path, spec->replaces, err);
    if (rc == 0)
        rc = write_archive(writer, file.fd, err);
    if (rc < 0)
        return rc;
    if (writer->lost_files)
        return publish_as_incomplete(writer, &file, err);
    return output_file_publish(&file, err);
}

/* A shell may have made it a file, which others can read. */
static int write_to_stream(struct backup_writer *writer, int fd, struct error *err)
{
    struct stat info;
    bool is_file = fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
    if (is_file && (info.st_mode & 077) && fchmod(fd, 0600) < 0)
        return fail_errno(err, -errno, "others could read the output, and its mode stays so");

    int rc = write_archive(writer, fd, err);
    if (rc == 0 && is_file && fsync(fd) < 0)
        return fail_errno(err, -errno, "cannot write the archive");
    return rc;
}

/* Opening the service would make a store, migrate one, or leave another user's files beside it. */
static int check_store(struct error *err)
{
    auto_free char *path = NULL;
    int rc = home_find_store(&path, err);
    if (rc < 0)
        return rc;

    struct stat info;
    if (stat(path, &info) < 0)
        return fail_errno(err, -errno, "cannot back up %s", path);
    if (info.st_uid != geteuid())
        return fail(err, ERR_FORBIDDEN, "%s belongs to user %u: back it up as that user", path,
                    info.st_uid);

    int is_earlier = store_file_is_earlier(path, err);
    if (is_earlier <= 0)
        return is_earlier;
    return fail(err, ERR_VERSION,
                "%s is an earlier Cordon's, which could not use this version's backup of it. Stop "
                "its server and its sandboxes, and copy the folder with cp -a --sparse=always",
                path);
}

int backup_create(const struct backup_spec *spec, struct error *err)
{
    /* Every disk, snapshot and image is open at once. */
    open_files_raise_to(UINT64_MAX);

    int rc = check_store(err);
    if (rc < 0)
        return rc;

    auto_service struct service *service = NULL;
    rc = service_open(&(struct service_settings){ .on_notice = spec->on_notice }, &service, err);
    if (rc < 0)
        return rc;

    auto_context struct context context = { 0 };
    rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    /* It would be of the wrong state folder, and might replace a backup of the right one. */
    rc = store_is_unused(context.store, err);
    if (rc > 0)
        return fail(err, ERR_NOT_FOUND, "%s has nothing to back up", context.paths->home);
    if (rc < 0)
        return rc;

    auto_with(backup_writer_free) struct backup_writer writer = {
        &context, { progress_add, &writer.progress }, { spec->on_notice }
    };
    rc = spec->path ? write_to_path(&writer, spec, err) : write_to_stream(&writer, spec->fd, err);
    if (rc < 0)
        return rc;

    struct error notice;
    if (orphans_summarise(service, context.caller, &notice) > 0)
        progress_say(&writer.progress, "orphans are not in the backup: %s", notice.message);
    progress_say(&writer.progress, "backed up %.1f MiB", progress_mib(writer.progress.done_bytes));
    return writer.changing_disks + writer.lost_files;
}
