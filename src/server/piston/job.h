/* What a request asks to have run. */
#pragma once

#include "server/piston/runtimes.h"

struct stage_order {
    const char *name;
    struct buf words; /* Each with its NUL. None if there is no such stage. */
    struct buf input;
    uint64_t timeout_ms, cpu_ms, memory_bytes;
};

struct job {
    char language[64], range[256]; /* As they were given. */
    const struct runtime *runtime;
    struct buf tree; /* Its files, as tree.h has them. */
    struct stage_order compile, run;
    uint64_t machine_memory_bytes;
};

/* From a body that value_check() has passed. -EINVAL has a message for the client. */
int job_read(const struct field *body, const struct tenant *tenant, struct job *out,
             struct error *err);
void job_free(struct job *job);

/* files.c: fills in the tree, and adds the names of sources to the first stage's words. */
int job_read_files(const struct field *files, struct job *job, struct error *err);

/* Adds a string, which may hold any character. False if it is none. */
bool job_read_bytes(const struct field *field, struct buf *out);
