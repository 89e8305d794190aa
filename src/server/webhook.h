/* Telling a tenant's webhook of new approvals. It hears of each at least once, unless it is down.
 */
#pragma once

#include "server/server.h"

int webhooks_set_up(struct error *err);

/* Starts the deliveries that are due, one thread for each tenant, and waits for none. */
int webhooks_send_due(const struct places *places, struct error *err);
