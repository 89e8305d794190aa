/* What waits for a person: a run's paused call, or a machine's held request. */
#pragma once

#include "service/service.h"
#include "store/approvals.h"

/* Only the operator chooses the query's tenant. */
int approvals_list(struct service *service, const struct caller *caller,
                   struct approval_query query, approval_fn *visit, void *data, struct error *err);

/* The same for the query's id, or ERR_NOT_FOUND. */
int approvals_get(struct service *service, const struct caller *caller, struct approval_query query,
                  approval_fn *visit, void *data, struct error *err);

/*
 * Of two decisions that race, one counts, and the other gets ERR_ALREADY_DECIDED. A run that waits
 * for nothing else is queued in the same transaction.
 */
int approvals_decide(struct service *service, const struct caller *caller,
                     const struct decision *decision, struct error *err);

/* Ends some of the calls whose time is up, as a decision does. */
int approvals_expire(struct service *service, struct error *err);

/* For a supervisor. The request's `sandbox` is that one's id, if the machine is a sandbox's. */
int approvals_hold_request(struct service *service, struct approval request, char id[ID_SIZE],
                           struct error *err);
int approvals_withdraw(struct service *service, const char *machine, const char *id,
                       struct error *err);

/* json.c. As a webhook has it. */
void approval_add_json(struct buf *out, const struct approval *approval);

/* text.c. All of it, as text that cannot steer a terminal or pass for Cordon's own. */
void approval_describe(const struct approval *approval, struct buf *out);
