/* `cordon backup`, `restore` and `check` are a program apart, so that no other loads libarchive. */
#include "base/locate.h"
#include "cli/cli.h"

#include <errno.h>

/* The program finds the command's name where the arguments have it already, before `words`. */
int command_backup(char **words)
{
    auto_free char *program = NULL;
    struct error err;
    if (locate_helper("cordon-backup", &program, &err) == 0) {
        words[-2] = "cordon-backup";
        execv(program, words - 2);
        error_format(&err, errno, "cannot start %s", program);
    }
    return complain(err.message, EXIT_FAILED);
}
