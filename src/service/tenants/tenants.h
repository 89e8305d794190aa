/* What a tenant, or the operator, can read of a tenant. */
#pragma once

#include "policy/document.h"
#include "service/service.h"
#include "service/tenants/quotas.h"
#include "store/audit.h"

/* One that is not stored yet, with the usual quotas. */
struct tenant tenant_new(const char *name);

/* An array of struct tenant. */
int tenants_list(struct service *service, const struct caller *caller, struct buf *out,
                 struct error *err);

/* The caller's tenant's runs, sandboxes, memory and stored bytes. */
int tenants_read_usage(struct service *service, const struct caller *caller, struct load *out,
                       struct error *err);

/* A tenant's ceiling: the operator's policy for it, or else one of public addresses only. */
int tenants_read_ceiling(struct service *service, const struct caller *caller, const char *tenant,
                         struct document *out, struct error *err);

/* Narrows the operator to one tenant, which may have been removed. */
int tenants_act_for(struct service *service, struct caller *caller, const char *name,
                    struct error *err);

int tenants_list_audit(struct service *service, const struct caller *caller, uint64_t after,
                       uint64_t limit, audit_entry_fn *visit, void *data, struct error *err);

/*
 * ERR_FORBIDDEN, and a line in the audit log, unless the caller has this permission. If that log is
 * full, it gives ERR_OVER_QUOTA for those refusals and for all work.
 */
int tenants_authorize(struct service *service, const struct caller *caller,
                      enum permission permission, const char *subject, const char *detail,
                      struct error *err);

/* ---- For the service itself ----------------------------------------------------------------- */

/* For what a tenant could repeat without end. Stopping, deciding and revoking are never refused. */
int tenant_check_audit_room(const struct caller *caller, struct error *err);

/* Adds it with the usual quotas. Returns 1 unless it was there already. */
int tenant_ensure(struct cordon_store *store, const char *name, struct error *err);

/* It fails for one that has been removed, as the last does. */
int tenant_find_present(struct cordon_store *store, const char *name, struct tenant *out,
                        struct error *err);

/* So that a mistyped name shows. */
struct context;
void tenant_announce_new(const struct context *context, const char *name);

/* For a new sandbox or a build that is given none. It stays zero unless the operator has set one.
 */
int tenant_load_default_policy(struct cordon_store *store, const char *tenant, struct document *out,
                               struct error *err);

/* As tenants_read_ceiling(). Returns 1 if the operator has given one. */
int tenant_load_ceiling(struct cordon_store *store, const char *tenant, struct document *out,
                        struct error *err);

/* Refuses what the tenant may not ask for. */
int tenant_check_policy(struct cordon_store *store, const char *tenant,
                        const struct document *document, struct error *err);
