/*
 * Shared memory between the agent and a copy's process, in place of a pipe. A pipe would switch
 * between the two for every few pages, and each switch empties an emulator's caches.
 *
 * One side fills the slots in turn, and sends each one's length over a socket. The other sends a
 * byte back for each that it has emptied.
 */
#pragma once

#include "tree/tree.h"

struct shared_pipe;

/* Before the fork. Each side then sets its own end of the socket, which the shared pipe borrows. */
struct shared_pipe *shared_pipe_new(void);
void shared_pipe_use_socket(struct shared_pipe *shared, int fd);
void shared_pipe_free(struct shared_pipe *shared);

/* As write(). After EAGAIN, wait for the socket to be readable. */
ssize_t shared_pipe_write(struct shared_pipe *shared, struct span bytes);

/* Hands over a slot that is only partly filled. */
int shared_pipe_flush(struct shared_pipe *shared);

/* As read(), but it lends up to `max_bytes` until the next call. */
ssize_t shared_pipe_read(struct shared_pipe *shared, size_t max_bytes, struct span *bytes);

/*
 * Keeps the bytes of the last read until shared_pipe_return(), even past shared_pipe_free(). A read
 * after that lets the writer go on. NULL unless at least so many bytes will follow them before the
 * writer needs their slot again.
 */
void *shared_pipe_borrow(struct shared_pipe *shared, size_t min_following_bytes);

/* It has the form of an evbuffer's callback. */
void shared_pipe_return(const void *bytes, size_t len, void *loan);

/* For the copy's process, whose socket blocks. The second waits until all has been read. */
struct tree_stream *shared_pipe_stream(struct shared_pipe *shared);
int shared_pipe_finish(struct shared_pipe *shared);
