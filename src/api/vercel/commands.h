/* What the routes that start a command share. */
#pragma once

#include "api/vercel/vercel.h"

enum {
    MAX_COMMAND_BYTES = 1024 * 1024,
    /* Before fetch() would give up on a head. */
    HEAD_BY_MS = 60000
};

/* As a body or a terminal's first message has it. */
struct command_request {
    struct buf program, arguments, folder, environment;
    struct buf words; /* The first two together, once it has been started. */
    struct exec_spec spec;
};

/* Fills in the rest of its spec, and waits until it has started. */
int command_start(struct request *r, const struct sandbox *sandbox, struct command_request *command,
                  struct exec *out);

void command_free(struct command_request *command);

/* As a shell gives it. One that outlived its timeout was killed. */
unsigned command_exit_code(uint8_t ending, uint8_t value);

/* Adds {"command": …}. */
void command_add_json(struct buf *out, const char *session, const struct details *command);

/* ---- output.c: the streams of a command ----------------------------------------------------- */

struct command_answer {
    struct exec exec;
    struct machine machine;
    char session[OBJECT_ID_SIZE];
    uint64_t heartbeat_us;
    uint64_t next_redirect; /* Unless zero, the number of the one that is due then instead. */

    bool sends_output;
    struct buf texts[2]; /* What has yet to be sent of stdout, and of stderr. */

    /* Unless its id is zero, the last line describes this command, with its end. */
    struct details details;
    struct buf folder, arguments;
};

enum command_stream_kind {
    COMMAND_RUN,  /* Lines of JSON, up to the end of a command that the request starts. */
    COMMAND_LOGS, /* The same for one that has been started. */
    COMMAND_END   /* One object, once it has ended. */
};

/* Before anything that has an effect, since it can be refused. The caller then opens `exec`. */
int command_stream_begin(struct request *r, enum command_stream_kind kind,
                         const struct sandbox *sandbox, struct command_answer **out);
