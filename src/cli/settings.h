/* The command lines of `cordon run` and `cordon resume`. */
#pragma once

#include "cli/cli.h"
#include "cli/flags.h"

struct settings {
    /* As given, or NULL. */
    const char *operand, *source, *input, *tools, *modules, *audience, *context, *locale,
        *time_zone;
    const char *json, *no_prompt, *no_store, *reusable_tokens;

    enum cordon_language language;
    enum cordon_source_type source_type;
    struct cordon_limits limits;
    uint64_t max_age_ms;
    struct buf resolutions; /* Of struct cordon_resolution, each with its own strings. */
};

extern const struct syntax run_syntax, resume_syntax;

/* Copies the strings. `id` may be empty, for all. */
int resolutions_add(struct buf *resolutions, struct span id, enum cordon_decision decision,
                    const char *value, struct error *err);
void resolutions_clear(struct buf *resolutions);
