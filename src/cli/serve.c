/* `cordon serve` is a program of its own, so that no other command waits for its libraries. */
#include "base/locate.h"
#include "cli/cli.h"
#include "sandbox/vmm/delegation.h"

#include <errno.h>
#include <signal.h>

int command_serve(char **words)
{
    /* A package's server is no service: it takes no reloads, and claims no cgroup. */
    bool is_private = span_is(span_of(words[0]), "--private");
    /* A reload that comes while the server starts must wait for it, and not end it. */
    sigset_t reload;
    sigemptyset(&reload);
    sigaddset(&reload, SIGHUP);
    if (!is_private)
        sigprocmask(SIG_BLOCK, &reload, NULL);

    auto_free char *program = NULL;
    struct error err;
    int rc = is_private ? 0 : delegation_claim(&err);
    if (rc == 0 && locate_helper("cordon-server", &program, &err) == 0) {
        /* In place of the command's own name. */
        words[-1] = "cordon-server";
        execv(program, words - 1);
        error_format(&err, errno, "cannot start %s", program);
    }
    return complain(err.message, EXIT_FAILED);
}
