/* A stream joined to descriptors, with back-pressure both ways: a command's, or a connection's. */
#pragma once

#include "channel/link.h"
#include "guest/oom.h"
#include "guest/shared_pipe.h"
#include "protocol/agent.h"

#include <fcntl.h>
#include <sys/queue.h>

enum {
    /* The most that a pipe can hold, unless root has raised the limit. */
    MAX_PIPE_BYTES = 1024 * 1024
};

/* A descriptor, and the event that waits on it. */
struct watched_fd {
    int fd;
    struct event *event;
};

struct forwarder {
    LIST_ENTRY(forwarder) link;
    uint32_t id;
    pid_t pid;             /* Zero for a connection, and once the command has ended. */
    struct stream *stream; /* NULL after the last reply, when any further output is dropped. */
    struct watched_fd status, input, outputs[2];
    struct evbuffer *pending_input;
    struct shared_pipe *input_pipe, *output_pipe; /* A copy has one, behind that descriptor. */
    bool is_connection, has_terminal, started, input_ended, was_killed;
    struct oom_kills oom_kills;
};

extern LIST_HEAD(forwarder_list, forwarder) forwarders;

/* Takes the stream over. `input` came with the request. On failure it answers, and gives NULL. */
struct forwarder *forwarder_new(struct stream *stream, struct span input);

/* Once their descriptors are set. `on_status` then confirms the start, or fails. */
bool forwarder_watch_fds(struct forwarder *forwarder, struct event_base *loop,
                         event_callback_fn on_status);
void forwarder_confirm_start(struct forwarder *forwarder);

void forwarder_flush_input(struct forwarder *forwarder);
void forwarder_drain_output(struct forwarder *forwarder, size_t index);
void forwarder_reply(struct forwarder *forwarder, enum reply_type type, struct span body);

/* After its last reply, which the second sends. The forwarder may be freed by either. */
void forwarder_release(struct forwarder *forwarder);
void forwarder_fail(struct forwarder *forwarder, int code, const char *what);

/* A FAILED reply. */
void reply_failure(struct stream *stream, const char *message);

static inline bool duplicate(int fd, int *copy)
{
    return (*copy = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0;
}

/* Each of these two makes a forwarder of the stream. */
void command_start(struct event_base *loop, struct stream *stream, uint32_t id,
                   const struct start *start, struct span input);
void connection_open(struct event_base *loop, struct stream *stream, uint16_t port,
                     struct span input);

bool command_is_running(uint32_t id);
void command_signal(uint32_t id, int signal_number);
void command_resize(uint32_t id, struct terminal_size size);

/* Collects every child that has ended, orphans too. */
void commands_reap(void);
