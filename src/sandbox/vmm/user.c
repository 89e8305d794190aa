#include "sandbox/vmm/user.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    NOBODY = 65534
};

struct user_name vmm_user_name(void)
{
    uid_t uid = geteuid() == 0 ? NOBODY : geteuid();
    struct passwd entry, *found = NULL;
    char storage[4096];
    getpwuid_r(uid, &entry, storage, sizeof(storage), &found);

    struct user_name name;
    if (found)
        snprintf(name.text, sizeof(name.text), "%s", found->pw_name);
    else
        snprintf(name.text, sizeof(name.text), "%u", uid);
    return name;
}

int vmm_user_become(const char *kvm_device)
{
    if (geteuid() != 0)
        return 0;
    struct stat kvm = { 0 };
    bool needs_group = kvm_device && stat(kvm_device, &kvm) == 0 && kvm.st_gid != 0;
    if (setgroups(needs_group, &kvm.st_gid) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0)
        return -errno;
    return 0;
}
