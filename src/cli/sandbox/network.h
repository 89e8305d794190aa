/* The flags that give a policy, and what is said of a gateway's decisions. */
#pragma once

#include "cli/sandbox/options.h"
#include "policy/document.h"

extern const struct flag policy_flags[];

static inline bool options_have_policy(const struct options *options)
{
    return options->policy || options->allowed.len;
}

/* --policy, with each --allow added. */
int options_read_policy(const struct options *options, struct document *out, struct error *err);

/* The same, ready for a machine that is no sandbox's. Without either flag `request` stays empty. */
int options_prepare_policy(const struct options *options, struct buf *request, struct error *err);

/* After such a machine has ended: what it was refused, and the --allow that would admit that. */
void summarise_blocked(const struct places *places, const char *machine);
