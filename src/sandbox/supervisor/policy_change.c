/* Replacing the policy. A gateway that does not confirm a new one is not left with the old. */
#include "sandbox/supervisor/authorities.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/vmm/host.h"

static struct {
    struct supervisor_client *client; /* NULL if it has left. */
    struct policy_context next;       /* Until the gateway has answered. */
    struct event *deadline;
} change;

static void context_free(struct policy_context *context)
{
    policy_free(context->policy);
    free(context->folder);
    buf_free(&context->environment);
    buf_free(&context->order);
    *context = (struct policy_context){ 0 };
}

static void clear_change(void)
{
    context_free(&change.next);
    event_clear(&change.deadline);
}

static void finish(uint8_t failure, const char *reason)
{
    struct supervisor_client *client = take_pointer(&change.client);
    egress.is_changing_policy = false;
    clear_change();
    if (client && failure)
        client_fail(client, failure, "%s", reason);
    else if (failure)
        gateway_log(reason);
    else if (client)
        client_done(client);
}

static void commit_change(void)
{
    renewals_abandon();
    context_free(&egress.context);
    /* It has the secrets, and is kept only where a gateway may need a successor. */
    if (!vmm_driver()->save_resets_ports)
        buf_free(&change.next.order);
    egress.context = change.next;
    change.next = (struct policy_context){ 0 };
    clear_change();
}

static void on_trusted(void *owner, const struct reply *reply)
{
    finish(0, NULL);
}

bool policy_change_on_applied(struct reader *in)
{
    if (!change.next.policy)
        return false;
    commit_change();
    /* With any policy that allows something, so that a running program trusts later rules too. */
    struct span certificates;
    if (policy_allows_nothing(egress.context.policy) ||
        !gateway_identity_update_trust(&certificates)) {
        finish(0, NULL);
        return true;
    }
    if (supervisor.is_halted)
        guest_wake();
    guest_ask(REQUEST_TRUST, certificates, on_trusted, NULL);
    return true;
}

bool policy_change_on_refused(struct reader *in)
{
    struct error why;
    if (!change.next.policy)
        return false;
    error_format(&why, 0, "%.*s", SPAN_ARGS(in->rest));
    finish(FAILURE_REFUSED, why.message);
    return true;
}

void policy_change_abandon(const char *reason)
{
    if (change.next.policy)
        finish(FAILURE_NO_GATEWAY, reason);
}

static void on_overdue(int fd, short events, void *data)
{
    gateway_kill("it did not take its policy in time");
}

static void on_client_gone(struct supervisor_client *client)
{
    change.client = NULL;
}

static int begin(struct span body, struct span folder, struct span environment, struct error *err)
{
    struct policy_context *context = &change.next;
    buf_add_span(&context->order, body);
    buf_add_span(&context->environment, environment);
    context->folder = span_copy(folder);
    if (context->order.failed || context->environment.failed || !context->folder)
        return fail_memory(err);

    struct policy_order order;
    if (!policy_order_decode(&(struct reader){ body }, &order))
        return fail(err, -EBADMSG, "the policy's order is malformed");
    int rc = policy_parse_under(order.text, order.ceiling, &context->policy, err);
    if (rc < 0)
        return rc;
    /* A gateway that starts later denies all by itself. */
    if (policy_allows_nothing(context->policy))
        return egress.has_started_gateway ? gateway_start(err) : 0;

    rc = authorities_check(err);
    if (rc < 0)
        return rc;
    return gateway_start(err);
}

static void apply(struct span body, struct span folder, struct span environment)
{
    struct error err;
    egress.is_changing_policy = true;
    int rc = begin(body, folder, environment, &err);
    if (rc < 0) {
        finish(rc == -EPIPE ? FAILURE_NO_GATEWAY : FAILURE_REFUSED, err.message);
        return;
    }
    if (!egress.has_started_gateway) {
        finish(0, NULL);
        return;
    }
    gateway_order(ORDER_POLICY, &change.next.order);
    change.deadline = timer_new(on_overdue, NULL);
    timer_set(change.deadline, host_patience_ms());
}

bool policy_change_start(struct supervisor_client *client, struct reader *in)
{
    static const struct client_role role = { .on_gone = on_client_gone };
    struct span sandbox, folder, environment;
    struct policy_order order;
    if (!read_field(in, &sandbox) || !read_field(in, &folder) || !read_strings(in, &environment) ||
        !policy_order_decode(&(struct reader){ in->rest }, &order))
        return false;
    if (egress.is_changing_policy)
        return client_fail(client, FAILURE_OURS, "another policy is being applied");
    if (gateway_is_reconnecting())
        return client_fail(client, FAILURE_REFUSED,
                           "the sandbox's network is reconnecting: try again");
    COPY_SPAN(egress.sandbox, sandbox);
    change.client = client;
    client->role = &role;
    apply(in->rest, folder, environment);
    return true;
}

void policy_change_repeat(void)
{
    const struct policy_context *current = &egress.context;
    apply(buf_span(&current->order), span_of(current->folder), buf_span(&current->environment));
}
