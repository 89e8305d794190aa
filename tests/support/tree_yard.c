#include "support/tree_yard.h"

#include "base/folder.h"
#include "base/io.h"
#include "tree/tree.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static char yard[32];

static void must(bool condition)
{
    if (!condition)
        abort();
}

static void remove_all(int parent_fd, const char *name)
{
    if (unlinkat(parent_fd, name, 0) == 0)
        return;
    must(fchmodat(parent_fd, name, 0700, 0) == 0);
    auto_listing DIR *listing = folder_list(parent_fd, name);
    for (const char *child; (child = folder_next(listing));)
        remove_all(dirfd(listing), child);
    must(unlinkat(parent_fd, name, AT_REMOVEDIR) == 0);
}

void yard_clear(void)
{
    if (yard[0])
        remove_all(AT_FDCWD, yard);
    yard[0] = '\0';
}

static size_t count_in(const char *folder)
{
    size_t count = 0;
    auto_listing DIR *listing = folder_list(AT_FDCWD, folder);
    while (folder_next(listing))
        count++;
    return count;
}

int yard_receive(struct span stream, uint64_t max_bytes)
{
    yard_clear();
    snprintf(yard, sizeof(yard), "/dev/shm/cordon-tree-XXXXXX");
    must(mkdtemp(yard) && chdir(yard) == 0 && mkdir("outside", 0700) == 0 &&
         mkdir("inside", 0700) == 0);
    must(mknod("outside/precious", S_IFREG | 0600, 0) == 0 &&
         mknod("outside/other", S_IFREG | 0600, 0) == 0);
    must(symlink("../outside", "inside/folder") == 0 &&
         symlink("../outside/precious", "inside/file") == 0 &&
         link("outside/other", "inside/twin") == 0);

    int ends[2];
    struct error err;
    must(pipe(ends) == 0 && io_write(ends[1], stream) == 0 && close(ends[1]) == 0);
    struct tree_pipe from = tree_pipe(ends[0]);
    int rc = tree_receive(&from.stream,
                          &(struct tree_destination){ "inside", ".", false, max_bytes }, &err);
    close(ends[0]);

    struct stat precious, other, outside;
    must(lstat("outside/precious", &precious) == 0 && lstat("outside/other", &other) == 0 &&
         lstat("outside", &outside) == 0);
    must(precious.st_mode == (S_IFREG | 0600) && precious.st_size == 0 && precious.st_nlink == 1);
    must(other.st_nlink <= 2 && other.st_mode == (S_IFREG | 0600) && other.st_size == 0 &&
         outside.st_mode == (S_IFDIR | 0700));
    must(count_in("outside") == 2 && count_in(".") == 2);
    return rc;
}
