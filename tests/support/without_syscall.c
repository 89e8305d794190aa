/* without-syscall NAME ARG0|any|nonzero COMMAND...: runs a command as if the kernel lacked that
 * call. */
#include <err.h>
#include <errno.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 4)
        errx(2, "too few arguments");
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);
    struct scmp_arg_cmp first = { 0, strcmp(argv[2], "nonzero") ? SCMP_CMP_EQ : SCMP_CMP_NE,
                                  strtoull(argv[2], NULL, 10), 0 };
    if (seccomp_rule_add_array(rules, SCMP_ACT_ERRNO(ENOSYS), seccomp_syscall_resolve_name(argv[1]),
                               strcmp(argv[2], "any") != 0, &first) < 0 ||
        seccomp_load(rules) < 0)
        errx(2, "cannot install the filter");
    execv(argv[3], argv + 3);
    err(2, "%s", argv[3]);
}
