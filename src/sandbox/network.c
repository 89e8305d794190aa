#include "sandbox/network.h"

#include "base/locate.h"
#include "base/time.h"
#include "policy/secret.h"
#include "protocol/gateway.h"
#include "protocol/supervisor.h"

static void add_variable(struct buf *environment, const char *name)
{
    const char *value = getenv(name);
    if (value)
        buf_printf(environment, "%s=%s%c", name, value, '\0');
}

/*
 * A supervisor holds only the variables that the policy needs: to renew a value, or to be applied
 * again when a connection wakes the sandbox. A command may need any.
 */
static void list_variables(const struct policy *policy, struct buf *environment)
{
    static const char *const of_proxy[] = { "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY",
                                            "CORDON_PROXY_RESOLVES" };
    bool has_command = false;
    buf_each(&policy->sources, const struct source, source)
        has_command |= source->kind == SOURCE_COMMAND;
    if (has_command) {
        for (char **variable = environ; *variable; variable++)
            strings_add(environment, *variable);
        return;
    }
    buf_each(&policy->sources, const struct source, source)
        if (source->kind == SOURCE_ENV)
            add_variable(environment, source->text);
    for (size_t i = 0; !policy_allows_nothing(policy) && i < ARRAY_LEN(of_proxy); i++)
        add_variable(environment, of_proxy[i]);
}

static int resolve_all(const struct policy *policy, const char *folder, struct buf *values,
                       struct error *err)
{
    buf_each(&policy->sources, const struct source, source) {
        auto_buf struct buf value = { 0 };
        int rc = secret_resolve(source, folder, &value, err);
        if (rc < 0)
            return rc;
        buf_add_field(values, buf_span(&value));
    }
    return 0;
}

int network_prepare(const struct document *document, const struct document *ceiling,
                    const char *sandbox, struct buf *request, struct error *err)
{
    struct span ceiling_text = ceiling ? buf_span(&ceiling->text) : span_of("");
    auto_policy struct policy *policy = NULL;
    int rc = policy_parse_under(document_text(document), ceiling_text, &policy, err);
    if (rc < 0)
        return rc;

    /* Under a ceiling, only that can have a reference. */
    struct span folder = buf_span(ceiling_text.len ? &ceiling->folder : &document->folder);
    auto_buf struct buf values = { 0 };
    auto_buf struct buf environment = { 0 };
    rc = resolve_all(policy, folder.data, &values, err);
    if (rc < 0)
        return rc;

    list_variables(policy, &environment);
    struct policy_order order = { document_text(document),
                                  ceiling_text,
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
        return fail_memory(err);
    if (request->len > MAX_ASK_BYTES)
        return fail(err, ERR_TOO_LARGE,
                    "the policy, its values and the environment exceed %d bytes", MAX_ASK_BYTES);
    return 0;
}
