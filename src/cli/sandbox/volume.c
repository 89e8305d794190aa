/* `cordon volume`. */
#include "cli/sandbox/commands.h"
#include "cli/table.h"
#include "service/volumes/volumes.h"

#include <stdio.h>

int options_add_mount(void *data, const char *value, struct error *err)
{
    struct options *options = data;
    struct span rest = span_of(value), name, path;
    span_cut(&rest, ':', &name);
    bool has_mode = span_cut(&rest, ':', &path);
    struct volume_mount mount = { .is_read_only = span_is(rest, "ro") };
    if (!name.len || !path.len || (has_mode && !mount.is_read_only && !span_is(rest, "rw")))
        return fail(err, ERR_INVALID, "\"%.100s\" is not NAME:PATH or NAME:PATH:ro", value);
    if (name.len >= sizeof(mount.volume) || path.len >= sizeof(mount.path))
        return fail(err, ERR_INVALID, "a volume's name has up to %zu bytes, and its path %zu",
                    sizeof(mount.volume) - 1, sizeof(mount.path) - 1);

    COPY_SPAN(mount.volume, name);
    COPY_SPAN(mount.path, path);
    buf_add(&options->mounts, &mount, sizeof(mount));
    return options->mounts.failed ? fail_memory(err) : 0;
}

static int create(struct service *service, struct options *options, struct error *err)
{
    struct volume_row row;
    return volumes_create(service, cli_caller(), options->operands.words[0], options->disk_bytes,
                          &row, err);
}

static const struct flag create_flags[] = {
    { "--size", "SIZE", "Room for its files (default 8G)", OPTION(disk_bytes),
      .parse = parse_size_bytes },
    { 0 },
};

static const struct action create_action = {
    "create",
    "Create an empty volume",
    { "volume create", "NAME [OPTION]...", { create_flags }, 1, 1 },
    create
};

static void add_volume(struct service *service, struct table *table, struct volume_row row)
{
    auto_buf struct buf users = { 0 };
    auto_buf struct buf readers = { 0 };
    struct error ignored;
    const char *writer = "";
    volumes_get(service, cli_caller(), row.tenant[0] ? row.id : row.name, &(struct volume_row){ 0 },
                &users, &ignored);
    buf_each(&users, const struct volume_user, user) {
        if (user->is_read_only)
            strings_add(&readers, user->sandbox);
        else
            writer = user->sandbox;
    }
    table_row(table);
    table_text(table, "NAME", "name", row.name);
    table_text(table, "ID", "id", row.id);
    table_text(table, "TENANT", "tenant", row.tenant);
    table_size(table, "SIZE", "sizeBytes", row.size_bytes);
    table_size(table, "USED", "storedBytes", row.stored_bytes);
    table_time(table, "CREATED", "createdAtMs", row.created_ms);
    table_text(table, "WRITER", "writer", writer);
    table_list(table, "READERS", "readers", buf_span(&readers));
}

static int list(struct service *service, struct options *options, struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc = volumes_list(service, cli_caller(), span_of(""), (struct page){ 0 }, &rows, err);
    if (rc < 0)
        return rc;

    struct table table = table_new(options->json ? "volumes" : NULL);
    buf_each(&rows, const struct volume_row, row)
        add_volume(service, &table, *row);
    notify_of_orphans(service);
    return table_print(&table, "there are no volumes");
}

static const struct action ls_action = { "ls",
                                         "List the volumes, and the sandboxes that are using them",
                                         { "volume ls", "[OPTION]...", { json_flags } },
                                         list };

static int remove_one(struct service *service, struct options *options, struct error *err)
{
    struct volume_row row;
    return volumes_remove(service, cli_caller(), options->operands.words[0], &row, err);
}

static const struct action rm_action = {
    "rm", "Remove a volume with its files", { "volume rm", "NAME", { NULL }, 1, 1 }, remove_one
};

int command_volume(char **words)
{
    static const struct action *const actions[] = { &create_action, &ls_action, &rm_action, NULL };
    return actions_dispatch("volume", actions, words);
}
