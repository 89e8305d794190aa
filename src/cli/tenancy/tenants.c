/* `cordon tenant`. A server reads all this from the store at each request, so needs no restart. */
#include "cli/sandbox/options.h"
#include "cli/sandbox/table.h"
#include "sandbox/network.h"
#include "sandbox/sandbox.h"
#include "sandbox/sealed.h"
#include "store/boxes.h"
#include "tenancy/keys.h"
#include "tools/endpoint.h"

#include <errno.h>
#include <stdio.h>

#define MAX_TIME_MS (UINT64_C(365) * 86400 * 1000)

static const struct flag quota_flags[] = {
    { "--runs", "N", "Runs under way at once (default 16)", OPTION(quotas.max_runs),
      .parse = parse_positive },
    { "--sandboxes", "N", "Running sandboxes (default 8)", OPTION(quotas.max_sandboxes),
      .parse = parse_positive },
    { "--memory", "SIZE", "Memory of all those (default 8G)", OPTION(quotas.max_memory_bytes),
      .parse = parse_size_bytes },
    { "--snapshot-bytes", "SIZE", "Snapshots, stopped sandboxes and runs (default 50G)",
      OPTION(quotas.max_snapshot_bytes), .parse = parse_size_bytes },
    { "--rate", "N", "Requests a second (default 500)", OPTION(quotas.max_rate),
      .parse = parse_positive },
    { "--run-time", "TIME", "The longest timeout of a run (default 5m)", OPTION(quotas.max_run_ms),
      .parse = parse_duration_ms },
    { "--session-time", "TIME", "The longest timeout of a sandbox (default 24h)",
      OPTION(quotas.max_lifetime_ms), .parse = parse_duration_ms },
    { "--approval-time", "TIME", "How long a paused call waits (default 24h)",
      OPTION(quotas.approval_ms), .parse = parse_duration_ms },
    { 0 },
};

static const struct flag other_flags[] = {
    { "--no-sandboxes", NULL, "Allow it only runs, until --sandboxes", OPTION(no_sandboxes) },
    { "--policy", "FILE", "The network policy that its own can only narrow", OPTION(policy) },
    { "--no-policy", NULL, "Go back to public addresses only", OPTION(no_policy) },
    { "--webhook", "URL", "Announce new approvals here, and print a new secret", OPTION(webhook) },
    { "--no-webhook", NULL, "Announce them no more", OPTION(no_webhook) },
    { 0 },
};

struct change {
    const struct options *options;
    struct span sealed_policy;
    struct buf *secret;
};

static int store_change(struct cordon_store *store, void *data, struct error *err)
{
    const struct change *change = data;
    const struct options *options = change->options;
    auto_buf struct buf detail = { 0 };
    struct tenant tenant = tenant_new(options->operands.words[0]);
    int rc = tenants_find(store, tenant.name, &tenant, err);
    if (rc < 0 && rc != -ENOENT)
        return rc;
    if (rc == -ENOENT)
        fprintf(stderr, "cordon: %s is a new tenant\n", tenant.name);
    if (options->no_sandboxes)
        tenant.max_sandboxes = 0;
    for (const struct flag *flag = quota_flags; flag->name; flag++) {
        const uint64_t *given = (const void *)((const char *)options + flag->offset);
        if (!*given)
            continue;
        memcpy((char *)&tenant + flag->offset - OPTION(quotas), given, sizeof(*given));
        buf_printf(&detail, " %s %llu", flag->name, (unsigned long long)*given);
    }
    for (const struct flag *flag = other_flags; flag->name; flag++)
        if (*(const char *const *)(const void *)((const char *)options + flag->offset))
            buf_printf(&detail, " %s", flag->name);
    if (options->webhook || options->no_webhook)
        snprintf(tenant.webhook_url, sizeof(tenant.webhook_url), "%s", options->webhook ?: "");
    rc = options->webhook ? object_id_new("whk", tenant.webhook_salt, err)
                                ?: webhook_secret(&tenant, change->secret, err)
                          : 0;
    if (rc == 0 && (rc = tenants_put(store, &tenant, err)) == 0 &&
        (options->policy || options->no_policy))
        rc = tenants_set_policy(store, tenant.name, change->sealed_policy, err);
    return rc
               ?: audit_add(store,
                            &(struct audit_entry){ tenant.name, user_name(), "tenant.set",
                                                   tenant.name,
                                                   detail.len ? detail.data + 1 : NULL },
                            err);
}

/* They get it from this process, so its values must resolve here. */
static int check_for_running(const struct places *places, const char *name,
                             const struct document *policy, struct error *err)
{
    auto_buf struct buf request = { 0 };
    struct holdings held;
    int rc = holdings_read(places->store, name, false, &held, err);
    if (rc == 0 && held.running_count &&
        (rc = network_prepare(places, policy, NULL, &request, err)) < 0)
        return fail(err, rc, "it cannot be given to the tenant's running sandboxes from here: %s",
                    err->message);
    return rc;
}

static int renew_running(const struct places *places, const char *name, struct error *err)
{
    auto_buf struct buf boxes = { 0 };
    int code = boxes_list_unsettled(places->store, name, &boxes, err);
    buf_each(&boxes, const struct box, box)
        if (sandbox_renew_policy(places, box->id, err) < 0)
            code = complain(err->message, EXIT_FAILED);
    return code;
}

static int check_options(const struct options *options, struct error *err)
{
    const struct tenant *quotas = &options->quotas;
    if ((options->policy && options->no_policy) ||
        (quotas->max_sandboxes && options->no_sandboxes) ||
        (options->webhook && options->no_webhook))
        return fail(err, -EINVAL, "a flag and its --no- form do not go together");
    if (MAX(quotas->max_run_ms, MAX(quotas->max_lifetime_ms, quotas->approval_ms)) > MAX_TIME_MS)
        return fail(err, -EINVAL, "a time is at most 365d");
    if (span_of(options->webhook).len >= URL_SIZE)
        return fail(err, -EINVAL, "a webhook's URL has fewer than %d bytes", URL_SIZE);
    return name_check(options->operands.words[0], err)
               ?: options->webhook ? endpoint_check_url(options->webhook, err)
                                   : 0;
}

static int set(const struct places *places, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0];
    auto_document struct document policy = { 0 };
    auto_buf struct buf sealed = { 0 };
    auto_buf struct buf secret = { 0 };
    int rc = check_options(options, err);
    if (rc == 0 && options->policy)
        rc = document_read(options->policy, &policy, err) ?: check_for_running(places, name, &policy, err) ?: document_seal(&policy, &sealed, err);
    if (rc < 0 ||
        (rc = store_transact(places->store, store_change,
                             &(struct change){ options, buf_span(&sealed), &secret }, err)) < 0)
        return rc;
    if (secret.len)
        puts(secret.data);
    return options->policy || options->no_policy ? renew_running(places, name, err) : 0;
}

static int list(const struct places *places, struct options *options, struct error *err)
{
    auto_buf struct buf tenants = { 0 };
    int rc = tenants_list(places->store, &tenants, err);
    if (rc < 0)
        return rc;
    struct table table = table_new(options->json ? "tenants" : NULL);
    buf_each(&tenants, const struct tenant, tenant) {
        table_row(&table);
        table_text(&table, "NAME", "name", tenant->name);
        table_count(&table, "RUNS", "runs", tenant->max_runs);
        table_count(&table, "SANDBOXES", "sandboxes", tenant->max_sandboxes);
        table_size(&table, "MEMORY", "memoryBytes", tenant->max_memory_bytes);
        table_size(&table, "SNAPSHOTS", "snapshotBytes", tenant->max_snapshot_bytes);
        table_count(&table, "RATE", "requestsPerSecond", tenant->max_rate);
        table_duration(&table, "RUN", "runMs", tenant->max_run_ms);
        table_duration(&table, "SESSION", "sessionMs", tenant->max_lifetime_ms);
        table_duration(&table, "APPROVAL", "approvalMs", tenant->approval_ms);
        table_text(&table, "WEBHOOK", "webhook", tenant->webhook_url);
    }
    return table_print(&table, "there are no tenants");
}

static int show_policy(const struct places *places, struct options *options, struct error *err)
{
    auto_document struct document policy = { 0 };
    auto_buf struct buf text = { 0 };
    int rc = network_load_ceiling(places, options->operands.words[0], &policy, err)
                 ?: document_show(&policy, &text, err);
    if (rc == 0)
        puts(text.data);
    return rc;
}

int command_tenant(char **words)
{
    static const struct action all[] = {
        { "set",
          "Change what is given, and create the tenant if it is new",
          { "tenant set", "NAME [OPTION]...", { quota_flags, other_flags }, 1, 1 },
          set },
        { "ls",
          "List the tenants, with their quotas",
          { "tenant ls", "[OPTION]...", { json_flags } },
          list },
        { "policy",
          "Print the policy that a tenant's own can only narrow",
          { "tenant policy", "NAME", { NULL }, 1, 1 },
          show_policy },
    };
    return actions_dispatch("tenant", (const struct action *[]){ all, all + 1, all + 2, NULL },
                            words);
}
