/* What the routes that start a command share. */
#pragma once

#include "api/vercel/vercel.h"

enum {
    MAX_COMMAND_BYTES = 1024 * 1024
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

/* output.c: waits for a command's end, and may send its output meanwhile, as lines of JSON. */
int output_follow(struct request *r, struct exec *exec, bool sends_output, bool yields);
