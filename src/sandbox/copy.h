/* Copying a file or a folder between the host's file system and a machine's. */
#pragma once

#include "sandbox/machine.h"
#include "tree/tree.h"

struct copy {
    const char *source, *destination;
    bool is_outward;
    const char *user;                     /* Who owns a copy in the guest. NULL for the default. */
    uint64_t max_bytes;                   /* Of a copy out. */
    void (*on_warning)(const char *line); /* It may be NULL. */
    struct tree_choice choice;            /* Of a copy in. */
};

int copy_run(const struct machine *machine, const struct copy *copy, struct error *err);
