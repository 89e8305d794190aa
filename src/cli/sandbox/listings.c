/* `cordon sandbox ls`, `snapshots` and `ps`. */
#include "cli/sandbox/options.h"
#include "cli/sandbox/table.h"
#include "sandbox/sandbox.h"
#include "sandbox/session.h"
#include "sandbox/vmm/host.h"

#include <stdio.h>

static void add_sandbox(const struct places *places, struct table *table,
                        const struct sandbox_record *record)
{
    auto_machine struct machine machine = NO_MACHINE;
    struct usage now = { 0 };
    struct error ignored;
    bool is_running = machine_find(places, record->disk, &machine, &ignored) == 0 &&
                      machine_usage(&machine, &now, &ignored) == 0;
    table_row(table);
    table_text(table, "NAME", "name", record->name);
    table_text(table, "STATE", "state", is_running ? "running" : "stopped");
    table_text(table, NULL, "accel", !is_running ? "" : machine.is_emulated ? "tcg" : "kvm");
    table_text(table, NULL, "vmm", record->vmm);
    table_text(table, "IMAGE", "image", record->image_name);
    table_text(table, NULL, "imageDigest", record->image);
    table_text(table, NULL, "origin", record->origin);
    table_count(table, "CPUS", "cpus", record->vcpus);
    table_size(table, "MEMORY", "memoryBytes", record->memory_bytes);
    table_size(table, "DISK", "diskBytes", record->disk_bytes);
    table_duration(table, "CPU TIME", "cpuMs", record->cpu_ms + now.cpu_ms);
    table_size(table, "PEAK", "peakMemoryBytes",
               MAX(record->peak_memory_bytes, now.peak_memory_bytes));
    table_duration(table, NULL, "lifetimeMs", record->lifetime_ms);
    table_duration(table, NULL, "idleTimeoutMs", record->idle_ms);
    table_duration(table, NULL, "maxAgeMs", record->max_age_ms);
    table_time(table, NULL, "createdAtMs", record->created_ms);
    table_time(table, NULL, "resetAtMs", record->reset_ms);
    table_text(table, "WHY STOPPED", "stopReason", is_running ? "" : record->stop_reason);
}

static int list_sandboxes(const struct places *places, struct options *options, struct error *err)
{
    auto_buf struct buf records = { 0 };
    int rc = sandboxes_list(places->store, &records, err);
    if (rc < 0)
        return rc;
    struct table table = table_new(options->json ? "sandboxes" : NULL);
    for (size_t i = 0; i < buf_count(&records, struct sandbox_record); i++)
        add_sandbox(places, &table, &buf_items(&records, struct sandbox_record)[i]);
    notify_of_orphans(places);
    return table_print(&table, "there are no sandboxes");
}

const struct action sandbox_ls_action = { "ls",
                                          "List the sandboxes, with what they have used",
                                          { "sandbox ls", "[OPTION]...", { json_flags } },
                                          list_sandboxes };

static int list_snapshots(const struct places *places, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0];
    auto_buf struct buf records = { 0 };
    int rc = name ? sandboxes_find(places->store, name, &(struct sandbox_record){ 0 }, err) : 0;
    if (rc < 0 || (rc = snapshots_list(places->store, name, &records, err)) < 0)
        return rc;
    struct table table = table_new(options->json ? "snapshots" : NULL);
    for (size_t i = 0; i < buf_count(&records, struct snapshot_record); i++) {
        const struct snapshot_record *record = &buf_items(&records, struct snapshot_record)[i];
        table_row(&table);
        table_text(&table, "ID", "id", record->id);
        table_text(&table, "SANDBOX", "sandbox", record->sandbox);
        table_text(&table, "IMAGE", "image", record->image_name);
        table_size(&table, "SIZE", "storedBytes", record->stored_bytes);
        table_time(&table, "CREATED", "createdAtMs", record->created_ms);
        table_time(&table, "EXPIRES", "expiresAtMs", record->expires_ms);
    }
    notify_of_orphans(places);
    return table_print(&table, "there are no snapshots");
}

const struct action sandbox_snapshots_action = {
    "snapshots",
    "List the snapshots",
    { "sandbox snapshots", "[NAME] [OPTION]...", { json_flags }, 0, 1 },
    list_snapshots
};

static void add_command(struct table *table, struct reader in)
{
    uint32_t id;
    uint8_t is_running, ending, value;
    uint64_t started_ms;
    if (!read_u32(&in, &id) || !read_u8(&in, &is_running) || !read_u8(&in, &ending) ||
        !read_u8(&in, &value) || !read_u64(&in, &started_ms))
        return;
    auto_buf struct buf line = { 0 };
    for (size_t i = 0; i < in.rest.len; i++)
        if (in.rest.data[i] || i + 1 < in.rest.len)
            buf_add_char(&line, (char)(in.rest.data[i] ?: ' '));
    table_row(table);
    table_count(table, "ID", "id", id);
    table_text(table, "STATE", "state",
               is_running                   ? "running"
               : ending == ENDING_TIMED_OUT ? "timed-out"
                                            : "exited");
    if (is_running)
        table_text(table, "EXIT", NULL, "");
    else
        table_count(table, "EXIT", "exitCode", (uint64_t)ending_exit_code(ending, value));
    table_time(table, "STARTED", "startedAtMs", started_ms);
    table_text(table, "COMMAND", "command", buf_span(&line).data);
}

static int list_commands(const struct places *places, struct options *options, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    struct table table = table_new(options->json ? "commands" : NULL);
    int rc = sandbox_find_running(places, options->operands.words[0], &machine, err)
                 ?: exchange_ask(&exchange, &machine, ASK_COMMANDS, NULL, err);
    for (; rc == 0 && exchange.answer.type == ANSWER_COMMAND;
         rc = exchange_next(&exchange, host_deadline_us(1), err))
        add_command(&table, (struct reader){ exchange.answer.body });
    if (rc < 0)
        buf_free(&table.cells);
    return rc ?: table_print(&table, "it has run no commands since it started");
}

const struct action sandbox_ps_action = {
    "ps",
    "List a sandbox's commands",
    { "sandbox ps", "NAME [OPTION]...", { json_flags }, 1, 1 },
    list_commands
};
