/* The host functions of a run, checked and sorted by name. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "cordon.h"

struct function {
    struct span name;
    unsigned flags;
    cordon_handler *handler;
    void *data;
    cordon_check *check;
    bool granted;
};

struct functions {
    struct function *items;
    size_t count;
    struct buf list; /* As MSG_START and a ledger carry it. The names point into it. */
};

/* `out` starts zeroed, and the caller frees it either way. */
int functions_copy(struct functions *out, const struct cordon_function *given, size_t count,
                   struct error *err);
void functions_free(struct functions *functions);

/* Grants those in `list`, which a run started with, that are still there and of the same kind. */
int functions_grant(struct functions *functions, struct span list, struct error *err);

/* For the rest of this attempt. It does nothing if there is no such function. */
void functions_require_approval(struct functions *functions, struct span name);

/* NULL unless it has been granted. */
const struct function *functions_find(const struct functions *functions, struct span name);
