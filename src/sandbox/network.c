#include "sandbox/network.h"

#include "base/locate.h"
#include "base/time.h"
#include "policy/secret.h"
#include "protocol/gateway.h"
#include "sandbox/sealed.h"
#include "store/boxes.h"

#include <errno.h>

/* Only a command needs the environment, so only then does a supervisor hold it. */
static int resolve_all(const struct policy *policy, const char *folder, struct buf *values,
                       struct buf *environment, struct error *err)
{
    buf_each(&policy->sources, const struct source, source) {
        auto_buf struct buf value = { 0 };
        int rc = secret_resolve(source, folder, &value, err);
        if (rc < 0)
            return rc;
        buf_add_field(values, buf_span(&value));
        if (source->kind == SOURCE_COMMAND && !environment->len)
            for (char **variable = environ; *variable; variable++)
                strings_add(environment, *variable);
    }
    return 0;
}

int network_load_ceiling(const struct places *places, const char *tenant, struct document *out,
                         struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = tenants_read_policy(places->store, tenant, &sealed, err);
    if (rc == 0 && sealed.len && document_unseal(buf_span(&sealed), out, err) < 0)
        return fail(err, -ENOKEY,
                    "the policy of tenant %s cannot be read, so give it one again: %s", tenant,
                    err->message);
    buf_add_str(&out->text, out->text.len ? "" : POLICY_ALLOW_ALL);
    return rc == 0 && out->text.failed ? fail(err, -ENOMEM, "out of memory") : rc;
}

/* Here, so that no way of starting a tenant's sandbox can leave it out. */
static int find_ceiling(const struct places *places, const struct document *document,
                        const char *sandbox, struct document *out, struct error *err)
{
    struct box box;
    /* A gateway that lets nothing out has no use for the operator's secrets. */
    if (!sandbox || span_is(document_text(document), POLICY_DENY_ALL))
        return 0;
    int rc = boxes_find_by_id(places->store, sandbox, &box, err);
    return rc == -ENOENT ? 0 : rc ?: network_load_ceiling(places, box.tenant, out, err);
}

int network_prepare(const struct places *places, const struct document *document,
                    const char *sandbox, struct buf *request, struct error *err)
{
    auto_document struct document ceiling = { 0 };
    auto_policy struct policy *policy = NULL;
    auto_buf struct buf values = { 0 };
    auto_buf struct buf environment = { 0 };
    int rc = find_ceiling(places, document, sandbox, &ceiling, err);
    struct span folder = buf_span(ceiling.text.len ? &ceiling.folder : &document->folder);
    if (rc < 0 ||
        (rc = policy_parse_under(document_text(document), buf_span(&ceiling.text), &policy, err)) <
            0 ||
        (rc = resolve_all(policy, folder.data, &values, &environment, err)) < 0)
        return rc;
    struct policy_order order = { document_text(document),
                                  buf_span(&ceiling.text),
                                  span_of(""),
                                  span_of(""),
                                  span_is(span_of(setting("CORDON_PROXY_RESOLVES")), "1"),
                                  buf_span(&values),
                                  monotonic_us() };
    if (!policy_allows_nothing(policy)) {
        order.proxy = span_of(setting("https_proxy") ?: setting("HTTPS_PROXY"));
        order.no_proxy = span_of(setting("no_proxy") ?: setting("NO_PROXY"));
    }
    buf_add_field(request, span_of(sandbox));
    buf_add_field(request, folder);
    buf_add_field(request, buf_span(&environment));
    policy_order_encode(request, &order);
    if (request->failed || values.failed || environment.failed)
        return fail(err, -ENOMEM, "out of memory");
    return request->len > MAX_ASK_BYTES
               ? fail(err, -E2BIG, "the policy, its values and the environment exceed %d bytes",
                      MAX_ASK_BYTES)
               : 0;
}

int network_apply(const struct machine *machine, const struct buf *request, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    return exchange_ask(&exchange, machine, ASK_POLICY, request, err);
}

int network_impose(const struct places *places, const struct machine *machine,
                   const struct document *policy, const char *sandbox, struct error *err)
{
    auto_buf struct buf request = { 0 };
    return network_prepare(places, policy, sandbox, &request, err)
               ?: network_apply(machine, &request, err);
}

int network_load(const struct places *places, const char *owner, bool is_snapshot,
                 struct document *out, struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = store_read_policy(places->store, owner, is_snapshot, &sealed, err);
    if (rc < 0 || !sealed.len || document_unseal(buf_span(&sealed), out, err) == 0)
        return rc;
    return fail(err, -ENOKEY, "the policy of %s cannot be read, so give it one again: %s", owner,
                err->message);
}
