/* What the rest of the service needs of sandboxes, mostly when it changes their tenant. */
#pragma once

#include "policy/document.h"
#include "service/context.h"

/* Refuses what the caller's tenant may not ask for. */
int policy_check(const struct context *context, const struct document *policy, struct error *err);

/* Applies its policy again, if it is running, under its ceiling as that is now. */
int policy_renew(const struct context *context, const char *id, struct error *err);

/* Removes one whose creation was cut off, unless its creator is still at work. */
int sandbox_discard_unfinished(const struct context *context, const char *id, struct error *err);

/* Updates what a stopped sandbox is charged for, whose log may have shrunk, unless it is busy. */
int sandbox_measure_again(const struct context *context, const char *id, struct error *err);

/* Unlinks the files that the store says were deleted. */
void sweep_deleted(const struct context *context);
