/* The key that signs a tenant's webhooks. It is derived when it is needed, and never stored. */
#pragma once

#include "store/tenants.h"

/* Adds "whsec_" and the key. */
int webhook_secret(const struct tenant *tenant, struct buf *text, struct error *err);

/* Adds the header's value for this message, as Standard Webhooks has it. */
int webhook_sign(const struct tenant *tenant, struct span message, struct buf *signature,
                 struct error *err);
