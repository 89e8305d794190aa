/* Making a policy ready for a machine. */
#pragma once

#include "policy/document.h"

/*
 * Resolves the policy's references and the proxy's settings in this process, and makes the request
 * for machine_set_policy(), which holds secrets. It blocks. `ceiling` may be NULL, and so may the
 * id of the sandbox, for a machine that is no sandbox's.
 */
int network_prepare(const struct document *policy, const struct document *ceiling,
                    const char *sandbox, struct buf *request, struct error *err);
