/* `cordon`: finds the command. */
#include "base/startup.h"
#include "cli/action.h"
#include "cli/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

static const struct {
    const char *name;
    int (*run)(char **words);
    const char *summary;
} commands[] = {
    { "run", command_run, "Run JavaScript or TypeScript in a jail" },
    { "resume", command_resume, "Continue a run that paused or was cut off" },
    { "runs", command_runs, "List the runs that are waiting or under way" },
    { "exec", command_exec, "Run any Linux program in a microVM of its own" },
    { "sandbox", command_sandbox, "Keep a microVM: pause, snapshot and fork it" },
    { "volume", command_volume, "Keep files that outlive sandboxes, for them to mount" },
    { "image", command_image, "Build, import, list and remove images" },
    { "serve", command_serve, "Serve runs, sandboxes and an inbox of approvals over HTTP" },
    { "mcp", command_mcp, "Give an agent scripts and a sandbox, as an MCP server" },
    { "key", command_key, "Create, list, rotate and revoke a server's keys" },
    { "tenant", command_tenant, "Set a tenant's quotas and policy, suspend it or remove it" },
    { "usage", command_usage, "Say what each tenant has used, to bill from" },
    { "approvals", command_approvals, "List, approve and deny what waits for a person" },
    { "backup", command_backup, "Write the state folder to one file, also while it is in use" },
    { "restore", command_backup, "Fill an empty state folder from a backup" },
    { "check", command_backup, "Verify the state folder, and change nothing" },
    { "doctor", command_doctor, "Say what works on this host, and how to mend the rest" },
};

static void print_help(FILE *out)
{
    fputs("Usage: cordon COMMAND [OPTION]...\nRuns code that you do not trust.\n\n", out);
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        fprintf(out, "  %-10s %s\n", commands[i].name, commands[i].summary);
    fputs("\nSee also: cordon COMMAND --help, cordon --version, man cordon\n", out);
}

static int dispatch(char **words)
{
    if (!words[0]) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        if (strcmp(words[0], commands[i].name) == 0)
            return commands[i].run(words + 1);

    struct span word = span_of(words[0]);
    if (span_is(word, "--version")) {
        printf("cordon %s\n", cordon_version());
    } else if (span_is(word, "--help") || span_is(word, "-h") || span_is(word, "help")) {
        print_help(stdout);
    } else {
        say("cordon: unknown command \"%s\" (see cordon --help)\n", words[0]);
        return EXIT_USAGE;
    }
    return 0;
}

int main(int argc, char **argv)
{
    /* If one of the three is closed, the next file opened would take its place, and our output. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return EXIT_FAILED;
    /* A reader that leaves must not cut a run off, and an ignored SIGCHLD hides exit codes. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    startup_prepare(notify);

    int exit_code = dispatch(argv + (argc > 0));
    if (fflush(stdout) != 0 || ferror(stdout)) {
        say("cordon: cannot write to standard output: %s\n", strerror(errno));
        return EXIT_FAILED;
    }
    return exit_code;
}
