#include "sandbox/machine_folder.h"

#include "base/folder.h"
#include "sandbox/vmm/cgroup.h"

#include <fcntl.h>

void machine_folder_remove(const struct paths *paths, const char *id, int folder_fd)
{
    cgroup_remove(folder_fd);
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    for (const char *name; (name = folder_next(listing));)
        unlinkat(folder_fd, name, 0);
    unlinkat(paths->run_fd, id, AT_REMOVEDIR);
}
