#include "base/text.h"
#include "cli/mcp/local.h"
#include "cli/sandbox/network.h"
#include "sandbox/image.h"
#include "sandbox/vmm/host.h"
#include "tools/tools_file.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>

struct local local = { .tools = { .folder_fd = -1 } };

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

static int find_store(struct mcp_call *call, struct cordon_store **out)
{
    struct desk *desk;
    int rc = stdio_find_desk(call, &desk);
    if (rc == 0)
        *out = desk->places.store;
    return rc;
}

static const struct mcp_host host = { NULL,       stdio_send, stdio_wait, find_store,
                                      runs_start, runs_await, runs_abort, local_machine_open };

/* So a run is continued only with the tools that it started with. No real tenant has a colon. */
static void name_tenant(const char *tools_path)
{
    auto_free char *path = tools_path ? realpath(tools_path, NULL) : NULL;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char name[NAME_SIZE] = "mcp:";
    SHA256((const uint8_t *)span_of(path).data, span_of(path).len, digest);
    hex_encode(name + strlen(name), digest, 6);
    local.tenant = tenant_new(name);
    local.tenant.max_run_ms = INT32_MAX;
}

static int load_tools(const struct options *options, struct error *err)
{
    if (options->timeout_ms > INT32_MAX)
        return fail(err, -EINVAL, "--timeout is at most %d ms", INT32_MAX);
    if (options->timeout_ms)
        buf_printf(&local.limits, "{\"timeoutMs\":%" PRIu64 "}", options->timeout_ms);
    if (options->tools && tools_load(&local.tools, options->tools, err) < 0)
        return -EINVAL;
    say_warnings(&local.tools.warnings);
    name_tenant(options->tools);
    return 0;
}

/* Returns whether there can be one. A wrong policy shows now, and not at the first command. */
static int check_sandbox(struct options *options, struct error *err)
{
    auto_buf struct buf network = { 0 };
    int rc = options_settle_size(options, err) ?: options_prepare_policy(options, &network, err);
    if (rc < 0 || options->no_sandboxes)
        return rc;
    if ((rc = host_check(err)) < 0)
        say("cordon: offering no sandbox: %s\n", err->message);
    return rc == 0;
}

static int run(const struct places *places, struct options *options, struct error *err)
{
    char actor[ACTOR_SIZE];
    local.options = options;
    int rc = check_sandbox(options, err);
    bool has_sandboxes = rc > 0;
    if (rc >= 0 && (rc = load_tools(options, err) ?: runs_open(places, err)) == 0) {
        snprintf(actor, sizeof(actor), "%.40s, through an MCP client", user_name());
        stdio_serve(&(struct mcp_client){ &host,
                                          "stdio",
                                          local.tenant.name,
                                          actor,
                                          { (const char *)local.tools.functions,
                                            local.tools.count * sizeof(struct cordon_function) },
                                          !options->no_elicitation,
                                          has_sandboxes,
                                          .absent = local.tools.absent.data });
        runs_close();
    }
    local_machine_end();
    desks_free();
    tools_free(&local.tools);
    buf_free(&local.limits);
    return rc;
}

int command_mcp(char **words)
{
    static const struct action action = {
        .syntax = { "mcp", "[OPTION]...", { flags, policy_flags, size_flags } },
        .run = run,
    };
    store_expect_threads();
    return action_run(&action, words);
}
