/* Checks JSON strictly, with or without Cordon's tags. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/*
 * The one scan that every value passes before the host keeps it. Returns 0 if `json` follows
 * docs/reference/values.md, -EBADMSG with the reason and the place if not, or -ENOMEM.
 */
int value_check(struct span json, uint32_t max_depth, struct error *err);

/* The same for plain JSON, such as a request or a policy, in which nothing is a tag. */
int value_check_plain(struct span json, uint32_t max_depth, struct error *err);
