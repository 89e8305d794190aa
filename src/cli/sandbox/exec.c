/* `cordon exec`: one command, in a machine of its own. */
#include "cli/sandbox/attach.h"
#include "cli/sandbox/network.h"
#include "cli/sandbox/table.h"
#include "sandbox/copy.h"
#include "sandbox/image_build.h"
#include "sandbox/network.h"

#include <errno.h>

/* At the last colon, because the host's path is the one that its user did not choose for this. */
static int add_copy(void *settings, const char *value, struct error *err)
{
    struct options *options = settings;
    const char *colon = strrchr(value, ':');
    if (!colon || colon == value || !colon[1])
        return fail(err, -EINVAL, "\"%.100s\" is not SOURCE:DESTINATION", value);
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

static int furnish(const struct machine *machine, const struct options *options, struct error *err)
{
    int rc = 0;
    struct span copies = buf_span(&options->copies), ports = buf_span(&options->ports);
    for (const char *source; rc == 0 && (source = strings_next(&copies));) {
        struct copy copy = { source, strings_next(&copies), .user = options->user,
                             .on_warning = notify };
        rc = copy_run(machine, &copy, err);
    }
    for (const char *text; rc == 0 && (text = strings_next(&ports));) {
        uint32_t host_port, guest_port;
        rc = parse_ports(text, &host_port, &guest_port, err)
                 ?: machine_publish(machine, &host_port, guest_port, err);
        if (rc == 0)
            say("cordon: port %u is at 127.0.0.1:%u\n", guest_port, host_port);
    }
    return rc;
}

static int run(const struct places *places, struct options *options, struct error *err)
{
    struct image image;
    auto_buf struct buf network = { 0 };
    int rc;
    if ((rc = options_settle_size(options, err)) < 0 ||
        (rc = options_prepare_policy(options, &network, err)) < 0 ||
        (rc = prepare_to_boot(err)) < 0 ||
        (rc = image_ensure(places, options->image ?: DEFAULT_IMAGE, notify, &image, err)) < 0)
        return rc;
    auto_close int image_fd = image_open(places, image.digest, err);
    auto_machine struct machine machine = NO_MACHINE;
    struct boot boot = { options->vcpus, options->memory_bytes, options->disk_bytes, true };
    if ((rc = image_fd) < 0 ||
        (rc = machine_launch_fresh(places, image_fd, &boot, &machine, err)) < 0 ||
        (rc = machine_await(&machine, err)) < 0 ||
        (network.len && (rc = network_apply(&machine, &network, err)) < 0) ||
        (rc = furnish(&machine, options, err)) < 0)
        return rc;

    options->timeout_ms = options->timeout_ms ?: DEFAULT_TIMEOUT_MS;
    rc = attach_run(places, &machine, options, err);
    struct usage usage = { 0 };
    machine_end(&machine, &usage);
    summarise_blocked(places, machine.id);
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
