/* A key is shown once, and only its hash is kept. Each change is in the audit log. */
#pragma once

#include "service/service.h"

#define MAX_KEY_LIFETIME_MS (UINT64_C(3650) * 86400 * 1000)
#define DEFAULT_KEY_GRACE_MS (UINT64_C(3600) * 1000)

/*
 * Fills in `key`, whose role, label and lifetime are set. Only the operator chooses its tenant,
 * which is created if it is new.
 */
int keys_create(struct service *service, const struct caller *caller, struct key *key,
                struct buf *secret, struct error *err);

/* Makes a key like this one, which then expires after `grace_ms`, if not sooner. */
int keys_rotate(struct service *service, const struct caller *caller, const char *id,
                uint64_t grace_ms, struct key *out, struct buf *secret, struct error *err);

int keys_revoke(struct service *service, const struct caller *caller, const char *id,
                struct key *out, struct error *err);

/* An array of struct key. Only the operator chooses the tenant, and with NULL gets all. */
int keys_list(struct service *service, const struct caller *caller, const char *tenant,
              struct buf *out, struct error *err);

/*
 * The key alone decides the caller. ERR_UNAUTHORIZED or ERR_SUSPENDED unless it still holds. The
 * caller then has no role, but does have any key that was found, for the log.
 */
int keys_authenticate(struct service *service, struct span secret, struct caller *out,
                      struct error *err);

/* The same check for a request that lasts, by its key's id. */
int keys_recheck(struct service *service, const char *id, struct error *err);

/* Adds a token that stands in for the caller's key: for one purpose, and for a short time. */
int keys_issue_token(struct service *service, const struct caller *caller, const char *purpose,
                     uint64_t lifetime_ms, struct buf *token, struct error *err);

int keys_authenticate_token(struct service *service, struct span token, const char *purpose,
                            struct caller *out, struct error *err);
