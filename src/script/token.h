/* The two kinds of continuation token. docs/internals/formats.md gives their bytes. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "script/spec.h"

enum {
    MIN_SECRET_BYTES = 32
};

enum token_kind {
    TOKEN_SEALED,
    TOKEN_HANDLE
};

/* Returns the kind, or -EBADMSG. */
int token_kind_of(struct span token, struct error *err);

/* How long the token for a ledger of this size is. */
size_t token_sealed_len(size_t ledger_len);

int token_seal(struct buf *token, struct span secret, uint64_t expires_ms, struct span ledger,
               struct error *err);

/* `ledger` points into `storage`. -EBADMSG unless one of the secrets sealed exactly this token. */
int token_unseal(struct span token, const struct span *secrets, size_t secret_count,
                 struct buf *storage, uint64_t *expires_ms, struct span *ledger, struct error *err);

struct handle {
    uint8_t run_id[RUN_ID_BYTES];
    uint32_t pause; /* Which pause it was issued for, from 1. Zero: none yet. */
};

int handle_encode(struct buf *token, struct span key, const struct handle *handle,
                  struct error *err);
int handle_decode(struct span token, struct span key, struct handle *handle, struct error *err);
