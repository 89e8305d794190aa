/* A supervisor's socket, reached through its folder, whose path may be too long for an address. */
#pragma once

/* Each returns a descriptor, or a negative errno. The first does not block. */
int socket_listen(int folder_fd);
int socket_connect(int folder_fd);
