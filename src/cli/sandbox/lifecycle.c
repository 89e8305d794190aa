/* `cordon sandbox`, and those of its commands that create, copy or remove one. */
#include "base/json.h"
#include "base/locate.h"
#include "cli/sandbox/commands.h"
#include "service/sandboxes/orphans.h"

enum {
    DEFAULT_KEEP_COUNT = 10
};

static int create(struct service *service, struct options *options, struct error *err)
{
    auto_document struct document policy = { 0 };
    int rc = options_read_policy(options, &policy, err);
    if (rc < 0)
        return rc;

    struct snapshot_retention retention = { options->keep_count ?: DEFAULT_KEEP_COUNT,
                                            .evicts = true };
    struct sandbox_spec spec = {
        .name = options->operands.words[0],
        .image = options->image,
        .snapshot = options->snapshot,
        .vmm = setting("CORDON_VMM"),
        .vcpus = options->vcpus,
        .memory_bytes = options->memory_bytes,
        .disk_bytes = options->disk_bytes,
        .lifetime_ms = options->lifetime_ms,
        .idle_ms = options->idle_ms,
        .max_age_ms = options->max_age_ms,
        .snapshot_expiry_ms = options->ttl_ms ? &options->ttl_ms : NULL,
        .retention = &retention,
        .pauses = options->auto_pause ? &(bool){ true } : NULL,
        .mounts = &options->mounts,
        .policy = options_have_policy(options) ? &policy : NULL,
    };
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    return sandboxes_create(service, cli_caller(), &spec, &sandbox, err);
}

static const struct flag create_flags[] = {
    { "--image", "NAME", "Start from this image (default " DEFAULT_IMAGE ")", OPTION(image) },
    { "--from", "SNAPSHOT", "Start from this snapshot", OPTION(snapshot) },
    { "--lifetime", "TIME", "Stop this long after each start (default 24h)", OPTION(lifetime_ms),
      .parse = parse_duration_ms },
    { "--idle-timeout", "TIME", "Stop after this long unused (default 15m)", OPTION(idle_ms),
      .parse = parse_duration_ms },
    { "--auto-pause", NULL, "At either of those times, pause it and do not stop it",
      OPTION(auto_pause) },
    { "--volume", "NAME:PATH[:ro]", "Mount this volume there", .apply = options_add_mount },
    { "--max-age", "TIME", "Reset its files when they are this old", OPTION(max_age_ms),
      .parse = parse_duration_ms },
    { "--keep-last", "N", "Keep this many of its snapshots (default 10)", OPTION(keep_count),
      .parse = parse_positive },
    { "--snapshot-expiry", "TIME", "Keep each for this long (default 30d)", OPTION(ttl_ms),
      .parse = parse_duration_ms },
    { "--disk", "SIZE", "Room for its files (default 8G)", OPTION(disk_bytes),
      .parse = parse_size_bytes },
    { 0 },
};

static const struct action create_action = {
    "create",
    "Create and start a sandbox",
    { "sandbox create", "NAME [OPTION]...", { create_flags, policy_flags, size_flags }, 1, 1 },
    create
};

static int stop(struct service *service, struct options *options, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    return sandboxes_stop(service, cli_caller(), BY_NAME(options->operands.words[0]), &sandbox,
                          err);
}

static const struct action stop_action = { "stop",
                                           "End its processes, and keep its files",
                                           { "sandbox stop", "NAME", { NULL }, 1, 1 },
                                           stop };

static int pause_sandbox(struct service *service, struct options *options, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    return sandboxes_pause(service, cli_caller(), BY_NAME(options->operands.words[0]), &sandbox,
                           err);
}

static const struct action pause_action = { "pause",
                                            "Save its processes and memory, until its next use",
                                            { "sandbox pause", "NAME", { NULL }, 1, 1 },
                                            pause_sandbox };

static int resume(struct service *service, struct options *options, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int has_started =
        sandboxes_start(service, cli_caller(), options->operands.words[0], &sandbox, err);
    if (has_started < 0 || !options->json)
        return MIN(has_started, 0);

    auto_buf struct buf json = { 0 };
    const char *loss = has_started ? sandbox.session.memory_loss : "";
    bool has_memory = !has_started || sandbox.machine.boot_kind == BOOTED_FROM_MEMORY;
    buf_printf(&json, "{\"hasMemory\":%s,\"memoryLoss\":", has_memory ? "true" : "false");
    if (loss[0])
        json_add_string(&json, span_of(loss));
    else
        buf_add_str(&json, "null");
    buf_add_str(&json, "}");
    if (json.failed)
        return fail_memory(err);

    puts(json.data);
    return 0;
}

static const struct action resume_action = {
    "resume",
    "Wake it if it is paused, or start it if it is stopped",
    { "sandbox resume", "NAME [OPTION]...", { json_flags }, 1, 1 },
    resume
};

static int snapshot(struct service *service, struct options *options, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct snapshot_spec spec = { options->ttl_ms, .is_live = options->live };
    struct snapshot_row row;
    int rc = snapshots_create(service, cli_caller(), BY_NAME(options->operands.words[0]), spec,
                              &row, &sandbox, err);
    if (rc == 0)
        puts(row.id);
    return rc;
}

static const struct flag snapshot_flags[] = {
    { "--live", NULL, "Save its processes and memory too", OPTION(live) },
    { "--expiry", "TIME", "Keep this one for this long", OPTION(ttl_ms),
      .parse = parse_duration_ms },
    { 0 },
};

static const struct action snapshot_action = {
    "snapshot",
    "Save its files, and print the snapshot's id",
    { "sandbox snapshot", "NAME [OPTION]...", { snapshot_flags }, 1, 1 },
    snapshot
};

static int fork_sandbox(struct service *service, struct options *options, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct sandbox_spec spec = { options->operands.words[1], .is_live = options->live,
                                 .stays_stopped = !options->live };
    return sandboxes_fork(service, cli_caller(), options->operands.words[0], &spec, &sandbox, err);
}

static const struct flag fork_flags[] = {
    { "--live", NULL, "Copy its processes and memory too, and run the copy", OPTION(live) },
    { 0 },
};

static const struct action fork_action = {
    "fork",
    "Create another with the same files and settings, or also the same processes",
    { "sandbox fork", "NAME NEW-NAME [OPTION]...", { fork_flags }, 2, 2 },
    fork_sandbox
};

static int reset(struct service *service, struct options *options, struct error *err)
{
    return sandboxes_reset(service, cli_caller(), options->operands.words[0], options->snapshot,
                           options->image, err);
}

static const struct flag reset_flags[] = {
    { "--to", "SNAPSHOT", "Go back to this snapshot", OPTION(snapshot) },
    { "--image", "NAME", "Move to this image, as it is now", OPTION(image) },
    { 0 },
};

static const struct action reset_action = {
    "reset",
    "Replace its files by its image's or a snapshot's",
    { "sandbox reset", "NAME [OPTION]...", { reset_flags }, 1, 1 },
    reset
};

static int remove_one(struct service *service, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0];
    if ((name != NULL) + (options->snapshot != NULL) + (options->orphan != NULL) != 1)
        return fail(err, ERR_INVALID, "give either a sandbox's name, --snapshot or --orphan");
    if (options->orphan)
        return orphans_remove(service, cli_caller(), options->orphan, err);

    struct snapshot_row row;
    if (options->snapshot)
        return snapshots_remove(service, cli_caller(), options->snapshot, &row, err);

    struct removal_spec spec = { .keeps_snapshots = options->keep_snapshots };
    return sandboxes_remove(service, cli_caller(), name, spec, err);
}

static const struct flag rm_flags[] = {
    { "--keep-snapshots", NULL, "Leave its snapshots until they expire", OPTION(keep_snapshots) },
    { "--snapshot", "ID", "Remove this snapshot instead", OPTION(snapshot) },
    { "--orphan", "ID", "Remove this orphan instead", OPTION(orphan) },
    { 0 },
};

static const struct action rm_action = {
    "rm",
    "Remove a sandbox with its snapshots, one snapshot, or an orphan",
    { "sandbox rm", "NAME | --snapshot ID | --orphan ID [OPTION]...", { rm_flags }, 0, 1 },
    remove_one
};

int command_sandbox(char **words)
{
    static const struct action *const actions[] = {
        &create_action,
        &sandbox_exec_action,
        &sandbox_shell_action,
        &sandbox_cp_action,
        &sandbox_publish_action,
        &sandbox_policy_action,
        &sandbox_network_action,
        &sandbox_ps_action,
        &sandbox_logs_action,
        &sandbox_attach_action,
        &sandbox_kill_action,
        &sandbox_ls_action,
        &pause_action,
        &resume_action,
        &stop_action,
        &snapshot_action,
        &sandbox_snapshots_action,
        &fork_action,
        &reset_action,
        &rm_action,
        &sandbox_orphans_action,
        &sandbox_adopt_action,
        NULL,
    };
    return actions_dispatch("sandbox", actions, words);
}
