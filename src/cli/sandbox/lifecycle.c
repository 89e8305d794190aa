/* `cordon sandbox`, and those of its commands that create, copy or remove one. */
#include "base/locate.h"
#include "cli/sandbox/network.h"
#include "cli/sandbox/piped.h"
#include "sandbox/image_build.h"
#include "sandbox/network.h"
#include "sandbox/orphans.h"
#include "sandbox/sandbox.h"

#include <errno.h>
#include <stdio.h>

static int choose_origin(const struct places *places, const struct options *options,
                         struct sandbox_record *record, struct error *err)
{
    struct snapshot_record snapshot = { 0 };
    struct image image = { 0 };
    int rc = options->snapshot
                 ? snapshots_find(places->store, options->snapshot, &snapshot, err)
                 : image_ensure(places, options->image ?: DEFAULT_IMAGE, notify, &image, err);
    memcpy(record->origin, snapshot.id, sizeof(record->origin));
    memcpy(record->image, image.digest, sizeof(record->image));
    memcpy(record->image_name, image.name, sizeof(record->image_name));
    return rc;
}

static int create(const struct places *places, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0];
    if (options->snapshot && (options->image || options->disk_bytes))
        return fail(err, -EINVAL, "a snapshot has its own image and disk size");
    auto_document struct document policy = { 0 };
    int rc;
    if ((rc = name_check(name, err)) < 0 || (rc = options_settle_size(options, err)) < 0 ||
        (rc = options_read_policy(options, &policy, err)) < 0 || (rc = prepare_to_boot(err)) < 0)
        return rc;
    struct sandbox_record record = options_describe_sandbox(options);
    snprintf(record.name, sizeof(record.name), "%s", name);
    snprintf(record.vmm, sizeof(record.vmm), "%s", span_of(setting("CORDON_VMM")).data);
    rc = choose_origin(places, options, &record, err);
    if (rc == 0 && record.origin[0] && !options_have_policy(options))
        rc = network_load(places, record.origin, true, &policy, err);
    return rc ?: sandbox_create(places, &record, &policy, err);
}

static const struct flag create_flags[] = {
    { "--image", "NAME", "Start from this image (default " DEFAULT_IMAGE ")", OPTION(image) },
    { "--from", "SNAPSHOT", "Start from this snapshot", OPTION(snapshot) },
    { "--lifetime", "TIME", "Stop this long after each start (default 24h)", OPTION(lifetime_ms),
      .parse = parse_duration_ms },
    { "--idle-timeout", "TIME", "Stop after this long unused (default 15m)", OPTION(idle_ms),
      .parse = parse_duration_ms },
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

static int stop(const struct places *places, struct options *options, struct error *err)
{
    return sandbox_stop(places, options->operands.words[0], err);
}

static const struct action stop_action = { "stop",
                                           "End its processes, and keep its files",
                                           { "sandbox stop", "NAME", { NULL }, 1, 1 },
                                           stop };

static int snapshot(const struct places *places, struct options *options, struct error *err)
{
    struct snapshot_record record;
    int rc = sandbox_snapshot(places, options->operands.words[0], options->ttl_ms, &record, err);
    if (rc == 0)
        puts(record.id);
    return rc;
}

static const struct flag snapshot_flags[] = {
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

static int fork_sandbox(const struct places *places, struct options *options, struct error *err)
{
    return sandbox_fork(places, options->operands.words[0], options->operands.words[1], err);
}

static const struct action fork_action = { "fork",
                                           "Create another with the same files and settings",
                                           { "sandbox fork", "NAME NEW-NAME", { NULL }, 2, 2 },
                                           fork_sandbox };

static int reset(const struct places *places, struct options *options, struct error *err)
{
    struct image image;
    if (options->snapshot && options->image)
        return fail(err, -EINVAL, "a snapshot has its own image");
    int rc = options->image ? image_find(places, options->image, &image, err) : 0;
    return rc
               ?: sandbox_reset(places, options->operands.words[0], options->snapshot,
                                options->image ? &image : NULL, err);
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

static int remove_one(const struct places *places, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0];
    if ((name != NULL) + (options->snapshot != NULL) + (options->orphan != NULL) != 1)
        return fail(err, -EINVAL, "give either a sandbox's name, --snapshot or --orphan");
    if (options->orphan)
        return orphan_remove(places, options->orphan, err);
    if (options->snapshot)
        return snapshots_remove(places->store, options->snapshot, err);
    return sandbox_remove(places, name, options->keep_snapshots, err);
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
        &sandbox_kill_action,
        &sandbox_ls_action,
        &stop_action,
        &snapshot_action,
        &sandbox_snapshots_action,
        &fork_action,
        &reset_action,
        &rm_action,
        &sandbox_orphans_action,
        &sandbox_adopt_action,
        &sandbox_hold_action,
        &sandbox_call_action,
        NULL,
    };
    return actions_dispatch("sandbox", actions, words);
}
