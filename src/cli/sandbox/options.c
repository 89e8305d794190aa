#include "cli/sandbox/options.h"

#include "base/locate.h"
#include "base/text.h"
#include "sandbox/sandbox.h"
#include "sandbox/sweep.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/vmm.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>

enum {
    MINUTE_MS = 60 * 1000,
    DEFAULT_IDLE_MS = 15 * MINUTE_MS,
    DEFAULT_KEEP_COUNT = 10
};

#define DEFAULT_TTL_MS (UINT64_C(30) * 24 * 60 * MINUTE_MS)

static int add_variable(void *settings, const char *value, struct error *err)
{
    struct options *options = settings;
    const char *equals = strchr(value, '='), *text = equals ? value : getenv(value);
    if (!text || equals == value)
        return fail(err, -EINVAL, "\"%.100s\" is neither NAME=VALUE nor a variable that is set",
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
    { "--env", "NAME[=VALUE]", "Set a variable, or pass one on", 0, add_variable },
    { "--user", "USER[:GID]", "Run as this name or number (default 1000)", OPTION(user) },
    { "--workdir", "DIR", "Run in this folder (default " GUEST_WORKSPACE ")", OPTION(folder) },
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
    buf_free(&options->allowed);
}

int action_run(const struct action *action, char **words)
{
    auto_with(options_free) struct options options = { 0 };
    struct error err;
    int rc = flags_parse_operands(&action->syntax, words, &options, &options.operands, &err);
    if (rc == FLAGS_HELPED)
        return 0;
    if (options.environment.failed || options.copies.failed || options.ports.failed ||
        options.packages.failed || options.allowed.failed)
        rc = fail(&err, -ENOMEM, "out of memory");
    if (rc == 0) {
        auto_places struct places places;
        if ((rc = places_open(&places, &err)) == 0) {
            places.on_notice = notify;
            sweep(&places);
            rc = action->run(&places, &options, &err);
            sweep(&places);
        }
    }
    if (rc >= 0)
        return rc;
    return complain(err.message, action->passes_exit_code               ? FAILURE_OURS
                                 : (rc == -EINVAL || rc == ERR_INVALID) ? EXIT_USAGE
                                                                        : EXIT_FAILED);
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

int options_settle_size(struct options *options, struct error *err)
{
    options->vcpus = options->vcpus ?: DEFAULT_VCPUS;
    options->memory_bytes = options->memory_bytes ?: DEFAULT_MEMORY_BYTES;
    options->disk_bytes = options->disk_bytes ?: DEFAULT_DISK_BYTES;
    return machine_check_size(options->vcpus, options->memory_bytes, options->disk_bytes, err);
}

struct sandbox_record options_describe_sandbox(const struct options *options)
{
    return (struct sandbox_record){
        .vcpus = options->vcpus ?: DEFAULT_VCPUS,
        .memory_bytes = options->memory_bytes ?: DEFAULT_MEMORY_BYTES,
        .disk_bytes = options->disk_bytes ?: DEFAULT_DISK_BYTES,
        .lifetime_ms = options->lifetime_ms ?: DEFAULT_LIFETIME_MS,
        .idle_ms = options->idle_ms ?: DEFAULT_IDLE_MS,
        .max_age_ms = options->max_age_ms,
        .keep_snapshots = options->keep_count ?: DEFAULT_KEEP_COUNT,
        .snapshot_ttl_ms = options->ttl_ms ?: DEFAULT_TTL_MS,
    };
}

int prepare_to_boot(struct error *err)
{
    int rc = host_check(err);
    if (rc == 0 && host_uses_kvm(err) == 0)
        say("cordon: using software emulation, which is slow and no security boundary (%s)\n",
            err->message);
    return rc;
}

const char *user_name(void)
{
    static char number[32];
    const struct passwd *user = getpwuid(getuid());
    snprintf(number, sizeof(number), "user %u", getuid());
    return user ? user->pw_name : number;
}

void notify(const char *text)
{
    say("cordon: %.*s\n", SPAN_ARGS(text_trim_end(span_of(text))));
}

static bool parse_port(struct span text, uint32_t *port)
{
    *port = (uint32_t)strtoul(text.data, NULL, 10);
    return text.len && text.len <= 5 && strspn(text.data, "0123456789") == text.len &&
           *port <= UINT16_MAX;
}

int parse_ports(const char *text, uint32_t *host_port, uint32_t *guest_port, struct error *err)
{
    const char *colon = strchr(text, ':');
    if (!parse_port((struct span){ text, strcspn(text, ":") }, host_port) ||
        !parse_port(span_of(colon ? colon + 1 : text), guest_port) || !*guest_port)
        return fail(err, -EINVAL, "\"%.100s\" is not PORT or HOST-PORT:PORT", text);
    return 0;
}

int open_sandbox(const struct places *places, const char *name, struct machine *machine,
                 struct error *err)
{
    int rc = sandbox_find_running(places, name, machine, err);
    machine_forget(machine);
    if (rc == 0 && machine->is_emulated && span_is(span_of(setting("CORDON_ACCEL")), "kvm"))
        return fail(err, -ENODEV, "CORDON_ACCEL is kvm, but sandbox %s is running emulated", name);
    if (rc == -ESRCH)
        rc = prepare_to_boot(err);
    return rc ?: sandbox_open(places, name, machine, err);
}
