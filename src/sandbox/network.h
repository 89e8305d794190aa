/* Giving a machine its policy, and keeping a sandbox's. Every call blocks. */
#pragma once

#include "policy/document.h"
#include "sandbox/machine.h"

/*
 * Resolves the policy's references and the proxy's settings in this process, and makes the body of
 * an ASK_POLICY, which holds secrets. A tenant's sandbox gets its ceiling too. `sandbox`, and then
 * `places`, may be NULL for a machine that is no sandbox's.
 */
int network_prepare(const struct places *places, const struct document *policy, const char *sandbox,
                    struct buf *request, struct error *err);

/* Once this returns, the policy is in force. -EPERM if it is refused, or -ENETDOWN for no gateway.
 */
int network_apply(const struct machine *machine, const struct buf *request, struct error *err);

/* Both of those. It stores nothing. */
int network_impose(const struct places *places, const struct machine *machine,
                   const struct document *policy, const char *sandbox, struct error *err);

/* The operator's policy for this tenant, or else one of public addresses only. */
int network_load_ceiling(const struct places *places, const char *tenant, struct document *out,
                         struct error *err);

/* A sandbox's, or with `is_snapshot` that of the sandbox that a snapshot was taken of. */
int network_load(const struct places *places, const char *owner, bool is_snapshot,
                 struct document *out, struct error *err);
