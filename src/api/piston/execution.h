/* What a request asks to have run. */
#pragma once

#include "api/piston/runtimes.h"

handler_fn get_runtimes, post_execution;

struct execution {
    char language[64], range[256]; /* As they were given. */
    const struct runtime *runtime;
    struct buf tree;                  /* Its files, as tree.h has them. */
    struct limited_spec compile, run; /* A stage that the runtime lacks has no words. */
    uint64_t machine_memory_bytes;
};

/* From a body that value_check() has passed. */
int execution_read(const struct field *body, const struct tenant *tenant, struct execution *out,
                   struct error *err);
void execution_free(struct execution *execution);

/* files.c: fills in the tree, and adds the names of sources to the first stage's words. */
int execution_read_files(const struct field *files, struct execution *execution, struct error *err);
