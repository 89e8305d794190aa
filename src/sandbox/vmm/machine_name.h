/*
 * What ties a machine to its own folder in run/. A copy of the state has the same ids, and after
 * `cp -al` even the same sockets, but no copy of a folder has that folder's device and inode. While
 * a supervisor lives it keeps its folder open, so no other can get those numbers.
 */
#pragma once

struct folder_tag {
    char text[40];
};

struct folder_tag folder_tag(int folder_fd);

/* The id and the tag, for what all states on a host share: the process table and cgroups. */
struct machine_name {
    char text[80];
};

struct machine_name machine_name(const char *id, int folder_fd);
