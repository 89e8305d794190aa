/* Each running machine has a folder in run/, with its socket. Its supervisor holds that locked. */
#pragma once

#include "blobs/paths.h"

/* Each returns a descriptor of the socket, or a negative errno. The first does not block. */
int socket_listen(int folder_fd);
int socket_connect(int folder_fd);

/* Removes the folder of a machine that has ended, and its cgroup. The caller holds its lock. */
void machine_folder_remove(const struct paths *paths, const char *id, int folder_fd);
