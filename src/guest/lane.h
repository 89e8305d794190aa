/*
 * Shared memory between the agent and a copy's process, in place of a pipe. A pipe would switch
 * between the two for every few pages, and each switch empties an emulator's caches.
 *
 * One side fills the slots in turn, and sends each one's length over a socket. The other sends a
 * byte back for each that it has emptied.
 */
#pragma once

#include "tree/tree.h"

struct lane;

/* Before the fork. Each side then sets its own end of the socket, which the lane borrows. */
struct lane *lane_new(void);
void lane_use_socket(struct lane *lane, int fd);
void lane_free(struct lane *lane);

/* As write(). After EAGAIN, wait for the socket to be readable. */
ssize_t lane_write(struct lane *lane, struct span bytes);

/* Hands over a slot that is only partly filled. */
int lane_flush(struct lane *lane);

/* As read(), but it lends up to `max_bytes` until the next call. */
ssize_t lane_read(struct lane *lane, size_t max_bytes, struct span *bytes);

/* For the copy's process, whose socket blocks. The second waits until all has been read. */
struct tree_stream *lane_stream(struct lane *lane);
int lane_finish(struct lane *lane);
