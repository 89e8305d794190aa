/* A command in a machine, from its start to its end. Every call blocks. */
#pragma once

#include "sandbox/machine.h"

struct session {
    struct start start;
    uint64_t timeout_ms; /* Zero for none. */
    bool is_detached;    /* The call returns once the command has started. */
    int input_fd;        /* Negative for no input. */

    /* Any may be NULL. For ANSWER_CUT, the bytes start with a u64. An error ends the command. */
    void (*on_start)(struct session *session);
    int (*on_output)(struct session *session, enum answer type, struct span bytes,
                     struct error *err);
    /* A request waits for approval. Until this returns, no input is read and no output shown. */
    void (*on_held)(struct session *session, const char *id);
    /* Waits until `fd` is readable. An error ends the command. */
    int (*await)(struct session *session, int fd);
    void *data;

    /* The results. `failure` is the exit code that suits an error. */
    uint32_t id;
    uint8_t ending, value, failure;
};

int session_run(const struct machine *machine, struct session *session, struct error *err);

/* Only asks for the start, for a caller that reads the answers itself. */
int session_open(struct exchange *exchange, const struct machine *machine,
                 const struct start *start, uint8_t flags, uint64_t timeout_ms, struct error *err);

/* The output so far of the command with the session's id, and with `follows` up to its end. */
int session_replay(const struct machine *machine, struct session *session, bool follows,
                   struct error *err);

/* Runs one of the agent's own tasks. It must succeed, and its last words are the error if not. */
int session_run_task(const struct machine *machine, const struct start *start, int input_fd,
                     int output_fd, void (*on_warning)(const char *text), struct error *err);

/* As a shell gives it, with 124 for a timeout. */
int ending_exit_code(uint8_t ending, uint8_t value);
