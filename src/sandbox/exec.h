/* Commands in a machine. Its supervisor keeps them, so they can outlive their client. */
#pragma once

#include "sandbox/connection.h"

struct exec_spec {
    struct start start;
    uint64_t timeout_ms; /* Zero for none. */
    uint8_t flags;       /* Of enum start_flag. */
};

/* A client's hold on one command. */
struct exec {
    struct supervisor_connection connection;
    uint32_t id;           /* Once it has started. */
    uint64_t started_ms;   /* The same, but zero from an older supervisor. */
    uint8_t ending, value; /* Once it has ended: an enum ending, and its exit code or signal. */
};

#define NO_EXEC ((struct exec){ NO_CONNECTION })

void exec_close(struct exec *exec);

#define auto_exec auto_with(exec_close)

enum exec_event_type {
    EXEC_STARTED,
    EXEC_STDOUT,
    EXEC_STDERR,
    EXEC_GAP,  /* Some output was not kept. */
    EXEC_HELD, /* A request waits for approval. `bytes` is the approval's id, with a NUL after it.
                */
    EXEC_END   /* Of the command, or of all that this client is to hear of it. */
};

struct exec_event {
    enum exec_event_type type;
    uint32_t id;
    struct span bytes; /* They last until the next event. */
    uint64_t missing_bytes, missing_stderr_bytes;
};

/* Starts it, and waits for that. ERR_NO_PROGRAM if there is none. Only exec_feed() gives input. */
int exec_start(const struct machine *machine, const struct exec_spec *spec, struct exec *out,
               struct error *err);

/* The same without the wait, and with its input left open. */
int exec_ask_to_start(const struct machine *machine, const struct exec_spec *spec, struct exec *out,
                      struct error *err);

/* After a start has failed: whether no supervisor has read it, so that it is safe to repeat. */
bool exec_went_unread(const struct exec *exec);

/* For the output of a command that has started. */
int exec_attach(const struct machine *machine, uint32_t id, enum attach_mode mode, struct exec *out,
                struct error *err);

/* Waits for the next event, which makes `connection.fd` readable. */
int exec_next(struct exec *exec, struct exec_event *out, struct error *err);

/* Whether that would return at once. */
bool exec_has_event(const struct exec *exec);

/* Where a command's input comes from. Zero is no input. */
struct exec_input {
    struct span bytes;
    bool has_fd;
    int fd;
    /* Gives the next piece, which is empty at the end. Output is taken between the pieces. */
    int (*read)(void *data, struct span *bytes);
};

/* Waits until `fd` is readable. An error gives up. */
typedef int wait_fn(void *data, int fd);

/* Either may be NULL. While an EXEC_HELD is being handled, no input is read. */
struct exec_handler {
    int (*on_event)(void *data, const struct exec_event *event, struct error *err);
    wait_fn *wait;
    void *data;
};

/* Handles every event before the EXEC_END. */
int exec_follow(struct exec *exec, const struct exec_handler *handler, struct error *err);

/* Starts a command, gives it its input, and follows it. */
int exec_run(const struct machine *machine, const struct exec_spec *spec,
             const struct exec_input *input, const struct exec_handler *handler, struct exec *out,
             struct error *err);

/* As a shell gives it, with 124 for a timeout. */
int ending_exit_code(uint8_t ending, uint8_t value);

struct exec_query {
    uint32_t id;                                              /* Zero for all. */
    bool waits;                                               /* For that one's end. */
    wait_fn *wait;                                            /* May be NULL. */
    void (*visit)(void *data, const struct details *command); /* May be NULL. */
    void *data;
};

/* ERR_NOT_FOUND if there is no command with that id. */
int exec_describe(const struct machine *machine, const struct exec_query *query, struct error *err);

/* The same in two halves, for a caller that does its own waiting on `connection.fd`. */
int exec_query_send(const struct machine *machine, const struct exec_query *query, struct exec *out,
                    struct error *err);
int exec_query_receive(struct exec *exec, const struct exec_query *query, struct error *err);

int exec_signal(const struct machine *machine, uint32_t id, int signal_number, struct error *err);
int exec_resize(const struct machine *machine, uint32_t id, struct terminal_size size,
                struct error *err);

/* With SIGKILL, for a caller that may not wait for a guest. */
void exec_kill_unawaited(const struct machine *machine, uint32_t id);

/* ERR_TRY_AGAIN, having given none, if it must wait. ERR_NO_INPUT if it takes none. */
int exec_feed(const struct machine *machine, const struct feed *feed, uint64_t *fed_bytes,
              struct error *err);
