/* A sandbox's network policy and its variables. Both can hold secrets, so both are sealed. */
#include "sandbox/network.h"
#include "service/sandboxes/internal.h"
#include "service/sealed.h"
#include "service/tenants/tenants.h"

int policy_load(const struct context *context, const char *id, bool is_snapshot,
                struct document *out, struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = is_snapshot ? snapshot_row_read_policy(context->store, id, &sealed, err)
                         : sandbox_row_read_policy(context->store, id, &sealed, err);
    if (rc < 0)
        return rc;

    rc = document_unseal(buf_span(&sealed), out, err);
    if (rc < 0)
        return fail(err, rc, "the policy of %s cannot be read, so give it one again: %s", id,
                    err->message);
    return 0;
}

int policy_check(const struct context *context, const struct document *document, struct error *err)
{
    const char *tenant = caller_tenant(context->caller);
    return tenant ? tenant_check_policy(context->store, tenant, document, err) : 0;
}

/* The ceiling is added here, so that no way of starting a tenant's sandbox can leave it out. */
int policy_prepare(const struct context *context, const struct sandbox_row *row,
                   const struct document *policy, struct buf *request, struct error *err)
{
    /* A gateway that lets nothing out has no use for the operator's secrets. */
    bool has_ceiling = row->tenant[0] && !span_is(document_text(policy), POLICY_DENY_ALL);
    auto_document struct document ceiling = { 0 };
    int rc = has_ceiling ? tenant_load_ceiling(context->store, row->tenant, &ceiling, err) : 0;
    if (rc < 0)
        return rc;

    rc = network_prepare(policy, &ceiling, row->id, request, err);
    /* A tenant's own mistakes are for policy_check() to tell it. These may quote the ceiling. */
    return caller_may(context->caller, MAY_OPERATE) ? rc : as_internal_error(rc);
}

int policy_apply(const struct context *context, const struct sandbox *sandbox,
                 const struct document *policy, struct error *err)
{
    auto_buf struct buf request = { 0 };
    int rc = policy_prepare(context, &sandbox->row, policy, &request, err);
    if (rc < 0)
        return rc;
    return machine_set_policy(&sandbox->machine, &request, err);
}

int environment_load(const struct context *context, const char *id, struct document *out,
                     struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = sandbox_row_read_environment(context->store, id, &sealed, err);
    if (rc < 0)
        return rc;
    return document_unseal(buf_span(&sealed), out, err);
}

typedef int secret_setter(struct cordon_store *store, const char *id, struct span sealed,
                          struct error *err);

static int store_sealed(const struct context *context, const char *id, secret_setter *set,
                        const struct document *document, struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = document_seal(document, &sealed, err);
    if (rc < 0)
        return rc;
    return set(context->store, id, buf_span(&sealed), err);
}

int sandbox_save_with_secrets(const struct context *context, struct sandbox_row *row,
                              const struct document *policy, const struct buf *environment,
                              struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = sandbox_save(context, row, err);
    if (rc == 0 && policy)
        rc = store_sealed(context, row->id, sandbox_row_set_policy, policy, err);
    if (rc == 0 && environment)
        rc = store_sealed(context, row->id, sandbox_row_set_environment,
                          &(struct document){ .text = *environment }, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

/* It is stored unless the gateway refuses it, or a guest could keep the old one by crashing. */
int policy_replace(const struct context *context, struct sandbox *sandbox,
                   const struct document *policy, struct error *err)
{
    int rc = sandbox_audit(context, &sandbox->row, "sandbox.policy", NULL, err);
    if (rc < 0)
        return rc;

    auto_machine struct machine machine = NO_MACHINE;
    auto_buf struct buf request = { 0 };
    struct error trouble;
    int applied = machine_find(context->paths, sandbox->row.disk, &machine, &trouble);
    if (applied == 0) {
        rc = policy_prepare(context, &sandbox->row, policy, &request, err);
        if (rc == 0)
            rc = sandbox_row_check_epoch(context->store, &sandbox->row, err);
        if (rc < 0)
            return rc;
        applied = machine_set_policy(&machine, &request, &trouble);
    }
    if (applied == ERR_POLICY_REFUSED)
        return fail(err, as_internal_error(applied), "%s", trouble.message);

    rc = sandbox_save_with_secrets(context, &sandbox->row, policy, NULL, err);
    if (rc < 0)
        return rc;
    if (applied == ERR_NO_GATEWAY)
        context_notify(context, trouble.message);
    if (applied == 0 || applied == ERR_NOT_RUNNING || applied == ERR_NO_GATEWAY)
        return 0;
    return fail(err, as_internal_error(applied),
                "the policy is stored, but may not hold until the sandbox is stopped: %s",
                trouble.message);
}

int sandboxes_set_policy(struct service *service, const struct caller *caller,
                         struct sandbox_ref ref, const struct document *policy, struct sandbox *out,
                         struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = sandbox_lock(&context, ref, out, err);
    if (lock_fd < 0)
        return lock_fd;

    rc = ref.session ? sandbox_find_machine(&context, out, err) : 0;
    if (rc < 0)
        return rc;

    rc = policy_check(&context, policy, err);
    if (rc < 0)
        return rc;
    return policy_replace(&context, out, policy, err);
}

static int apply_stored_policy(const struct context *context, struct sandbox *sandbox,
                               struct error *err)
{
    int rc = machine_find(context->paths, sandbox->row.disk, &sandbox->machine, err);
    if (rc < 0)
        return rc;

    auto_document struct document policy = { 0 };
    rc = policy_load(context, sandbox->row.id, false, &policy, err);
    if (rc < 0)
        return rc;

    rc = sandbox_row_check_epoch(context->store, &sandbox->row, err);
    if (rc < 0)
        return rc;
    return policy_apply(context, sandbox, &policy, err);
}

int policy_renew(const struct context *context, const char *id, struct error *err)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    auto_close int lock_fd = sandbox_lock(context, BY_NAME(id), &sandbox, err);
    int rc = lock_fd < 0 ? lock_fd : apply_stored_policy(context, &sandbox, err);
    if (rc == 0 || rc == ERR_NOT_RUNNING || rc == ERR_NO_GATEWAY || lock_fd == ERR_NOT_FOUND)
        return 0;

    /* Even under a stale epoch: the new owner may have read the ceiling before it changed. */
    const struct document deny_all = { 0 };
    struct error ignored;
    bool is_cut_off = lock_fd >= 0 && policy_apply(context, &sandbox, &deny_all, &ignored) == 0;
    return fail(err, rc, "sandbox %s %s: %s", id,
                is_cut_off ? "has no network until its next start or policy"
                           : "may keep the old policy until it is stopped",
                err->message);
}
