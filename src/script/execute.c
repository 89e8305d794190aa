/* The blocking call, on top of the state machine. */
#include "protocol/worker.h"
#include "script/api.h"
#include "script/run.h"

#include <errno.h>

static int check_handlers(const struct cordon_run_options *options, struct error *err)
{
    for (size_t i = 0; i < options->function_count; i++)
        if (!options->functions[i].handler &&
            !wire_is_bare_group(span_of(options->functions[i].name)))
            return fail(err, -EINVAL, "host function \"%s\" has no handler",
                        span_of(options->functions[i].name).data);
    if (options->module_loader && !options->module_loader->handler)
        return fail(err, -EINVAL, "the module loader has no handler");
    return 0;
}

int cordon_execute(cordon_runtime *runtime, const struct cordon_run_options *options,
                   cordon_run **out, struct cordon_error *error)
{
    struct error err;
    cordon_run *run;
    int rc = api_return(check_handlers(options, &err), &err, error);
    if (rc < 0)
        return rc;
    rc = cordon_run_start(runtime, options, &run, error);
    if (rc < 0)
        return rc;

    for (struct cordon_event event = { 0 }; event.type != CORDON_EVENT_END;) {
        runtime_wait_for_event(run, &event);
        if (event.type != CORDON_EVENT_CALL)
            continue;
        event.call->function->handler(event.call, event.call->function->data);
        /* This does nothing if the handler has answered. */
        cordon_call_lost(event.call, "The handler gave no answer.");
    }
    *out = run;
    return 0;
}
