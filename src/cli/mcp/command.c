/* `cordon mcp`: its flags, and the client that they describe. */
#include "base/text.h"
#include "cli/mcp/local.h"
#include "cli/sandbox/commands.h"
#include "sandbox/vmm/host.h"
#include "service/operator/retention.h"
#include "service/runs/runs.h"
#include "service/tenants/tenants.h"
#include "service/toolset.h"
#include "tools/tools_file.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

static struct tools tools = { .folder_fd = -1 };

static const struct flag flags[] = {
    { "--tools", "FILE", "Give scripts these host functions", OPTION(tools) },
    { "--timeout", "TIME", "Fail a script after this (default 30s)", OPTION(timeout_ms),
      .parse = parse_duration_ms },
    { "--no-elicitation", NULL, "Leave every approval to `cordon approvals`",
      OPTION(no_elicitation) },
    { "--no-sandbox", NULL, "Offer no exec, read_file or write_file", OPTION(no_sandboxes) },
    { "--image", "NAME", "Start the sandbox from this image (default " DEFAULT_IMAGE ")",
      OPTION(image) },
    { 0 },
};

static const struct mcp_transport transport = { NULL, stdio_send, stdio_wait, local_machine_open };

/*
 * Its runs are those of a tenant that has no row, so no server takes them up. That is named for the
 * tools file, so a run is continued only with the tools that it started with.
 */
static struct tenant tenant_for(const char *tools_path)
{
    auto_free char *path = tools_path ? realpath(tools_path, NULL) : NULL;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256((const uint8_t *)span_of(path).data, span_of(path).len, digest);

    /* No real tenant has a colon. */
    char name[NAME_SIZE] = "mcp:";
    hex_encode(name + strlen(name), digest, 6);
    struct tenant tenant = tenant_new(name);
    tenant.max_run_ms = INT32_MAX;
    return tenant;
}

static bool can_offer_sandbox(const struct options *options)
{
    struct error err;
    if (options->no_sandboxes)
        return false;
    if (host_check(&err) == 0)
        return true;
    say("cordon: offering no sandbox: %s\n", err.message);
    return false;
}

static int serve(struct service *service, const struct options *options, struct error *err)
{
    struct caller decider = *cli_caller();
    snprintf(decider.actor, sizeof(decider.actor), "%.40s, through an MCP client",
             cli_caller()->actor);
    struct caller caller = decider;
    caller.tenant = tenant_for(options->tools);

    int rc = retention_prune_runs(service, err);
    if (rc < 0)
        return rc;

    toolset_lend(service, &tools);
    rc = runs_start(service, &caller.tenant, err);
    if (rc < 0)
        return rc;

    stdio_serve(&(struct mcp_client){
        .transport = &transport,
        .service = service,
        .caller = &caller,
        .decider = &decider,
        .scope = "stdio",
        .functions = { (const char *)tools.functions, tools.count * sizeof(*tools.functions) },
        .limits.timeout_ms = (uint32_t)options->timeout_ms,
        .may_decide = !options->no_elicitation,
        .has_sandboxes = can_offer_sandbox(options),
        .absent = tools.absent.data,
    });
    runs_stop(service, true);
    return 0;
}

static int run(struct service *service, struct options *options, struct error *err)
{
    if (options->timeout_ms > INT32_MAX)
        return fail(err, ERR_INVALID, "--timeout is at most %d ms", INT32_MAX);

    auto_document struct document policy = { 0 };
    struct machine_spec spec;
    int rc = options_describe_machine(options, &policy, &spec, err);
    if (rc < 0)
        return rc;

    /* So that a wrong policy shows now, and not at the first command. */
    rc = machines_check(&spec, err);
    if (rc < 0)
        return rc;

    local_machine_set_up(service, &spec);
    rc = options->tools && tools_load(&tools, options->tools, err) < 0 ? ERR_INVALID : 0;
    if (rc == 0) {
        say_warnings(&tools.warnings);
        rc = serve(service, options, err);
    }
    tools_free(&tools);

    /* A start can take minutes, and what it has begun ends with this process. */
    if (!local_machine_end())
        _exit(0);
    return rc;
}

int command_mcp(char **words)
{
    static const struct action action = {
        .syntax = { "mcp", "[OPTION]...", { flags, policy_flags, size_flags } },
        .run = run,
    };
    store_expect_threads();
    /* Threads may still be ending when the process does. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    return action_run(&action, words);
}
