/*
 * A file is unlinked only after its row has gone. So if every file that one reading of the store
 * names can be opened, those files and that reading agree. If one cannot, it was deleted meanwhile,
 * and a later reading is tried. No writer ever waits for any of this.
 */
#include "service/backup/capture.h"

#include "base/home.h"
#include "base/time.h"
#include "blobs/drafts.h"
#include "blobs/images.h"
#include "service/backup/row_files.h"
#include "service/backup/staging.h"
#include "store/inspection.h"

enum {
    MAX_READINGS = 100
};

static void close_files(struct buf *files)
{
    buf_each(files, struct captured_file, file) {
        close_fd(&file->fd);
        close_fd(&file->base_fd);
    }
    buf_free(files);
}

void capture_free(struct capture *capture)
{
    close_fd(&capture->store_fd);
    close_files(&capture->files);
}

static int compare_files(const void *left, const void *right)
{
    const struct named_file *a = left, *b = right;
    return strcmp(a->folder, b->folder) ?: strcmp(a->name, b->name);
}

/* An earlier reading has opened most of them, so each next one is over sooner. */
static struct captured_file open_file(const struct context *context, const struct named_file *named,
                                      const struct buf *earlier)
{
    struct captured_file *found = NULL;
    if (earlier->len)
        found = bsearch(named, earlier->data, buf_count(earlier, struct captured_file),
                        sizeof(*found), compare_files);
    if (found && found->fd >= 0)
        return (struct captured_file){ *named, take_fd(&found->fd), take_fd(&found->base_fd) };

    struct error ignored;
    struct captured_file file = { *named };
    file.base_fd = row_file_open_base(context->paths->home_fd, named);
    bool has_base_failed = file.base_fd < 0 && file.base_fd != -ENOENT;
    file.fd = has_base_failed ? file.base_fd : row_file_open(context->paths->home_fd, named);
    if (file.fd == -ENOENT && strcmp(named->folder, PINS_FOLDER) == 0)
        file.fd = image_open(context->paths, named->name, &ignored);
    return file;
}

static bool was_listed(const struct named_file *named, const struct buf *earlier)
{
    buf_each(earlier, const struct captured_file, file)
        if (compare_files(&file->named, named) == 0)
            return true;
    return false;
}

/* ERR_TRY_AGAIN if one has gone since the caller's transaction began. */
static int open_files(const struct context *context, struct buf *files, struct error *err)
{
    auto_with(close_files) struct buf earlier = *files;
    *files = (struct buf){ 0 };
    auto_buf struct buf names = { 0 };
    int rc = contents_list_files(context->store, true, &names, err);
    if (rc < 0)
        return rc;
    if (names.len &&
        !buf_reserve(files, buf_count(&names, struct named_file) * sizeof(struct captured_file)))
        return fail_memory(err);

    buf_each(&names, const struct named_file, named) {
        struct captured_file file = open_file(context, named, &earlier);
        buf_add(files, &file, sizeof(file));
        if (file.fd == -ENOENT && !was_listed(named, &earlier))
            rc = fail(err, ERR_TRY_AGAIN, "files are deleted faster than they can be opened");
        else if (file.fd < 0 && !is_error_of_lost_file(file.fd))
            return fail_errno(err, file.fd, "cannot open %s/%s (see cordon check)", named->folder,
                              named->name);
    }
    return rc;
}

static int read_once(const struct context *context, const char *path, struct capture *capture,
                     struct error *err)
{
    auto_transaction struct transaction moment = store_begin_reading(context->store);
    int rc = open_files(context, &capture->files, err);
    if (rc < 0)
        return rc;

    uint64_t store_bytes;
    rc = store_measure(context->store, &store_bytes, err);
    if (rc < 0)
        return rc;

    rc = staging_check_room(capture->store_fd, store_bytes, err);
    if (rc < 0)
        return fail(err, rc, "the store: %s", err->message);

    capture->time_ms = wall_ms();
    return store_copy(context->store, path, capture->store_fd, err);
}

static int take_into(const struct context *context, const char *id, struct capture *capture,
                     struct error *err)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s/" SNAPSHOTS_FOLDER "/%s", context->paths->home, draft_name(id).text);
    if (path.failed)
        return fail_memory(err);

    int rc = ERR_TRY_AGAIN;
    for (int count = 0; rc == ERR_TRY_AGAIN && count < MAX_READINGS; count++)
        rc = read_once(context, path.data, capture, err);
    if (rc < 0)
        return rc;

    /* A restore would refuse it, and that is too late to hear of it. */
    return store_verify_file(path.data, err);
}

int capture_take(const struct context *context, struct capture *capture, struct error *err)
{
    /* SQLite needs a name. After a crash, the sweep removes a draft. */
    struct locked_file draft;
    int rc = draft_create(context->paths->snapshots_fd, &draft, err);
    if (rc < 0)
        return rc;
    capture->store_fd = draft.fd;
    rc = take_into(context, draft.id, capture, err);
    unlinkat(context->paths->snapshots_fd, draft_name(draft.id).text, 0);
    return rc;
}
