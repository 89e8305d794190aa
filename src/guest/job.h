/* A stream joined to descriptors, with back-pressure both ways: a command's, or a connection's. */
#pragma once

#include "channel/link.h"
#include "guest/lane.h"
#include "protocol/agent.h"

#include <fcntl.h>
#include <sys/queue.h>

enum {
    /* The most that a pipe can hold, unless root has raised the limit. */
    MAX_PIPE_BYTES = 1024 * 1024
};

/* A descriptor, and the event that waits on it. */
struct end {
    int fd;
    struct event *event;
};

struct job {
    LIST_ENTRY(job) link;
    uint32_t id;
    pid_t pid;             /* Zero for a connection, and once the command has ended. */
    struct stream *stream; /* NULL after the last reply, when any further output is dropped. */
    struct end status, input, outputs[2];
    struct evbuffer *pending_input;
    struct lane *input_lane, *output_lane; /* A copy has one, behind that end. */
    bool is_connection, has_terminal, started, input_ended, was_killed;
};

extern LIST_HEAD(job_list, job) jobs;

/* Takes the stream over. `input` came with the request. On failure it answers, and gives NULL. */
struct job *job_new(struct stream *stream, struct span input);

/* Once their descriptors are set. `on_status` then confirms the start, or gives up. */
bool job_open_ends(struct job *job, struct event_base *loop, event_callback_fn on_status);
void job_confirm_start(struct job *job);

void job_flush_input(struct job *job);
void job_drain_output(struct job *job, size_t index);
void job_reply(struct job *job, enum reply_type type, struct span body);

/* After its last reply, which the second sends. The job may be freed by either. */
void job_let_go(struct job *job);
void job_give_up(struct job *job, int code, const char *what);

/* A FAILED reply. */
void reply_failure(struct stream *stream, const char *message);

static inline bool duplicate(int fd, int *copy)
{
    return (*copy = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0;
}

/* Each of these two makes a job of the stream. */
void command_start(struct event_base *loop, struct stream *stream, uint32_t id,
                   const struct start *start, struct span input);
void connection_open(struct event_base *loop, struct stream *stream, uint16_t port,
                     struct span input);

void command_signal(uint32_t id, int signal_number);
void command_resize(uint32_t id, struct terminal_size size);

/* Collects every child that has ended, orphans too. */
void commands_reap(void);
