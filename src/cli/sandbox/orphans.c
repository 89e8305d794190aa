/* `cordon sandbox orphans` and `adopt`. */
#include "service/sandboxes/orphans.h"
#include "cli/sandbox/commands.h"
#include "cli/table.h"

void notify_of_orphans(struct service *service)
{
    struct error notice;
    if (orphans_summarise(service, cli_caller(), &notice) != 0)
        notify(notice.message);
}

static void add_orphan(struct table *table, const struct orphan *orphan)
{
    static const char *const kinds[] = { "disk", "snapshot", "volume" };
    const struct label *label = &orphan->label;
    table_row(table);
    table_text(table, "ID", "id", orphan->id);
    table_text(table, "KIND", "kind", kinds[orphan->kind]);
    table_text(table, "STATE", "state", orphan->is_running ? "running" : "stopped");
    table_text(table, "SANDBOX", "sandbox", label->name[0] ? label->name : label->sandbox);
    table_text(table, "TENANT", "tenant", label->tenant);
    table_text(table, "IMAGE", "image", label->image_name);
    table_text(table, NULL, "imageDigest", label->image);
    table_size(table, "SIZE", "storedBytes", orphan->stored_bytes);
    table_time(table, "CHANGED", "changedAtMs", orphan->changed_ms);
}

static int list_orphans(struct service *service, struct options *options, struct error *err)
{
    auto_buf struct buf orphans = { 0 };
    int rc = orphans_list(service, cli_caller(), &orphans, err);
    if (rc < 0)
        return rc;

    struct table table = table_new(options->json ? "orphans" : NULL);
    buf_each(&orphans, const struct orphan, orphan)
        add_orphan(&table, orphan);
    if (orphans.len && !options->json)
        notify("keep these with cordon sandbox adopt, or remove each with cordon sandbox rm "
               "--orphan ID");
    return table_print(&table, "there are no orphans");
}

const struct action sandbox_orphans_action = {
    "orphans",
    "List the disks, snapshots and volumes that the store has no record of",
    { "sandbox orphans", "[OPTION]...", { json_flags } },
    list_orphans
};

static int adopt_one(struct service *service, const struct options *options, const char *id,
                     struct error *err)
{
    struct adoption adoption = { id, options->operands.words[1], options->image };
    int rc = orphans_adopt(service, cli_caller(), &adoption, err);
    if (rc == 0)
        notify(err->message);
    return rc;
}

/* One that cannot be adopted does not hold up the rest. */
static int adopt_all(struct service *service, const struct options *options, struct error *err)
{
    auto_buf struct buf orphans = { 0 };
    int rc = orphans_list(service, cli_caller(), &orphans, err);
    if (rc < 0)
        return rc;

    int exit_code = 0;
    buf_each(&orphans, const struct orphan, orphan)
        if (adopt_one(service, options, orphan->id, err) < 0)
            exit_code = complain(err->message, EXIT_FAILED);
    return exit_code;
}

static int adopt(struct service *service, struct options *options, struct error *err)
{
    const char *id = options->operands.words[0];
    if (!id == !options->all)
        return fail(err, ERR_INVALID, "give either an orphan's id or --all");
    if (options->all && options->image)
        return fail(err, ERR_INVALID, "--image is for one orphan at a time");
    return id ? adopt_one(service, options, id, err) : adopt_all(service, options, err);
}

static const struct flag adopt_flags[] = {
    { "--all", NULL, "Adopt every orphan", OPTION(all) },
    { "--image", "NAME", "Its image's name or digest, if that cannot be found", OPTION(image) },
    { 0 },
};

const struct action sandbox_adopt_action = {
    "adopt",
    "Make an orphan a sandbox, a snapshot or a volume again",
    { "sandbox adopt", "ID [NAME] | --all [OPTION]...", { adopt_flags }, 0, 2 },
    adopt
};
