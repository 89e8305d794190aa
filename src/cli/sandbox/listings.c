/* `cordon sandbox ls`, `snapshots` and `ps`. */
#include "base/text.h"
#include "cli/sandbox/commands.h"
#include "cli/table.h"

enum {
    MAX_COMMAND_BYTES = 512
};

static const char *accelerator_of(const struct sandbox_usage *usage)
{
    if (!usage->is_running)
        return "";
    return usage->is_emulated ? "tcg" : "kvm";
}

static void add_sandbox(struct service *service, struct table *table, const struct sandbox_row *row)
{
    struct sandbox_usage usage = { 0 };
    struct error ignored;
    sandboxes_read_usage(service, cli_caller(), row->id, &usage, &ignored);
    const char *idle_state = row->is_paused ? "paused" : "stopped";
    table_row(table);
    table_text(table, "NAME", "name", row->id);
    table_text(table, "STATE", "state", usage.is_running ? "running" : idle_state);
    table_text(table, "TENANT", "tenant", row->tenant);
    table_text(table, "API NAME", "apiName", row->tenant[0] ? row->name : "");
    table_text(table, NULL, "accel", accelerator_of(&usage));
    table_text(table, NULL, "vmm", row->vmm);
    table_text(table, "IMAGE", "image", row->image_name);
    table_text(table, NULL, "imageDigest", row->image);
    table_text(table, NULL, "origin", row->origin);
    table_count(table, "CPUS", "cpus", row->vcpus);
    table_size(table, "MEMORY", "memoryBytes", row->memory_bytes);
    table_size(table, "DISK", "diskBytes", row->disk_bytes);
    table_duration(table, "CPU TIME", "cpuMs", row->cpu_ms + usage.now.cpu_ms);
    table_size(table, "PEAK", "peakMemoryBytes",
               MAX(row->peak_memory_bytes, usage.now.peak_memory_bytes));
    table_duration(table, NULL, "lifetimeMs", row->lifetime_ms);
    table_duration(table, NULL, "idleTimeoutMs", row->idle_ms);
    table_flag(table, "autoPause", row->pauses);
    table_duration(table, NULL, "maxAgeMs", row->max_age_ms);
    table_time(table, NULL, "createdAtMs", row->created_ms);
    table_time(table, NULL, "resetAtMs", row->reset_ms);
    bool has_ended = !usage.is_running && !usage.is_stopping;
    table_text(table, "WHY STOPPED", "stopReason", has_ended ? row->stop_reason : "");
}

static int list_sandboxes(struct service *service, struct options *options, struct error *err)
{
    auto_buf struct buf sandboxes = { 0 };
    int rc = sandboxes_list(service, cli_caller(), NULL, &sandboxes, err);
    if (rc < 0)
        return rc;

    struct table table = table_new(options->json ? "sandboxes" : NULL);
    buf_each(&sandboxes, const struct sandbox, sandbox)
        add_sandbox(service, &table, &sandbox->row);
    notify_of_orphans(service);
    return table_print(&table, "there are no sandboxes");
}

const struct action sandbox_ls_action = { "ls",
                                          "List the sandboxes, with what they have used",
                                          { "sandbox ls", "[OPTION]...", { json_flags } },
                                          list_sandboxes };

static int list_snapshots(struct service *service, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0];
    auto_buf struct buf rows = { 0 };
    int rc = snapshots_list(service, cli_caller(), name, (struct page){ 0 }, &rows, err);
    if (rc < 0)
        return rc;

    struct table table = table_new(options->json ? "snapshots" : NULL);
    buf_each(&rows, const struct snapshot_row, row) {
        table_row(&table);
        table_text(&table, "ID", "id", row->id);
        table_text(&table, "SANDBOX", "sandbox", row->sandbox);
        table_text(&table, "TENANT", "tenant", row->tenant);
        table_text(&table, "IMAGE", "image", row->image_name);
        table_text(&table, "HOLDS", NULL, row->memory_bytes ? "memory" : "files");
        table_flag(&table, "live", row->memory_bytes);
        table_size(&table, "SIZE", "storedBytes", row->stored_bytes);
        table_time(&table, "CREATED", "createdAtMs", row->created_ms);
        table_time(&table, "EXPIRES", "expiresAtMs", row->expires_ms);
    }
    notify_of_orphans(service);
    return table_print(&table, "there are no snapshots");
}

const struct action sandbox_snapshots_action = {
    "snapshots",
    "List the snapshots",
    { "sandbox snapshots", "[NAME] [OPTION]...", { json_flags }, 0, 1 },
    list_snapshots
};

static const char *state_of(const struct details *command)
{
    if (!command->ended_ms)
        return "running";
    return command->ending == ENDING_TIMED_OUT ? "timed-out" : "exited";
}

static void add_command(void *table, const struct details *command)
{
    auto_buf struct buf line = { 0 };
    struct span rest = utf8_cut(command->arguments, MAX_COMMAND_BYTES), word;
    while (rest.len) {
        span_cut(&rest, '\0', &word);
        buf_printf(&line, "%.*s%s", SPAN_ARGS(word), rest.len ? " " : "");
    }

    table_row(table);
    table_count(table, "ID", "id", command->id);
    /* A program that reads the JSON knows only the three states. */
    bool is_out_of_memory = command->ending == ENDING_OUT_OF_MEMORY;
    table_text(table, "STATE", NULL, is_out_of_memory ? "out-of-memory" : state_of(command));
    table_text(table, NULL, "state", state_of(command));
    table_flag(table, "outOfMemory", is_out_of_memory);
    if (command->ended_ms)
        table_count(table, "EXIT", "exitCode",
                    (uint64_t)ending_exit_code(command->ending, command->value));
    else
        table_text(table, "EXIT", NULL, "");
    table_time(table, "STARTED", "startedAtMs", command->started_ms);
    table_text(table, "COMMAND", "command", buf_span(&line).data);
}

static int list_commands(struct service *service, struct options *options, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = sandboxes_connect(service, cli_caller(), BY_NAME(options->operands.words[0]), &sandbox,
                               err);
    if (rc < 0)
        return rc;

    struct table table = table_new(options->json ? "commands" : NULL);
    struct exec_query query = { .visit = add_command, .data = &table };
    rc = commands_describe(cli_caller(), &sandbox.machine, &query, err);
    if (rc < 0) {
        buf_free(&table.cells);
        return rc;
    }
    return table_print(&table, "it has run no commands since it started");
}

const struct action sandbox_ps_action = {
    "ps",
    "List a sandbox's commands",
    { "sandbox ps", "NAME [OPTION]...", { json_flags }, 1, 1 },
    list_commands
};
