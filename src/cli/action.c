#include "cli/action.h"

#include "base/text.h"
#include "sandbox/vmm/vmm.h"
#include "service/sandboxes/sandboxes.h"

int options_add_variable(void *settings, const char *value, struct error *err)
{
    struct options *options = settings;
    const char *equals = strchr(value, '='), *text = equals ? value : getenv(value);
    if (!text || equals == value)
        return fail(err, ERR_INVALID, "\"%.100s\" is neither NAME=VALUE nor a variable that is set",
                    value);
    if (!equals)
        buf_printf(&options->environment, "%s=", value);
    strings_add(&options->environment, text);
    return 0;
}

const struct flag size_flags[] = {
    { "--cpus", "N", "Virtual CPUs (default 1)", OPTION(vcpus), .parse = parse_positive },
    { "--memory", "SIZE", "Memory (default 512M)", OPTION(memory_bytes),
      .parse = parse_size_bytes },
    { "--vmm", "NAME", "qemu (the default), or the experimental firecracker", 0, vmm_choose },
    { 0 },
};

const struct flag process_flags[] = {
    { "--env", "NAME[=VALUE]", "Set a variable, or pass one on", 0, options_add_variable },
    { "--user", "USER[:GROUP]", "Run as this name or number (default the image's, or 1000)",
      OPTION(user) },
    { "--workdir", "DIR", "Run in this folder (default the image's, or " GUEST_WORKSPACE ")",
      OPTION(folder) },
    { 0 },
};

const struct flag json_flags[] = {
    { "--json", NULL, "Print one JSON object", OPTION(json) },
    { 0 },
};

static void options_free(struct options *options)
{
    buf_free(&options->environment);
    buf_free(&options->copies);
    buf_free(&options->ports);
    buf_free(&options->packages);
    buf_free(&options->mounts);
    buf_free(&options->allowed);
}

const struct caller *cli_caller(void)
{
    static struct caller caller;
    if (!caller.role)
        caller = caller_operator();
    return &caller;
}

static int run_with_service(const struct action *action, struct options *options, struct error *err)
{
    if (options->environment.failed || options->copies.failed || options->ports.failed ||
        options->packages.failed || options->allowed.failed)
        return fail_memory(err);

    auto_service struct service *service = NULL;
    struct service_settings settings = { notify, .is_only_for_runs = action->is_only_for_runs };
    int rc = service_open(&settings, &service, err);
    if (rc < 0)
        return rc;
    if (action->is_only_for_runs)
        return action->run(service, options, err);

    sandboxes_sweep(service);
    rc = action->run(service, options, err);
    sandboxes_sweep(service);
    return rc;
}

int action_run(const struct action *action, char **words)
{
    auto_with(options_free) struct options options = { 0 };
    struct error err;
    int rc = flags_parse_operands(&action->syntax, words, &options, &options.operands, &err);
    if (rc == FLAGS_HELPED)
        return 0;
    if (rc == 0)
        rc = run_with_service(action, &options, &err);
    if (rc >= 0)
        return rc;
    return complain(err.message, action->passes_exit_code ? FAILURE_OURS : exit_code_of(rc));
}

int actions_dispatch(const char *group, const struct action *const *actions, char **words)
{
    for (size_t i = 0; words[0] && actions[i]; i++)
        if (strcmp(words[0], actions[i]->name) == 0)
            return action_run(actions[i], words + 1);
    if (words[0] && !text_among(span_of(words[0]), "--help -h help")) {
        say("cordon: unknown command \"%s %s\" (see cordon %s --help)\n", group, words[0], group);
        return EXIT_USAGE;
    }
    FILE *out = words[0] ? stdout : stderr;
    fprintf(out, "Usage: cordon %s COMMAND [OPTION]...\n\n", group);
    for (size_t i = 0; actions[i]; i++)
        fprintf(out, "  %-10s %s\n", actions[i]->name, actions[i]->summary);
    fprintf(out, "\nSee also: cordon %s COMMAND --help\n", group);
    return words[0] ? 0 : EXIT_USAGE;
}

void notify(const char *text)
{
    say("cordon: %.*s\n", SPAN_ARGS(text_trim_end(span_of(text))));
}
