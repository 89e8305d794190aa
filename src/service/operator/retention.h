/* Deleting what each tenant's settings say is no longer to be kept. */
#pragma once

#include "service/service.h"

/* Runs that have ended, with their approvals, and the sessions of sandboxes that have gone. */
int retention_prune_runs(struct service *service, struct error *err);

/* The lines of sandboxes' network logs. */
int retention_prune_logs(struct service *service, struct error *err);
