#include "base/apparmor.h"

#include "base/io.h"

#include <fcntl.h>

bool apparmor_restricts_namespaces(void)
{
    char restriction[8], profile[64];
    io_read_setting(AT_FDCWD, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", restriction,
                    sizeof(restriction));
    io_read_setting(AT_FDCWD, "/proc/self/attr/apparmor/current", profile, sizeof(profile));
    return restriction[0] == '1' && !span_starts(span_of(profile), "cordon-");
}
