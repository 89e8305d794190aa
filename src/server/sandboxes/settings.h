/* What a client says of a sandbox when it creates, forks or updates one. */
#pragma once

#include "server/sandboxes/sandbox.h"

enum {
    MAX_SETTINGS_BYTES = 1024 * 1024,
    MIN_TIMEOUT_MS = 1000
};

#define MAX_EXPIRY_MS (CENTURY_MS / 10)

/* What is not part of a row. Each is left as it is unless the body has it. */
struct secrets {
    struct document policy, environment;
    bool has_policy, has_environment;
};

void secrets_free(struct secrets *secrets);

/* Reads the body, which may have the usual keys and these, and changes what it names. */
int settings_read(struct request *r, const char *more_keys, struct sandbox *it,
                  struct secrets *secrets);

int environment_store(const struct places *places, const char *box,
                      const struct document *environment, struct error *err);
int environment_load(const struct places *places, const char *box, struct document *out,
                     struct error *err);

/* Adds an object of strings as "NAME=VALUE", each with its NUL. */
int environment_read(const struct field *field, struct buf *out, struct error *err);

/* policies.c. It is checked as a tenant's, under that one's ceiling. */
int policy_from_wire(struct request *r, const struct field *field, struct document *out);

/* The member `networkPolicy`, with no header's value. */
int policy_to_wire(const struct places *places, const char *box, struct buf *out,
                   struct error *err);

/* For its later starts, and at once if it is running. */
int policy_replace(struct request *r, const struct sandbox *it, const struct document *policy);

/* source.c: where a new sandbox's files come from. */
struct origin {
    struct buf arguments; /* Of the command that fetches them. Empty if there is none. */
    struct document policy;
    struct snapshot_record snapshot;
};

int origin_read(struct request *r, const struct field *source, struct origin *out);
int origin_fetch(struct request *r, const struct sandbox *it, const struct origin *origin,
                 const struct document *policy);
void origin_free(struct origin *origin);
