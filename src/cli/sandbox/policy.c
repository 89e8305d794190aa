/* `cordon sandbox policy`, and the flags that give a policy to any machine. */
#include "policy/policy.h"
#include "cli/sandbox/commands.h"

static int add_allowed(void *settings, const char *value, struct error *err)
{
    struct options *options = settings;
    strings_add(&options->allowed, value);
    return 0;
}

const struct flag policy_flags[] = {
    { "--allow", "HOST[:PORT]", "Let it reach this host, *.domain or range", 0, add_allowed },
    { "--policy", "FILE", "Follow this network policy", OPTION(policy) },
    { 0 },
};

int options_read_policy(const struct options *options, struct document *out, struct error *err)
{
    int rc = options->policy ? document_read(options->policy, out, err) : 0;
    struct span hosts = buf_span(&options->allowed);
    for (const char *host; rc == 0 && (host = strings_next(&hosts));)
        rc = document_allow(out, host, err);
    return rc;
}

int policy_print(const struct document *policy, struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = document_show(policy, &text, err);
    if (rc == 0)
        puts(text.data);
    return rc;
}

static int show(struct service *service, const char *name, struct error *err)
{
    auto_document struct document policy = { 0 };
    int rc = sandboxes_read_policy(service, cli_caller(), name, &policy, err);
    if (rc < 0)
        return rc;
    return policy_print(&policy, err);
}

/* The summary of what was blocked teaches people that --allow adds. */
static int check_nothing_is_lost(struct service *service, const char *name, struct error *err)
{
    auto_document struct document old = { 0 };
    int rc = sandboxes_read_policy(service, cli_caller(), name, &old, err);
    if (rc < 0)
        return rc;

    auto_policy struct policy *policy = NULL;
    rc = policy_parse(document_text(&old), &policy, err);
    if (rc == 0 && policy_has_guards(policy))
        return fail(err, ERR_INVALID,
                    "--allow alone would drop the rules and denied ranges of %s: give its policy "
                    "file too, or --deny-all to start afresh",
                    name);
    return rc;
}

static int run(struct service *service, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0], *file = options->operands.words[1];
    if (file && options->policy)
        return fail(err, ERR_INVALID, "give one policy file");
    options->policy = options->policy ?: file;
    if (options->deny_all && options->policy)
        return fail(err, ERR_INVALID, "--deny-all goes with no policy file");
    if (!options->deny_all && !options_have_policy(options))
        return show(service, name, err);

    int rc = options->policy || options->deny_all ? 0 : check_nothing_is_lost(service, name, err);
    if (rc < 0)
        return rc;

    auto_document struct document policy = { 0 };
    rc = options_read_policy(options, &policy, err);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    return sandboxes_set_policy(service, cli_caller(), BY_NAME(name), &policy, &sandbox, err);
}

static const struct flag flags[] = {
    { "--deny-all", NULL, "Let it reach nothing but what --allow names", OPTION(deny_all) },
    { 0 },
};

const struct action sandbox_policy_action = {
    "policy",
    "Replace its whole network policy, at once, or print it",
    { "sandbox policy", "NAME [FILE] [OPTION]...", { policy_flags, flags }, 1, 2 },
    run
};
