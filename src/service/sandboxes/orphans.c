#include "base/folder.h"
#include "sandbox/network_log.h"
#include "service/sandboxes/internal.h"
#include "store/deletions.h"

#include <sys/stat.h>

static const char *folder_name(const struct orphan *orphan)
{
    static const char *const names[] = { DISKS_FOLDER, SNAPSHOTS_FOLDER, VOLUMES_FOLDER };
    return names[orphan->kind];
}

/* Returns 1 if this entry of the folder is an orphan. */
static int examine(const struct context *context, const char *name, enum orphan_kind kind,
                   struct orphan *out, struct error *err)
{
    struct orphan orphan = { .kind = kind };
    if (!id_parse(name, "", orphan.id))
        return 0;
    int rc = store_knows_file(context->store, folder_name(&orphan), orphan.id, err);
    if (rc != 0)
        return MIN(rc, 0);

    /* After the store, which forgets a deletion once the file has gone. */
    struct stat info;
    if (fstatat(orphan_folder_fd(context, &orphan), orphan.id, &info, 0) < 0)
        return errno == ENOENT ? 0 : fail_errno(err, -errno, "cannot examine %s", orphan.id);
    orphan.disk_bytes = (uint64_t)info.st_size;
    struct stat base;
    if (kind == ORPHAN_DISK && fstatat(context->paths->bases_fd, orphan.id, &base, 0) == 0)
        orphan.disk_bytes = (uint64_t)base.st_size;
    orphan.stored_bytes = (uint64_t)info.st_blocks * 512;
    orphan.changed_ms =
        (uint64_t)info.st_mtim.tv_sec * 1000 + (uint64_t)info.st_mtim.tv_nsec / 1000000;
    orphan.has_label = label_read(context->paths, orphan.id, &orphan.label);
    orphan.is_running = machine_is_alive(context->paths, orphan.id);
    *out = orphan;
    return 1;
}

static int list_folder(const struct context *context, enum orphan_kind kind, struct buf *out,
                       struct error *err)
{
    auto_listing DIR *listing =
        folder_list(orphan_folder_fd(context, &(struct orphan){ .kind = kind }), ".");
    for (const char *name; listing && (name = folder_next(listing));) {
        struct orphan orphan;
        int rc = examine(context, name, kind, &orphan, err);
        if (rc < 0)
            return rc;
        if (rc > 0)
            buf_add(out, &orphan, sizeof(orphan));
    }
    if (!listing || errno)
        return fail_errno(err, -errno, "cannot list the disks, snapshots and volumes");
    return out->failed ? fail_memory(err) : 0;
}

static int compare(const void *left, const void *right)
{
    const struct orphan *a = left, *b = right;
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    return (a->changed_ms > b->changed_ms) - (a->changed_ms < b->changed_ms);
}

int orphans_find_all(const struct context *context, struct buf *out, struct error *err)
{
    int rc = 0;
    for (enum orphan_kind kind = 0; rc == 0 && kind < ORPHAN_KIND_COUNT; kind++)
        rc = list_folder(context, kind, out, err);
    if (rc == 0 && out->len)
        qsort(out->data, buf_count(out, struct orphan), sizeof(struct orphan), compare);
    return rc;
}

int orphan_lock(const struct context *context, const char *id, struct orphan *out,
                struct error *err)
{
    /* No sandbox's name has a space. */
    char lock[NAME_SIZE];
    snprintf(lock, sizeof(lock), "orphan %.*s", ID_SIZE, id);
    auto_close int lock_fd = context_lock(context, lock, err);
    if (lock_fd < 0)
        return lock_fd;

    int rc = 0;
    for (enum orphan_kind kind = 0; rc == 0 && kind < ORPHAN_KIND_COUNT; kind++)
        rc = examine(context, id, kind, out, err);
    if (rc == 0)
        return fail(err, ERR_NOT_FOUND,
                    "there is no orphan \"%.100s\" (see cordon sandbox orphans)", id);
    return rc < 0 ? rc : take_fd(&lock_fd);
}

int orphans_list(struct service *service, const struct caller *caller, struct buf *out,
                 struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;
    return orphans_find_all(&context, out, err);
}

int orphans_summarise(struct service *service, const struct caller *caller, struct error *notice)
{
    auto_buf struct buf orphans = { 0 };
    int rc = orphans_list(service, caller, &orphans, notice);
    if (rc < 0)
        return rc;

    int counts[ORPHAN_KIND_COUNT] = { 0 };
    buf_each(&orphans, const struct orphan, orphan)
        counts[orphan->kind]++;

    int disks = counts[ORPHAN_DISK], snapshots = counts[ORPHAN_SNAPSHOT];
    char volumes[32] = "";
    if (counts[ORPHAN_VOLUME])
        snprintf(volumes, sizeof(volumes), ", %d volume%s", counts[ORPHAN_VOLUME],
                 counts[ORPHAN_VOLUME] == 1 ? "" : "s");
    error_format(notice, 0,
                 "the store has no record of %d disk%s%s and %d snapshot%s, which are kept: see "
                 "cordon sandbox orphans",
                 disks, disks == 1 ? "" : "s", volumes, snapshots, snapshots == 1 ? "" : "s");
    return (int)buf_count(&orphans, struct orphan);
}

bool orphan_owns_log(const struct context *context, const struct orphan *orphan)
{
    struct sandbox_row other;
    struct error ignored;
    const char *name = orphan->label.sandbox;
    return orphan->kind == ORPHAN_DISK && name_check(name, &ignored) == 0 &&
           sandbox_row_find(context->store, name, &other, &ignored) == ERR_NOT_FOUND;
}

/* Without a label, any image may have been kept for its sake. The sweep spares those in use. */
static int record_deletion(const struct context *context, const struct orphan *orphan,
                           struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = deletions_add(context->store, folder_name(orphan), orphan->id, err);
    auto_listing DIR *pins = folder_list(context->paths->pins_fd, ".");
    for (const char *pin; rc == 0 && (pin = folder_next(pins));)
        if (is_digest(pin) && (!orphan->has_label || strcmp(pin, orphan->label.image) == 0))
            rc = deletions_add(context->store, PINS_FOLDER, pin, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

int orphans_remove(struct service *service, const struct caller *caller, const char *id,
                   struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    struct orphan orphan;
    auto_close int lock_fd = orphan_lock(&context, id, &orphan, err);
    if (lock_fd < 0)
        return lock_fd;

    rc = machine_abandon(context.paths, id, err);
    if (rc < 0)
        return rc;

    rc = record_deletion(&context, &orphan, err);
    if (rc == 0 && orphan_owns_log(&context, &orphan)) {
        struct log_name log = network_log_name(orphan.label.sandbox, "");
        network_log_remove(context.paths->logs_fd, &log);
    }
    return rc;
}
