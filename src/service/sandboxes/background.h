/* What a server does for sandboxes that no request asks for. Each has a thread of its own. */
#pragma once

#include "service/service.h"

/* monitor.c: cleans up after those that stop by themselves, and reaps their supervisors. */
bool monitor_start(struct service *service);

/* Only the reaping, once, for a process that has no monitor. */
void monitor_reap_children(void);

/* machine_pool.c: keeps machines of the default size and image warm, once that has been built. */
bool machine_pool_start(struct service *service, uint64_t size);
void machine_pool_stop(void);
