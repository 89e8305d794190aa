/* What the rest of the service does to sandboxes when it changes or removes their tenant. */
#pragma once

#include "service/context.h"

/* Applies its policy again, if it is running, under its ceiling as that is now. */
int policy_renew(const struct context *context, const char *id, struct error *err);

/* Removes one whose creation was cut off, unless its creator is still at work. */
int sandbox_discard_unfinished(const struct context *context, const char *id, struct error *err);

/* Updates what a stopped sandbox is charged for, whose log may have shrunk, unless it is busy. */
int sandbox_measure_again(const struct context *context, const char *id, struct error *err);

/* Unlinks the files that the store says were deleted. */
void sweep_deleted(const struct context *context);
