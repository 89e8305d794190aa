/* probe-delegation PROGRAM...: claims its cgroup as `cordon serve` does, and becomes the program.
 */
#include "sandbox/vmm/delegation.h"

#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct error err;
    if (delegation_claim(&err) < 0)
        return puts(err.message) < 0;
    execvp(argv[1], argv + 1);
    return 127;
}
