/* A program in a temporary machine, with limits on its time, its memory and its output. */
#pragma once

#include "sandbox/excerpt.h"
#include "service/sandboxes/machines.h"

/* Each launch writes this script, for Node to run first. */
#define NODE_PRELOAD "/run/preload.cjs"

#define FIGURE_UNKNOWN UINT64_MAX

struct limited_spec {
    const char *name; /* A short word that no earlier command in this machine has had. */
    struct buf words; /* Each with its NUL. */
    struct buf input;
    uint64_t timeout_ms, cpu_ms, memory_bytes; /* The CPU time is zero for no limit. */
};

enum command_limit {
    COMMAND_LIMIT_NONE,
    COMMAND_LIMIT_WALL_CLOCK,
    COMMAND_LIMIT_CPU,
    COMMAND_LIMIT_MEMORY,
    COMMAND_LIMIT_STDOUT,
    COMMAND_LIMIT_STDERR
};

struct limited_result {
    enum command_limit exceeded; /* The first. The program was killed for it. */
    bool has_exited;
    int value; /* Its exit code, or else its signal. */
    struct excerpt streams[2], both;
    uint64_t wall_us, cpu_us, memory_bytes; /* Each can be FIGURE_UNKNOWN after a failure. */
};

/* `wait` returns 1 once `fd` is readable, 0 after the time, or an error that ends the command. */
struct limited_waiter {
    int (*wait)(void *data, int fd, int timeout_ms);
    void *data;
};

/* `out` needs freeing either way. After a failure, it has what was known by then. */
int limited_command_run(const struct caller *caller, const struct temporary_machine *machine,
                        const struct limited_spec *spec, struct limited_waiter waiter,
                        struct limited_result *out, struct error *err);
void limited_result_free(struct limited_result *result);
