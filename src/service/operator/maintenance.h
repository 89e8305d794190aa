/* All that a server's service does without being asked. */
#pragma once

#include "service/service.h"

/* Fails if another server has this state folder, since each would count only part of a quota. */
int maintenance_claim_home(struct service *service, struct error *err);

/* Starts the scheduler, the webhooks, the warm pool, the monitor and the sweeps. */
int maintenance_start(struct service *service, bool allows_emulation, uint64_t pool_size,
                      struct error *err);

/* After service_begin_shutdown(). It drops the runs that are still under way. */
void maintenance_stop(struct service *service);
