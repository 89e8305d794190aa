/*
 * What the files of this folder share. Whoever changes a sandbox holds its lock, which keeps out
 * the other processes of this host. Its epoch is for a writer that the lock did not keep out: the
 * store refuses that writer's changes, and the writer checks before it acts on the machine.
 */
#pragma once

#include "blobs/images.h"
#include "service/context.h"
#include "service/sandboxes/orphans.h"
#include "service/sandboxes/sandboxes.h"
#include "service/sandboxes/upkeep.h"

/* It starts the name of a scratch sandbox. No caller can choose a name with a colon. */
#define SCRATCH_PREFIX "mcp:"

/* A tenant's counts as created only once it has started, and so has its source's files. */
static inline bool sandbox_is_created(const struct sandbox_row *row)
{
    return row->disk[0] && (!row->tenant[0] || row->session[0]);
}

static inline bool sandbox_is_scratch(const struct sandbox_row *row)
{
    return span_starts(span_of(row->name), SCRATCH_PREFIX);
}

/* ---- lookup.c. Every lookup is within the caller's tenant. ---------------------------------- */

int sandbox_find(const struct context *context, struct sandbox_ref ref, struct sandbox *out,
                 struct error *err);

/* The same, and returns its lock. */
int sandbox_lock(const struct context *context, struct sandbox_ref ref, struct sandbox *out,
                 struct error *err);

/* Reads the row with this id, and its latest session. */
int sandbox_load(const struct context *context, const char *id, struct sandbox *out,
                 struct error *err);

/* ERR_NOT_RUNNING unless it has a machine, and that is of the session that it has. */
int sandbox_find_machine(const struct context *context, struct sandbox *sandbox, struct error *err);

/* ERR_NOT_FOUND unless it is within the caller's reach. */
int sandbox_find_by_id(const struct context *context, const char *id, struct sandbox_row *out,
                       struct error *err);

/* An empty id for a NULL name. */
int sandbox_find_id(const struct context *context, const char *name, char id[NAME_SIZE],
                    struct error *err);

int sandbox_save(const struct context *context, struct sandbox_row *row, struct error *err);

/* Passes on the result of a request to a machine, as a fault that is not the caller's. */
int as_internal_error(int rc);

/* Passes it on as ERR_NOT_RUNNING, if the request failed because the machine has ended. */
int as_stopped_if_ended(const struct machine *machine, int rc);

/* For the log of the sandbox's tenant, whether the caller is that or the operator. */
int sandbox_audit(const struct context *context, const struct sandbox_row *row, const char *action,
                  const char *detail, struct error *err);

/* ---- settings.c ----------------------------------------------------------------------------- */

struct sandbox_row sandbox_defaults(const struct caller *caller);

/* Makes it a new sandbox of this tenant, or with NULL of the operator's. Its settings stay. */
int sandbox_assign_ids(struct sandbox_row *row, const char *tenant, const char *name,
                       struct error *err);

/* Checks and applies all but the spec's name, its files and its secrets. */
int sandbox_apply_spec(const struct context *context, const struct sandbox_spec *spec,
                       struct sandbox_row *row, struct error *err);

/* How many of its snapshots are kept, and for how long. Neither is zero. */
uint64_t sandbox_keep_count(const struct sandbox_row *row);
uint64_t sandbox_snapshot_ttl_ms(const struct sandbox_row *row);

/* ---- secrets.c: its policy and its variables, which are sealed in the store ----------------- */

int policy_load(const struct context *context, const char *id, bool is_snapshot,
                struct document *out, struct error *err);

/* Refuses what a tenant may not ask for. */
int policy_check(const struct context *context, const struct document *policy, struct error *err);

/* As network_prepare(), under the ceiling of the sandbox's tenant. */
int policy_prepare(const struct context *context, const struct sandbox_row *row,
                   const struct document *policy, struct buf *request, struct error *err);

/* The same, and gives it to the sandbox's machine. It stores nothing. */
int policy_apply(const struct context *context, const struct sandbox *sandbox,
                 const struct document *policy, struct error *err);

/* For its later starts, and at once if it is running. */
int policy_replace(const struct context *context, struct sandbox *sandbox,
                   const struct document *policy, struct error *err);

int environment_load(const struct context *context, const char *id, struct document *out,
                     struct error *err);

/* Saves the row, and in the same transaction each of the two that is not NULL. */
int sandbox_save_with_secrets(const struct context *context, struct sandbox_row *row,
                              const struct document *policy, const struct buf *environment,
                              struct error *err);

/* ---- disk_copies.c. Each gives a draft, which needs settling even after a failure. ---------- */

/* With the files of that snapshot, or for an empty id with none. The row gets what it then has. */
int disk_create_from(const struct context *context, struct sandbox_row *row, const char *snapshot,
                     struct locked_file *out, struct error *err);

struct disk_copy {
    const char *disk;
    enum {
        COPY_AS_SNAPSHOT,
        COPY_AS_WHOLE_DISK,
        COPY_AS_SHARING_DISK
    } kind;
    bool has_memory; /* If it is running or paused, the copy gets a memory image. */
};

/* While the disk is still: locked, or else frozen. */
int disk_copy(const struct context *context, const struct disk_copy *copy, struct locked_file *out,
              struct error *err);

/* ---- disks.c -------------------------------------------------------------------------------- */

/* What it takes on the host, with its base and without its memory image. */
uint64_t disk_measure(const struct context *context, const char *id);

/*
 * For a stopped sandbox whose disk has a base: gives it a whole one, if its VMM needs that, or if
 * most of the base is of no more use to it.
 */
int disk_flatten_if_due(const struct context *context, struct sandbox_row *row, struct error *err);

/* Stops it, and gives it a disk with the files of its origin in place of its own. */
int disk_reset(const struct context *context, struct sandbox_row *row, struct error *err);

/* Closes it. If it is a draft, it is kept if a row names it by now, and removed if none does. */
void draft_settle(const struct context *context, int folder_fd, struct locked_file *file);

/* The same for one whose lock another process holds for the purpose. */
void draft_settle_by_id(const struct context *context, int folder_fd, const char *id);

/* Copies what the store says of this disk or snapshot to its label. */
void label_update(const struct context *context, const char *id);

/* Whether its label says that a tenant counts on its files, as a restored store may not. */
bool disk_is_labelled_persistent(const struct context *context, const struct sandbox_row *row);

/* Explains why it does not boot, and returns ERR_BAD_DISK. */
int disk_report_bad(const struct context *context, const struct sandbox_row *row, bool is_missing,
                    struct error *err);

/* ---- create.c ------------------------------------------------------------------------------- */

int sandbox_create(const struct context *context, const struct sandbox_spec *spec, bool is_scratch,
                   struct sandbox *out, struct error *err);

/* ---- starting.c. All of these need the lock. ------------------------------------------------ */

/*
 * Stores its row, with a session that is to start, if the quotas and its volumes have room for
 * that. `new_mounts` is NULL unless the row is new.
 */
int session_admit(const struct context *context, struct sandbox *sandbox,
                  const struct buf *new_mounts, struct error *err);

/* With NULL it gets a new disk, and then fails if its image's service does. */
int sandbox_boot(const struct context *context, struct sandbox *sandbox,
                 const struct locked_file *disk, struct error *err);

/* Starts the session's clock and its ports. Its machine then no longer ends with this process. */
int session_begin(const struct context *context, struct sandbox *sandbox, const char *action,
                  const char *detail, struct error *err);

/* Stores a running session's timeout and routes, under its sandbox's epoch. */
int session_save(const struct context *context, struct sandbox *sandbox, struct error *err);

/* Returns 1 if it was not running. */
int sandbox_start(const struct context *context, struct sandbox *sandbox, struct error *err);

/* ---- stopping.c. All of these need the lock. ------------------------------------------------ */

/* ERR_FILES_LOST if it has stopped, now or earlier, without writing all of its files. */
int sandbox_stop_machine(const struct context *context, const struct sandbox_row *row,
                         struct error *err);

/* The same for a disk that is to go. */
int sandbox_abandon_machine(const struct context *context, const struct sandbox_row *row,
                            struct error *err);

/*
 * Returns 1 for a stop by an upgrade or a suspension, and for a restart that failed. Its owner did
 * not ask for that, so its files stay even if it is not persistent.
 */
int sandbox_is_spared(const struct context *context, const struct sandbox_row *row,
                      struct error *err);

/* Stops it if need be, ends its session, and measures its disk or discards that. */
int sandbox_clean_up(const struct context *context, struct sandbox *sandbox, struct error *err);

int sandbox_remove(const struct context *context, const struct sandbox_row *row,
                   bool keeps_snapshots, struct error *err);

/* The same for one whose machine has gone, or is the caller. */
int sandbox_remove_stopped(const struct context *context, const struct sandbox_row *row,
                           bool keeps_snapshots, struct error *err);

/* ---- pausing.c. All but the first and the last need the lock. ------------------------------- */

/* Also if its row does not say so yet. */
bool sandbox_is_paused(const struct context *context, const struct sandbox_row *row);

/* Gives its machine. ERR_NOT_RUNNING if it is stopped. */
int sandbox_wake_if_paused(const struct context *context, struct sandbox *sandbox,
                           struct error *err);

/* For the clean-up: notes a memory image in its row, and drops one that exceeds the quota. */
int pause_settle(const struct context *context, struct sandbox_row *row, struct error *err);

/* For one that has just booted: notes in its session if that was to be from its memory. */
void pause_report_loss(const struct context *context, struct sandbox *sandbox);

/* Turns one that is paused into one that is stopped. */
int pause_give_up(const struct context *context, struct sandbox *sandbox, struct error *err);

/* As sandbox_wake_if_paused(), for a connection to one of its ports. It needs only the row. */
int sandbox_wake_for_port(const struct context *own, struct sandbox *sandbox, struct error *err);

/* ---- The rest ------------------------------------------------------------------------------- */

/* ports.c: makes its session's ports those of its row. */
int ports_publish_all(const struct context *context, struct sandbox *sandbox, struct error *err);

/* For a wake: publishes the routes that its session has carried over, or else forgets them. */
void ports_confirm(struct sandbox *sandbox);

/* Whether it runs without its ports on the loopback, because the operator's command started it. */
bool ports_are_missing(const struct context *context, const struct sandbox *sandbox);
int ports_publish_missing(const struct context *context, struct sandbox *sandbox,
                          struct error *err);

/* snapshots.c */
int snapshot_find(const struct context *context, const char *id, struct snapshot_row *out,
                  struct error *err);

/* The same, for this sandbox to start from. If its files leave their tenant, that is audited.
 * It is a spare no longer. */
int snapshot_find_origin(const struct context *context, const char *id,
                         const struct sandbox_row *row, struct snapshot_row *out,
                         struct error *err);

/* ERR_SNAPSHOT_GONE unless a sandbox that has lost its files can start from this one. */
int snapshot_check_restorable(const struct context *context, const char *id, struct error *err);

/* For a sandbox that has stopped. It becomes the row's current snapshot. */
int snapshot_take_spare(const struct context *context, struct sandbox_row *row, struct error *err);

/* spare_snapshots.c, for a tenant's that has stopped and been measured. Save the row afterwards. */
void spare_snapshots_renew(const struct context *context, struct sandbox_row *row);

/* service_snapshots.c: whether a new sandbox can begin as a copy, with its image's service ready.
 */
bool service_snapshot_find(const struct context *context, const struct sandbox_row *row,
                           char id[ID_SIZE]);

/* From a new machine that has no policy yet. A failure only leaves the next start slow. */
void service_snapshot_take(const struct context *context, const struct sandbox *sandbox);
void service_snapshot_remove(const struct context *context, const char *id);

/* temporary.c: makes this process the holder of a new sandbox. */
int temporary_hold(const struct context *context, struct sandbox_row *row, struct error *err);
bool temporary_is_abandoned(const struct context *context, const struct sandbox_row *row);
void temporary_sweep(const struct context *context);

/* fork_origin.c */
enum fork_origin {
    FORK_FROM_DISK,
    FORK_FROM_SNAPSHOT, /* The parent's current one. */
    FORK_FROM_IMAGE
};

/* Returns one of those. */
int fork_choose_origin(const struct context *context, struct sandbox *parent, struct error *err);

/* The same for a fork that is to have its memory, if there is any. */
int fork_choose_live_origin(const struct context *context, struct sandbox *parent,
                            struct error *err);

/* source.c */
struct fetch {
    struct buf arguments; /* Of the command that does it. */
    struct buf audited_url;
    struct document policy;
    bool has_credentials;
};

int fetch_prepare(const struct sandbox_source *source, struct fetch *out, struct error *err);
int fetch_run(const struct context *context, const struct sandbox *sandbox,
              const struct sandbox_source *source, const struct fetch *fetch, struct error *err);
void fetch_free(struct fetch *fetch);

/* scratch.c. The policy that narrows the caller's ceiling by nothing, or else denies all. */
int policy_mirror_ceiling(const struct context *context, struct document *out, struct error *err);
int scratch_discard(const struct context *context, const struct sandbox_row *row,
                    struct error *err);

/* For one that has stopped. Returns 1 if it is kept, and then its next use starts it again. */
int scratch_discard_unless_spared(const struct context *context, const struct sandbox_row *row,
                                  struct error *err);

/* Removes those that were kept, and have not been used since for as long as one may be idle. */
void scratch_sweep(const struct context *context);

/* machine_pool.c: a warm machine, if there is one of this kind. Either way it counts a start. */
bool machine_pool_take(struct service *service, const char *image_digest, const struct boot *boot,
                       struct machine *out);

/* disposal.c */
int sandboxes_dispose_of_stopped(const struct context *context, struct error *err);

/* monitor.c: a child that now supervises a sandbox. */
void monitor_reap_later(pid_t pid);

/* upgrade.c: adopts or stops each sandbox that 0.1.0 started. Hold no sandbox's lock. */
void upgrade_take_over(const struct context *context);

/* Nobody chose that stop, so it keeps the files of a sandbox that is not persistent. */
bool sandbox_was_stopped_by_upgrade(const struct sandbox_row *row);

/* sweep.c */
void sweep(const struct context *context);

/* orphans.c */
int orphans_find_all(const struct context *context, struct buf *out, struct error *err);

/* Finds one, and returns the lock that keeps others from adopting or removing it meanwhile. */
int orphan_lock(const struct context *context, const char *id, struct orphan *out,
                struct error *err);

/* Whether its network log is its own still, and not that of another sandbox with its name. */
bool orphan_owns_log(const struct context *context, const struct orphan *orphan);

static inline int orphan_folder_fd(const struct context *context, const struct orphan *orphan)
{
    if (orphan->kind == ORPHAN_VOLUME)
        return context->paths->volumes_fd;
    return orphan->kind == ORPHAN_SNAPSHOT ? context->paths->snapshots_fd
                                           : context->paths->disks_fd;
}

/* orphan_image.c. `chosen` is NULL, or an image's name or the start of its digest. */
int orphan_find_image(const struct context *context, const struct orphan *orphan,
                      const char *chosen, struct image *out, struct error *err);
