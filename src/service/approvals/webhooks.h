/* A tenant's webhook hears of each new approval at least once, unless it stays down. */
#pragma once

#include "service/service.h"

int webhooks_set_up(struct error *err);

/* Starts the deliveries that are due, one thread for each tenant, and waits for none. */
int webhooks_send_due(struct service *service, struct error *err);
