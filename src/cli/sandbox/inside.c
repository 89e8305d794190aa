/* The commands of `cordon sandbox` that work inside one. */
#include "cli/sandbox/attach.h"
#include "sandbox/copy.h"
#include "sandbox/sandbox.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

static int run_command(const struct places *places, struct options *options, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    if (options->detach && options->tty)
        return fail(err, -EINVAL, "--detach and --tty do not go together");
    int rc = open_sandbox(places, options->operands.words[0], &machine, err);
    return rc ?: attach_run(places, &machine, options, err);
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

static int run_shell(const struct places *places, struct options *options, struct error *err)
{
    options->tty = "--tty";
    return run_command(places, options, err);
}

const struct action sandbox_shell_action = {
    "shell",
    "Open a terminal in a sandbox",
    { "sandbox shell", "NAME [OPTION]...", { process_flags }, 1, 1 },
    run_shell,
    true
};

static int find_command(const struct places *places, const struct options *options,
                        struct machine *machine, uint32_t *id, struct error *err)
{
    uint64_t number;
    int rc = parse_positive(options->operands.words[1], &number, err);
    *id = rc < 0 ? 0 : (uint32_t)number;
    return rc ?: sandbox_find_running(places, options->operands.words[0], machine, err);
}

static int show_logs(const struct places *places, struct options *options, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    auto_screen struct screen screen = { 0 };
    struct session session = { .on_output = screen_show, .data = &screen };
    int rc = find_command(places, options, &machine, &session.id, err)
                 ?: session_replay(&machine, &session, options->follow, err);
    return rc == -ESHUTDOWN ? 128 + SIGPIPE : rc ?: ending_exit_code(session.ending, session.value);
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

static int parse_signal(const char *text, struct error *err)
{
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int number = 1; number < NSIG; number++) {
        char digits[8];
        snprintf(digits, sizeof(digits), "%d", number);
        if (strcmp(text, digits) == 0 || strcasecmp(name, sigabbrev_np(number) ?: digits) == 0)
            return number;
    }
    return fail(err, -EINVAL, "\"%.100s\" is not a signal, like TERM, KILL or 15", text);
}

static int kill_command(const struct places *places, struct options *options, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    uint32_t id;
    int number = parse_signal(options->signal ?: "TERM", err);
    int rc = number < 0 ? number : find_command(places, options, &machine, &id, err);
    return rc ?: machine_signal(&machine, id, number, err);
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

static int copy_files(const struct places *places, struct options *options, struct error *err)
{
    const char *const *sides = options->operands.words;
    bool is_outward = guest_path(sides[0]);
    if (is_outward == (guest_path(sides[1]) != NULL))
        return fail(err, -EINVAL,
                    "exactly one side must be NAME:PATH (start a path of the host with ./ if it "
                    "has a colon)");
    const char *inside = guest_path(sides[!is_outward]);
    auto_free char *name = strndup(sides[!is_outward], (size_t)(inside - sides[!is_outward]) - 1);
    if (!name)
        return fail(err, -ENOMEM, "out of memory");
    inside = inside[0] ? inside : ".";
    struct copy copy = { is_outward ? inside : sides[0],
                         is_outward ? sides[1] : inside,
                         is_outward,
                         options->user,
                         options->max_bytes ?: DEFAULT_COPY_OUT_BYTES,
                         notify };
    auto_machine struct machine machine = NO_MACHINE;
    return open_sandbox(places, name, &machine, err) ?: copy_run(&machine, &copy, err);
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

static int publish_port(const struct places *places, struct options *options, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    uint32_t host_port, guest_port;
    int rc;
    if ((rc = parse_ports(options->operands.words[1], &host_port, &guest_port, err)) < 0 ||
        (rc = open_sandbox(places, options->operands.words[0], &machine, err)) < 0 ||
        (rc = machine_publish(&machine, &host_port, guest_port, err)) < 0)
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
