/* The values of the policy's sources. The supervisor gives them, and renews those that expire. */
#pragma once

#include "gateway/gateway.h"
#include "gateway/mask.h"

/* Takes a field for each source of a policy that is about to apply. On failure nothing changes. */
bool secrets_replace(const struct policy *policy, struct span values, uint64_t resolved_us);

/* Handles an ORDER_SECRET. */
void secrets_renew(struct reader *in);

/* 1 if all of the rule's are fresh, 0 while some are being renewed, or -EIO with its source. */
int secrets_prepare(const struct rule *rule, const struct source **failed);

/* Adds the rule's headers. */
void secrets_inject(const struct rule *rule, struct buf *head);

/* Masks the current secrets and the latest of the earlier ones, which a server may have kept. */
struct mask secrets_mask(const struct host *host);
