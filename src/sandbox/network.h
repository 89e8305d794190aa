/* Giving a machine its policy, and keeping a sandbox's. Every call blocks. */
#pragma once

#include "policy/document.h"
#include "sandbox/machine.h"

/*
 * Resolves the policy's references and the proxy's settings in this process, and makes the body of
 * an ASK_POLICY, which holds secrets. `sandbox` is NULL for a machine that is no sandbox's.
 */
int network_prepare(const struct document *policy, const char *sandbox, struct buf *request,
                    struct error *err);

/* Once this returns, the policy is in force. -EPERM if it is refused, or -ENETDOWN for no gateway.
 */
int network_apply(const struct machine *machine, const struct buf *request, struct error *err);

/* For the store, under a key that is in a file beside it. A document that is zero seals to nothing.
 */
int network_seal(const struct places *places, const struct document *policy, struct buf *sealed,
                 struct error *err);

/* A sandbox's, or with `is_snapshot` that of the sandbox that a snapshot was taken of. */
int network_load(const struct places *places, const char *owner, bool is_snapshot,
                 struct document *out, struct error *err);
