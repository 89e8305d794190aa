/* `cordon sandbox orphans` and `adopt`. */
#include "cli/sandbox/options.h"
#include "cli/sandbox/table.h"
#include "sandbox/adoption.h"

#include <errno.h>
#include <stdio.h>

void notify_of_orphans(const struct places *places)
{
    struct error notice;
    if (orphans_summarise(places, &notice) != 0)
        notify(notice.message);
}

static void add_orphan(const struct places *places, struct table *table,
                       const struct orphan *orphan)
{
    const struct label *label = &orphan->label;
    table_row(table);
    table_text(table, "ID", "id", orphan->id);
    table_text(table, "KIND", "kind", orphan->is_snapshot ? "snapshot" : "disk");
    table_text(table, "STATE", "state",
               machine_is_alive(places, orphan->id) ? "running" : "stopped");
    table_text(table, "SANDBOX", "sandbox", label->box_name[0] ? label->box_name : label->sandbox);
    table_text(table, "TENANT", "tenant", label->tenant);
    table_text(table, "IMAGE", "image", label->image_name);
    table_text(table, NULL, "imageDigest", label->image);
    table_size(table, "SIZE", "storedBytes", orphan->stored_bytes);
    table_time(table, "CHANGED", "changedAtMs", orphan->changed_ms);
}

static int list_orphans(const struct places *places, struct options *options, struct error *err)
{
    auto_buf struct buf orphans = { 0 };
    int rc = orphans_list(places, &orphans, err);
    if (rc < 0)
        return rc;

    struct table table = table_new(options->json ? "orphans" : NULL);
    buf_each(&orphans, const struct orphan, orphan)
        add_orphan(places, &table, orphan);
    if (orphans.len && !options->json)
        notify("keep these with cordon sandbox adopt, or remove each with cordon sandbox rm "
               "--orphan ID");
    return table_print(&table, "there are no orphans");
}

const struct action sandbox_orphans_action = {
    "orphans",
    "List the disks and snapshots that the store has no record of",
    { "sandbox orphans", "[OPTION]...", { json_flags } },
    list_orphans
};

static int adopt_one(const struct places *places, const struct options *options, const char *id,
                     struct error *err)
{
    struct adoption adoption = { .id = id,
                                 .name = options->operands.words[1],
                                 .image = options->image,
                                 .defaults = options_describe_sandbox(options) };
    int rc = orphan_adopt(places, &adoption, err);
    if (rc == 0)
        notify(err->message);
    return rc;
}

/* One that cannot be adopted does not hold up the rest. */
static int adopt_all(const struct places *places, const struct options *options, struct error *err)
{
    auto_buf struct buf orphans = { 0 };
    int rc = orphans_list(places, &orphans, err);
    if (rc < 0)
        return rc;

    int exit_code = 0;
    buf_each(&orphans, const struct orphan, orphan)
        if (adopt_one(places, options, orphan->id, err) < 0)
            exit_code = complain(err->message, EXIT_FAILED);
    return exit_code;
}

static int adopt(const struct places *places, struct options *options, struct error *err)
{
    const char *id = options->operands.words[0];
    if (!id == !options->all)
        return fail(err, -EINVAL, "give either an orphan's id or --all");
    if (options->all && options->image)
        return fail(err, -EINVAL, "--image is for one orphan at a time");
    return id ? adopt_one(places, options, id, err) : adopt_all(places, options, err);
}

static const struct flag adopt_flags[] = {
    { "--all", NULL, "Adopt every orphan", OPTION(all) },
    { "--image", "NAME", "Its image's name or digest, if that cannot be found", OPTION(image) },
    { 0 },
};

const struct action sandbox_adopt_action = {
    "adopt",
    "Make an orphan a sandbox or a snapshot again",
    { "sandbox adopt", "ID [NAME] | --all [OPTION]...", { adopt_flags }, 0, 2 },
    adopt
};
