/* A key is shown once, and only its hash is kept. Each change is in the audit log. */
#pragma once

#include "store/tenants.h"

#define KEY_ROLES "agent approver admin"

/* Fills in `key`, whose tenant, role and label are set, and creates the tenant if it is new. */
int key_create(struct cordon_store *store, struct key *key, const char *actor, struct buf *secret,
               struct error *err);

/* With a tenant, -ENOENT unless it is that one's. */
int key_revoke(struct cordon_store *store, const char *tenant, const char *id, const char *actor,
               struct key *out, struct error *err);

/* -ENOENT unless it is a key that has not been revoked. */
int key_authenticate(struct cordon_store *store, struct span secret, struct key *out,
                     struct error *err);

/* "whsec_" and the key that signs the tenant's webhooks, which is derived and never stored. */
int webhook_secret(const struct tenant *tenant, struct buf *text, struct error *err);

/* The header's value for this message, as Standard Webhooks has it. */
int webhook_sign(const struct tenant *tenant, struct span message, struct buf *signature,
                 struct error *err);
