/* The commands of `cordon sandbox` that work inside one. */
#include "base/locate.h"
#include "cli/sandbox/attach.h"
#include "cli/sandbox/commands.h"

#include <signal.h>

/* Starts it if need be. */
static int open_sandbox(struct service *service, const char *name, struct sandbox *out,
                        struct error *err)
{
    int rc = sandboxes_start(service, cli_caller(), name, out, err);
    if (rc < 0)
        return rc;
    if (out->machine.is_emulated && span_is(span_of(setting("CORDON_ACCEL")), "kvm"))
        return fail(err, ERR_UNSUPPORTED, "CORDON_ACCEL is kvm, but sandbox %s is running emulated",
                    name);
    return 0;
}

static int run_command(struct service *service, struct options *options, struct error *err)
{
    if (options->detach && options->tty)
        return fail(err, ERR_INVALID, "--detach and --tty do not go together");

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = open_sandbox(service, options->operands.words[0], &sandbox, err);
    if (rc < 0)
        return rc;
    return attach_run(service, &sandbox.machine, options, err);
}

static const struct flag exec_flags[] = {
    { "--detach", NULL, "Print the command's id, and leave it running", OPTION(detach) },
    { "--timeout", "TIME", "Kill the command after this", OPTION(timeout_ms),
      .parse = parse_duration_ms },
    { "--tty", NULL, "Give the command a terminal", OPTION(tty) },
    { 0 },
};

const struct action sandbox_exec_action = { "exec",
                                            "Run a program in a sandbox",
                                            { "sandbox exec",
                                              "NAME [OPTION]... [--] PROGRAM [ARGUMENT]...",
                                              { exec_flags, process_flags },
                                              1,
                                              1,
                                              true },
                                            run_command,
                                            true };

static int run_shell(struct service *service, struct options *options, struct error *err)
{
    options->tty = "--tty";
    return run_command(service, options, err);
}

const struct action sandbox_shell_action = {
    "shell",
    "Open a terminal in a sandbox",
    { "sandbox shell", "NAME [OPTION]...", { process_flags }, 1, 1 },
    run_shell,
    true
};

static int find_command(struct service *service, const struct options *options,
                        struct sandbox *sandbox, uint32_t *id, struct error *err)
{
    uint64_t number;
    int rc = parse_positive(options->operands.words[1], &number, err);
    if (rc < 0)
        return rc;
    *id = (uint32_t)number;
    return sandboxes_connect(service, cli_caller(), BY_NAME(options->operands.words[0]), sandbox,
                             err);
}

static int show_logs(struct service *service, struct options *options, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    uint32_t id;
    int rc = find_command(service, options, &sandbox, &id, err);
    if (rc < 0)
        return rc;

    auto_exec struct exec exec = NO_EXEC;
    rc = commands_attach(cli_caller(), &sandbox.machine, id, options->follow, &exec, err);
    if (rc < 0)
        return rc;

    auto_screen struct screen screen = { 0 };
    rc = exec_follow(&exec, &(struct exec_handler){ screen_show, .data = &screen }, err);
    if (rc == ERR_CALLER_GONE)
        return 128 + SIGPIPE;
    return rc < 0 ? rc : report_ending(&exec);
}

static const struct flag logs_flags[] = {
    { "--follow", NULL, "Go on to its end, and exit as it does", OPTION(follow) },
    { 0 },
};

const struct action sandbox_logs_action = {
    "logs",
    "Replay a command's output",
    { "sandbox logs", "NAME ID [OPTION]...", { logs_flags }, 2, 2 },
    show_logs,
    true
};

static int attach_to_command(struct service *service, struct options *options, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    uint32_t id;
    int rc = find_command(service, options, &sandbox, &id, err);
    if (rc < 0)
        return rc;

    return attach_again(service, &sandbox.machine, id, options, err);
}

static const struct flag attach_flags[] = {
    { "--tty", NULL, "The command has a terminal, as a shell has", OPTION(tty) },
    { 0 },
};

const struct action sandbox_attach_action = {
    "attach",
    "Go on with a command or a shell after a pause",
    { "sandbox attach", "NAME ID [OPTION]...", { attach_flags }, 2, 2 },
    attach_to_command,
    true
};

static int parse_signal(const char *text, struct error *err)
{
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int number = 1; number < NSIG; number++) {
        char digits[8];
        snprintf(digits, sizeof(digits), "%d", number);
        if (strcmp(text, digits) == 0 || strcasecmp(name, sigabbrev_np(number) ?: digits) == 0)
            return number;
    }
    return fail(err, ERR_INVALID, "\"%.100s\" is not a signal, like TERM, KILL or 15", text);
}

static int kill_command(struct service *service, struct options *options, struct error *err)
{
    int number = parse_signal(options->signal ?: "TERM", err);
    if (number < 0)
        return number;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    uint32_t id;
    int rc = find_command(service, options, &sandbox, &id, err);
    if (rc < 0)
        return rc;
    return commands_signal(cli_caller(), &sandbox.machine, id, number, err);
}

static const struct flag kill_flags[] = {
    { "--signal", "SIGNAL", "Default TERM. KILL reaches all that it has started", OPTION(signal) },
    { 0 },
};

const struct action sandbox_kill_action = {
    "kill",
    "Send a signal to a command",
    { "sandbox kill", "NAME ID [OPTION]...", { kill_flags }, 2, 2 },
    kill_command
};

/* The path in "NAME:PATH". NULL for a path of the host, which has a slash before any colon. */
static const char *guest_path(const char *operand)
{
    size_t len = strcspn(operand, ":/");
    return len && operand[len] == ':' ? operand + len + 1 : NULL;
}

static int copy_files(struct service *service, struct options *options, struct error *err)
{
    const char *const *sides = options->operands.words;
    bool is_outward = guest_path(sides[0]);
    if (is_outward == (guest_path(sides[1]) != NULL))
        return fail(err, ERR_INVALID,
                    "exactly one side must be NAME:PATH (start a path of the host with ./ if it "
                    "has a colon)");
    const char *inside = guest_path(sides[!is_outward]);
    auto_free char *name = strndup(sides[!is_outward], (size_t)(inside - sides[!is_outward]) - 1);
    if (!name)
        return fail_memory(err);
    inside = inside[0] ? inside : ".";
    struct copy copy = { is_outward ? inside : sides[0],
                         is_outward ? sides[1] : inside,
                         is_outward,
                         options->user,
                         options->max_bytes ?: DEFAULT_COPY_OUT_BYTES,
                         notify };
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = open_sandbox(service, name, &sandbox, err);
    if (rc < 0)
        return rc;
    return commands_copy(service, cli_caller(), &sandbox.machine, &copy, err);
}

static const struct flag cp_flags[] = {
    { "--user", "USER[:GID]", "Who owns a copy in the sandbox (default 1000)", OPTION(user) },
    { "--max-size", "SIZE", "Refuse a larger copy out (default 8G)", OPTION(max_bytes),
      .parse = parse_size_bytes },
    { 0 },
};

const struct action sandbox_cp_action = {
    "cp",
    "Copy a file or a folder in or out",
    { "sandbox cp", "SOURCE NAME:DEST | NAME:SOURCE DEST [OPTION]...", { cp_flags }, 2, 2 },
    copy_files
};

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
        return fail(err, ERR_INVALID, "\"%.100s\" is not PORT or HOST-PORT:PORT", text);
    return 0;
}

static int publish_port(struct service *service, struct options *options, struct error *err)
{
    uint32_t host_port, guest_port;
    int rc = parse_ports(options->operands.words[1], &host_port, &guest_port, err);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = open_sandbox(service, options->operands.words[0], &sandbox, err);
    if (rc < 0)
        return rc;

    rc = commands_publish(service, cli_caller(), &sandbox.machine, &host_port, guest_port, err);
    if (rc < 0)
        return rc;
    printf("127.0.0.1:%u\n", host_port);
    return 0;
}

const struct action sandbox_publish_action = {
    "publish",
    "Publish a port on 127.0.0.1, until the sandbox stops",
    { "sandbox publish", "NAME [HOST-PORT:]PORT", { NULL }, 2, 2 },
    publish_port
};
