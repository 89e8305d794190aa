/* The options of a run, gathered from commands whose fields they borrow. */
#pragma once

#include "base/buf.h"
#include "cordon.h"

/* A zeroed struct is an empty draft. */
struct draft {
    struct cordon_run_options options;
    struct cordon_module_loader loader;
    struct buf functions, secrets, resolutions, context;
    struct cordon_error error; /* The first mistake, if its message is not empty. */
};

void draft_free(struct draft *draft);

/* An absent field has NULL for its data. */
void draft_option(struct draft *draft, const struct span *fields);
void draft_limit(struct draft *draft, const struct span *fields);
void draft_function(struct draft *draft, const struct span *fields);
void draft_secret(struct draft *draft, const struct span *fields);
void draft_resolution(struct draft *draft, const struct span *fields);

/* As cordon_run_start(), with the message in `draft->error`. */
int draft_start(struct draft *draft, cordon_runtime *runtime, cordon_run **out);

/* UINT64_MAX, which nothing accepts, unless the field is a number. */
uint64_t draft_number(struct span field);
