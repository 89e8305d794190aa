/* Suspending and removing tenants. Each call can be repeated, and then finishes what was cut off.
 */
#pragma once

#include "service/service.h"

/*
 * Its keys are refused, its sandboxes are stopped, and its runs start no more calls. This waits for
 * the calls that are under way. It returns how many sandboxes it could not stop, with a notice
 * each.
 */
int tenants_suspend(struct service *service, const struct caller *caller, const char *name,
                    struct error *err);

/* Its runs go on. Its sandboxes stay stopped until they are next used. */
int tenants_resume(struct service *service, const struct caller *caller, const char *name,
                   struct error *err);

/* Only for one that is suspended. It deletes all but its audit log and its usage. */
int tenants_remove(struct service *service, const struct caller *caller, const char *name,
                   struct error *err);

/* For a server: finishes the suspensions and removals that were cut off. */
int tenants_finish_offboarding(struct service *service, struct error *err);
