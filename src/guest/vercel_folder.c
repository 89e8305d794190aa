#include "guest/vercel_folder.h"

#include "guest/machine.h"
#include "protocol/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define PARENT "/vercel"
#define FOLDER PARENT "/sandbox"
#define DRAFT FOLDER ".cordon-new"

static volatile sig_atomic_t has_mount_point, is_mounted;

static bool is_link_to_workspace(void)
{
    char target[sizeof(GUEST_WORKSPACE) + 1] = "";
    return readlink(FOLDER, target, sizeof(target) - 1) > 0 && strcmp(target, GUEST_WORKSPACE) == 0;
}

/* In one step, so that the link stays if the folder cannot be made. */
static void replace_link(void)
{
    mkdir(DRAFT, 0755);
    renameat2(AT_FDCWD, DRAFT, AT_FDCWD, FOLDER, RENAME_EXCHANGE);
    remove(DRAFT);
}

/* Without asking the file system, which could be a program in user space that never answers. */
static bool identify(const char *path, struct statx *out)
{
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO, out) == 0;
}

/* It makes only system calls, so a signal's handler can call it. */
static void mount_workspace(void)
{
    struct statx workspace, folder;
    if (!identify(GUEST_WORKSPACE, &workspace) || !identify(FOLDER, &folder))
        return;
    if (workspace.stx_ino == folder.stx_ino && workspace.stx_dev_major == folder.stx_dev_major &&
        workspace.stx_dev_minor == folder.stx_dev_minor)
        return;
    if (is_mounted)
        umount2(FOLDER, MNT_DETACH);
    is_mounted = mount(GUEST_WORKSPACE, FOLDER, NULL, MS_BIND | MS_REC, NULL) == 0;
}

void vercel_folder_mount(void)
{
    if (is_link_to_workspace())
        replace_link();
    has_mount_point = root_make_mount_point(FOLDER);
    if (has_mount_point)
        mount_workspace();
}

static void on_new_name(int signal_number)
{
    int saved = errno;
    mount_workspace();
    errno = saved;
}

void vercel_folder_follow(void)
{
    if (!has_mount_point)
        return;
    sigaction(SIGIO, &(struct sigaction){ .sa_handler = on_new_name, .sa_flags = SA_RESTART },
              NULL);
    /* The watch lasts as long as the descriptor. */
    int root_fd = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    fcntl(root_fd, F_NOTIFY, DN_CREATE | DN_MULTISHOT);
}
