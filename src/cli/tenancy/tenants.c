/* `cordon tenant`. */
#include "service/tenants/tenants.h"

#include "cli/sandbox/commands.h"
#include "cli/table.h"
#include "service/operator/offboarding.h"
#include "service/operator/tenants.h"

static const struct flag quota_flags[] = {
    { "--runs", "N", "Runs under way at once (default 16)", OPTION(quotas.max_runs),
      .parse = parse_positive },
    { "--sandboxes", "N", "Running sandboxes (default 8)", OPTION(quotas.max_sandboxes),
      .parse = parse_positive },
    { "--memory", "SIZE", "Memory of all those (default 8G)", OPTION(quotas.max_memory_bytes),
      .parse = parse_size_bytes },
    { "--snapshot-bytes", "SIZE", "All that it stores while nothing runs (default 50G)",
      OPTION(quotas.max_snapshot_bytes), .parse = parse_size_bytes },
    { "--audit-bytes", "SIZE", "Its audit log (default 10G)", OPTION(quotas.max_audit_bytes),
      .parse = parse_size_bytes },
    { "--rate", "N", "Requests a second (default 500)", OPTION(quotas.max_rate),
      .parse = parse_positive },
    { "--run-time", "TIME", "The longest timeout of a run (default 5m)", OPTION(quotas.max_run_ms),
      .parse = parse_duration_ms },
    { "--session-time", "TIME", "The longest timeout of a sandbox (default 24h)",
      OPTION(quotas.max_lifetime_ms), .parse = parse_duration_ms },
    { "--approval-time", "TIME", "How long a paused call waits (default 24h)",
      OPTION(quotas.approval_ms), .parse = parse_duration_ms },
    { "--keep-runs", "TIME", "How long runs are kept after their end (default 30d)",
      OPTION(quotas.keep_runs_ms), .parse = parse_long_duration_ms },
    { "--keep-logs", "TIME", "How long network logs are kept (default as their sandbox)",
      OPTION(quotas.keep_logs_ms), .parse = parse_long_duration_ms },
    { "--keep-audit", "TIME", "How long audit entries are kept (default for ever)",
      OPTION(quotas.keep_audit_ms), .parse = parse_long_duration_ms },
    { 0 },
};

static const struct flag other_flags[] = {
    { "--no-sandboxes", NULL, "Allow it only runs, until --sandboxes", OPTION(no_sandboxes) },
    { "--policy", "FILE", "The network policy that its own can only narrow", OPTION(policy) },
    { "--no-policy", NULL, "Go back to public addresses only", OPTION(no_policy) },
    { "--default-policy", "FILE", "The policy of a sandbox that is given none",
      OPTION(default_policy) },
    { "--no-default-policy", NULL, "Go back to deny-all for those", OPTION(no_default_policy) },
    { "--webhook", "URL", "Announce new approvals here, and print a new secret", OPTION(webhook) },
    { "--no-webhook", NULL, "Announce them no more", OPTION(no_webhook) },
    { 0 },
};

/* For the audit log: the flags that were given, with a space before each. */
static void describe_change(const struct options *options, struct buf *out)
{
    for (const struct flag *flag = quota_flags; flag->name; flag++) {
        const uint64_t *given = (const void *)((const char *)options + flag->offset);
        bool is_time = flag->parse == parse_duration_ms || flag->parse == parse_long_duration_ms;
        if (*given)
            buf_printf(out, " %s %llu%s", flag->name, (unsigned long long)*given,
                       is_time ? "ms" : "");
    }
    for (const struct flag *flag = other_flags; flag->name; flag++) {
        const char *const *given = (const void *)((const char *)options + flag->offset);
        if (*given)
            buf_printf(out, " %s", flag->name);
    }
}

static int check_options(const struct options *options, struct error *err)
{
    if ((options->policy && options->no_policy) ||
        (options->default_policy && options->no_default_policy) ||
        (options->quotas.max_sandboxes && options->no_sandboxes) ||
        (options->webhook && options->no_webhook))
        return fail(err, ERR_INVALID, "a flag and its --no- form do not go together");
    if (options->webhook && !options->webhook[0])
        return fail(err, ERR_INVALID, "--webhook needs a URL");
    return name_check(options->operands.words[0], err);
}

static int set(struct service *service, struct options *options, struct error *err)
{
    int rc = check_options(options, err);
    if (rc < 0)
        return rc;

    auto_document struct document ceiling = { 0 };
    rc = options_read_policy(options, &ceiling, err);
    if (rc < 0)
        return rc;

    auto_document struct document default_policy = { 0 };
    rc = options->default_policy ? document_read(options->default_policy, &default_policy, err) : 0;
    if (rc < 0)
        return rc;

    auto_buf struct buf detail = { 0 };
    describe_change(options, &detail);
    struct tenant_change change = {
        .quotas = options->quotas,
        .allows_no_sandboxes = options->no_sandboxes,
        .ceiling = options->policy || options->no_policy ? &ceiling : NULL,
        .default_policy =
            options->default_policy || options->no_default_policy ? &default_policy : NULL,
        .webhook_url = options->no_webhook ? "" : options->webhook,
        .detail = detail.len ? detail.data + 1 : NULL,
    };
    COPY_TEXT(change.quotas.name, options->operands.words[0]);

    auto_buf struct buf secret = { 0 };
    int failed_count = tenants_change(service, cli_caller(), &change, &secret, err);
    if (failed_count < 0)
        return failed_count;
    if (secret.len)
        puts(secret.data);
    return failed_count ? EXIT_FAILED : 0;
}

static const char *state_of(const struct tenant *tenant)
{
    if (tenant->removed_ms)
        return "removed";
    return tenant->suspended_ms ? "suspended" : "active";
}

static int list(struct service *service, struct options *options, struct error *err)
{
    auto_buf struct buf tenants = { 0 };
    int rc = tenants_list(service, cli_caller(), &tenants, err);
    if (rc < 0)
        return rc;
    struct table table = table_new(options->json ? "tenants" : NULL);
    buf_each(&tenants, const struct tenant, tenant) {
        if (tenant->removed_ms && !options->all)
            continue;
        table_row(&table);
        table_text(&table, "NAME", "name", tenant->name);
        table_text(&table, "STATE", "state", state_of(tenant));
        table_count(&table, "RUNS", "runs", tenant->max_runs);
        table_count(&table, "SANDBOXES", "sandboxes", tenant->max_sandboxes);
        table_size(&table, "MEMORY", "memoryBytes", tenant->max_memory_bytes);
        table_size(&table, "SNAPSHOTS", "snapshotBytes", tenant->max_snapshot_bytes);
        table_count(&table, "RATE", "requestsPerSecond", tenant->max_rate);
        table_duration(&table, "RUN", "runMs", tenant->max_run_ms);
        table_duration(&table, "SESSION", "sessionMs", tenant->max_lifetime_ms);
        table_duration(&table, "APPROVAL", "approvalMs", tenant->approval_ms);
        table_duration(&table, NULL, "keepRunsMs", tenant->keep_runs_ms);
        table_duration(&table, NULL, tenant->keep_logs_ms ? "keepLogsMs" : NULL,
                       tenant->keep_logs_ms);
        table_duration(&table, NULL, tenant->keep_audit_ms ? "keepAuditMs" : NULL,
                       tenant->keep_audit_ms);
        table_size(&table, NULL, "auditBytes", tenant->max_audit_bytes);
        table_text(&table, "WEBHOOK", "webhook", tenant->webhook_url);
    }
    return table_print(&table, "there are no tenants");
}

static int show_policy(struct service *service, struct options *options, struct error *err)
{
    auto_document struct document policy = { 0 };
    int rc = tenants_read_ceiling(service, cli_caller(), options->operands.words[0], &policy, err);
    if (rc < 0)
        return rc;
    return policy_print(&policy, err);
}

static int suspend(struct service *service, struct options *options, struct error *err)
{
    int failed_count = tenants_suspend(service, cli_caller(), options->operands.words[0], err);
    return failed_count > 0 ? EXIT_FAILED : failed_count;
}

static int resume(struct service *service, struct options *options, struct error *err)
{
    return tenants_resume(service, cli_caller(), options->operands.words[0], err);
}

static int remove_one(struct service *service, struct options *options, struct error *err)
{
    return tenants_remove(service, cli_caller(), options->operands.words[0], err);
}

static void add_entry(const struct audit_entry *entry, void *table)
{
    table_row(table);
    table_count(table, "NUMBER", "number", entry->number);
    table_time(table, "TIME", "timeMs", entry->time_ms);
    table_text(table, "ACTOR", "actor", entry->actor ?: "");
    table_text(table, "ACTION", "action", entry->action ?: "");
    table_text(table, "SUBJECT", "subject", entry->subject ?: "");
    table_text(table, "DETAIL", "detail", entry->detail ?: "");
}

static int show_audit(struct service *service, struct options *options, struct error *err)
{
    struct caller caller = *cli_caller();
    int rc = tenants_act_for(service, &caller, options->operands.words[0], err);
    if (rc < 0)
        return rc;

    struct table table = table_new(options->json ? "entries" : NULL);
    uint64_t limit = options->limit ?: INT64_MAX;
    rc = tenants_list_audit(service, &caller, options->after, limit, add_entry, &table, err);
    if (rc < 0) {
        buf_free(&table.cells);
        return rc;
    }
    return table_print(&table, "there are no entries");
}

static const struct flag list_flags[] = {
    { "--all", NULL, "Also those that have been removed", OPTION(all) },
    { 0 },
};

static const struct flag audit_flags[] = {
    { "--after", "NUMBER", "Start after this entry", OPTION(after), .parse = parse_positive },
    { "--limit", "N", "Print at most this many", OPTION(limit), .parse = parse_positive },
    { 0 },
};

int command_tenant(char **words)
{
    static const struct action all[] = {
        { "set",
          "Change what is given, and create the tenant if it is new",
          { "tenant set", "NAME [OPTION]...", { quota_flags, other_flags }, 1, 1 },
          set },
        { "ls",
          "List the tenants, with their quotas",
          { "tenant ls", "[OPTION]...", { list_flags, json_flags } },
          list },
        { "policy",
          "Print the policy that a tenant's own can only narrow",
          { "tenant policy", "NAME", { NULL }, 1, 1 },
          show_policy },
        { "audit",
          "Print a tenant's audit log, even after its removal",
          { "tenant audit", "NAME [OPTION]...", { audit_flags, json_flags }, 1, 1 },
          show_audit },
        { "suspend",
          "Refuse its keys, stop its sandboxes and hold its runs",
          { "tenant suspend", "NAME", { NULL }, 1, 1 },
          suspend },
        { "resume", "Undo a suspension", { "tenant resume", "NAME", { NULL }, 1, 1 }, resume },
        { "rm",
          "Delete all of a suspended tenant's data, but its audit log and usage",
          { "tenant rm", "NAME", { NULL }, 1, 1 },
          remove_one },
    };
    const struct action *actions[ARRAY_LEN(all) + 1] = { NULL };
    for (size_t i = 0; i < ARRAY_LEN(all); i++)
        actions[i] = &all[i];
    return actions_dispatch("tenant", actions, words);
}
