/* Restoring a backup: its files, then its rows, and last the name of its store. */
#include "base/home.h"
#include "blobs/sparse.h"
#include "sandbox/network_log.h"
#include "service/backup/backup.h"
#include "service/backup/check.h"
#include "service/backup/extract.h"
#include "service/backup/row_files.h"
#include "service/caller.h"
#include "store/inspection.h"
#include "store/restores.h"

#include <fcntl.h>
#include <inttypes.h>
#include <time.h>

struct restoration {
    const struct restore_spec *spec;
    struct restore_destination destination;
    struct progress progress;
    struct extracted extracted;
    struct restore_counts counts;
    struct check_report report;
};

static void restoration_free(struct restoration *restoration)
{
    destination_close(&restoration->destination);
    buf_free(&restoration->extracted.lost_writes);
    check_report_free(&restoration->report);
}

static int take_file(struct restoration *restoration, struct cordon_store *store,
                     const struct named_file *file, struct error *err)
{
    auto_close int fd = row_file_open(restoration->destination.fd, file);
    /* The original had lost a file that is missing here, and the checks report it. */
    if (fd == -ENOENT || strcmp(file->folder, DISKS_FOLDER) != 0)
        return 0;
    if (fd < 0)
        return fail_errno(err, fd, "cannot open %s/%s", file->folder, file->name);

    bool has_lost_writes = strstr(buf_span(&restoration->extracted.lost_writes).data, file->name);
    if (has_lost_writes)
        progress_say(&restoration->progress,
                     "sandbox %s may lack files that it had not synced, or have damaged ones",
                     file->sandbox);

    auto_close int logs_fd = openat(restoration->destination.fd, LOGS_FOLDER, O_PATH | O_CLOEXEC);
    struct log_name log = network_log_name(file->sandbox, "");
    uint64_t stored_bytes = sparse_stored_bytes(fd) + network_log_measure(logs_fd, &log);
    return restore_note_disk(store, file->name, stored_bytes, has_lost_writes, err);
}

static int change_rows(struct restoration *restoration, struct cordon_store *store,
                       struct error *err)
{
    struct caller caller = caller_operator();
    struct restore_change change = { restoration->extracted.header.created_ms, caller.actor,
                                     !restoration->spec->was_unused_since };
    auto_transaction struct transaction transaction = { 0 };
    auto_buf struct buf files = { 0 };
    int rc = store_begin(store, &transaction, err);
    if (rc == 0)
        rc = restore_apply(store, &change, &restoration->counts, err);
    if (rc == 0)
        rc = contents_list_files(store, true, &files, err);
    if (rc < 0)
        return rc;

    buf_each(&files, const struct named_file, file) {
        rc = take_file(restoration, store, file, err);
        if (rc < 0)
            return rc;
    }
    return store_commit(&transaction, err);
}

static int prepare_store(struct restoration *restoration, struct error *err)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s/" STAGED_STORE_FILE, restoration->destination.path);
    if (path.failed)
        return fail_memory(err);
    if (access(path.data, F_OK) < 0)
        return fail(err, ERR_DAMAGED, "the backup has no store");

    /* Before any of its triggers can run. */
    auto_store struct cordon_store *store = NULL;
    int rc = store_verify_file(path.data, err);
    if (rc == 0)
        rc = store_open(path.data, &store, err);
    if (rc == 0)
        rc = change_rows(restoration, store, err);
    if (rc < 0)
        return rc;

    /* What else is wrong was so in the original, and is no reason to give up all the rest. */
    struct checker checker = { restoration->destination.fd, store, &restoration->report,
                               .has_verified_images = true };
    check_contents(&checker);
    return 0;
}

static void tell_faults(struct restoration *restoration)
{
    for (size_t kind = 0; kind < CHECK_KIND_COUNT; kind++) {
        struct span faults = buf_span(&restoration->report.results[kind].faults);
        for (const char *fault; (fault = strings_next(&faults));)
            progress_say(&restoration->progress, "the backup has a fault: %s", fault);
    }
}

static void tell_count(struct progress *progress, uint64_t count, const char *text)
{
    if (count)
        progress_say(progress, "%s: %" PRIu64, text, count);
}

static void tell_outcome(struct restoration *restoration)
{
    struct progress *progress = &restoration->progress;
    const struct restore_counts *counts = &restoration->counts;
    char when[32] = "";
    struct tm parts;
    time_t seconds = (time_t)(restoration->extracted.header.created_ms / 1000);
    if (gmtime_r(&seconds, &parts))
        strftime(when, sizeof(when), "%Y-%m-%d %H:%M:%S UTC", &parts);

    progress_say(progress, "restored the state of %s", when);
    tell_count(progress, counts->running_sandboxes, "sandboxes that were running, and are stopped");
    tell_count(progress, counts->held_requests, "held requests that are withdrawn");
    tell_count(progress, counts->expired_snapshots, "snapshots that have expired since");
    if (restoration->spec->was_unused_since)
        return;

    tell_count(progress, counts->unfinished_runs,
               "unfinished runs, whose further calls are unknown outcomes");
    tell_count(progress, counts->keys, "keys that work (see cordon key ls)");
    progress_say(progress,
                 "all that happened after that time is forgotten. Before you serve:\n"
                 "  - Revoke again each key that was revoked since, and replace each newer one.\n"
                 "  - Repeat each later change to a tenant, a quota or a policy.\n"
                 "  - Suspend or remove again each tenant that was suspended or removed since.\n"
                 "  - Bill the time since from your own records. The usage has only its storage.\n"
                 "  - Delete again each sandbox and snapshot that was deleted since.\n"
                 "  - Tell clients that an Idempotency-Key from after that time starts a new run.\n"
                 "  - Make sure that nothing uses the original state folder any more.");
}

int backup_restore(const struct restore_spec *spec, struct error *err)
{
    auto_with(restoration_free) struct restoration restoration = { spec,
                                                                   NO_DESTINATION,
                                                                   { spec->on_notice } };
    struct restore_destination *destination = &restoration.destination;
    int rc = destination_claim(destination, err);
    if (rc == 0)
        rc = backup_extract(spec->fd, destination, &restoration.progress, &restoration.extracted,
                            err);
    if (rc == 0)
        rc = prepare_store(&restoration, err);
    if (rc == 0)
        rc = destination_commit(destination, err);
    if (rc < 0)
        return rc;

    tell_faults(&restoration);
    tell_outcome(&restoration);
    return 0;
}
