/* `cordon exec`: one command, in a machine of its own. */
#include "cli/sandbox/attach.h"
#include "cli/sandbox/commands.h"
#include "cli/table.h"

/* At the last colon, because the host's path is the one that its user did not choose for this. */
static int add_copy(void *settings, const char *value, struct error *err)
{
    struct options *options = settings;
    const char *colon = strrchr(value, ':');
    if (!colon || colon == value || !colon[1])
        return fail(err, ERR_INVALID, "\"%.100s\" is not SOURCE:DESTINATION", value);
    size_t start = options->copies.len;
    buf_printf(&options->copies, "%.*s%c", (int)(colon - value), value, '\0');
    if (!options->copies.failed && access(options->copies.data + start, F_OK) < 0)
        return fail_errno(err, -errno, "cannot copy %.300s", options->copies.data + start);
    strings_add(&options->copies, colon + 1);
    return 0;
}

static int add_port(void *settings, const char *value, struct error *err)
{
    struct options *options = settings;
    uint32_t host_port, guest_port;
    strings_add(&options->ports, value);
    return parse_ports(value, &host_port, &guest_port, err);
}

static const struct flag flags[] = {
    { "--image", "NAME", "Start from this image (default " DEFAULT_IMAGE ")", OPTION(image) },
    { "--copy", "SOURCE:DEST", "First copy a file or a folder in", 0, add_copy },
    { "--publish", "[HOST:]PORT", "Publish a port on 127.0.0.1", 0, add_port },
    { "--timeout", "TIME", "Kill the command after this (default 5m)", OPTION(timeout_ms),
      .parse = parse_duration_ms },
    { "--tty", NULL, "Give the command a terminal", OPTION(tty) },
    { "--usage", NULL, "Report CPU time and peak memory at the end", OPTION(usage) },
    { "--disk", "SIZE", "Room for its files (default 8G)", OPTION(disk_bytes),
      .parse = parse_size_bytes },
    { 0 },
};

static int copy_in(struct service *service, const struct machine *machine,
                   const struct options *options, struct error *err)
{
    for (struct span rest = buf_span(&options->copies); rest.len;) {
        struct copy copy = { .user = options->user, .on_warning = notify };
        copy.source = strings_next(&rest);
        copy.destination = strings_next(&rest);
        int rc = commands_copy(service, cli_caller(), machine, &copy, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int publish_ports(struct service *service, const struct machine *machine,
                         const struct options *options, struct error *err)
{
    for (struct span rest = buf_span(&options->ports); rest.len;) {
        uint32_t host_port, guest_port;
        int rc = parse_ports(strings_next(&rest), &host_port, &guest_port, err);
        if (rc < 0)
            return rc;

        rc = commands_publish(service, cli_caller(), machine, &host_port, guest_port, err);
        if (rc < 0)
            return rc;
        say("cordon: port %u is at 127.0.0.1:%u\n", guest_port, host_port);
    }
    return 0;
}

int options_describe_machine(const struct options *options, struct document *policy,
                             struct machine_spec *out, struct error *err)
{
    *out = (struct machine_spec){ .image = options->image,
                                  .vcpus = options->vcpus,
                                  .memory_bytes = options->memory_bytes,
                                  .disk_bytes = options->disk_bytes,
                                  .policy = options_have_policy(options) ? policy : NULL };
    return options_read_policy(options, policy, err);
}

static int prepare(struct service *service, const struct options *options,
                   struct temporary_machine *out, struct error *err)
{
    auto_document struct document policy = { 0 };
    struct machine_spec spec;
    int rc = options_describe_machine(options, &policy, &spec, err);
    if (rc < 0)
        return rc;

    rc = machines_boot(service, cli_caller(), &spec, out, err);
    if (rc < 0)
        return rc;

    rc = copy_in(service, &out->machine, options, err);
    if (rc < 0)
        return rc;
    return publish_ports(service, &out->machine, options, err);
}

static int run(struct service *service, struct options *options, struct error *err)
{
    auto_temporary_machine struct temporary_machine temporary = NO_TEMPORARY_MACHINE;
    int rc = prepare(service, options, &temporary, err);
    if (rc < 0)
        return rc;

    options->timeout_ms = options->timeout_ms ?: DEFAULT_TIMEOUT_MS;
    rc = attach_run(service, &temporary.machine, options, err);
    machines_release(&temporary);
    struct usage usage = temporary.usage;
    summarise_blocked(service, temporary.machine.id);
    if (options->usage)
        say("cordon: used %.2f s of CPU time and at most %s of memory\n",
            (double)usage.cpu_ms / 1000, size_text(usage.peak_memory_bytes).text);
    return rc;
}

int command_exec(char **words)
{
    static const struct action action = {
        .syntax = { "exec",
                    "[OPTION]... [--] PROGRAM [ARGUMENT]...",
                    { flags, policy_flags, size_flags, process_flags },
                    .takes_command = true },
        .run = run,
        .passes_exit_code = true,
    };
    return action_run(&action, words);
}
