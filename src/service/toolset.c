#include "service/toolset.h"

#include "base/log.h"
#include "service/context.h"
#include "tools/tools_file.h"

static void toolset_free(struct work *work)
{
    auto_free struct toolset *toolset = work_owner(work, struct toolset);
    tools_free(&toolset->own);
}

void toolset_release(struct toolset **place)
{
    struct toolset *toolset = take_pointer(place);
    if (!toolset || --toolset->use_count)
        return;

    /* On another thread if it can, since it waits for the MCP servers to end. */
    toolset->work.run = toolset_free;
    if (!thread_pool_run(&toolset->work))
        toolset_free(&toolset->work);
}

struct toolset *toolset_acquire(struct service *service)
{
    pthread_mutex_lock(&service->lock);
    struct toolset *toolset = service->toolset;
    toolset->use_count++;
    pthread_mutex_unlock(&service->lock);
    return toolset;
}

static void replace(struct service *service, struct toolset *toolset)
{
    pthread_mutex_lock(&service->lock);
    struct toolset *earlier = service->toolset;
    service->toolset = toolset;
    pthread_mutex_unlock(&service->lock);
    toolset_release(&earlier);
}

void toolset_lend(struct service *service, const struct tools *tools)
{
    static struct toolset lent = { .use_count = 1 };
    lent.tools = tools;
    replace(service, &lent);
}

/* A mistyped name takes a tool from its tenant. One warning is enough to lead to the file. */
static void warn_of_unknown_tenant(struct service *service, const struct tools *tools)
{
    auto_context struct context context = { 0 };
    struct error err;
    if (context_open_own(&context, service, &err) < 0)
        return;

    for (size_t i = 0; i < tools->count; i++) {
        struct span names = buf_span(&tool_tenants(tools->functions[i].data)->names);
        for (const char *name; (name = strings_next(&names));) {
            if (tenant_row_find(context.store, name, &(struct tenant){ 0 }, &err) != ERR_NOT_FOUND)
                continue;
            error_format(&err, 0, "%s: %s", tools->functions[i].name, err.message);
            log_message("warn", "tools", NULL, err.message);
            return;
        }
    }
}

int toolset_load(struct service *service, const char *path, struct error *err)
{
    struct toolset *toolset = malloc(sizeof(*toolset));
    if (!toolset)
        return fail_memory(err);

    *toolset = (struct toolset){ &toolset->own, TOOLS_NONE, .use_count = 1 };
    if (path && tools_load(&toolset->own, path, err) < 0) {
        toolset_free(&toolset->work);
        return ERR_INVALID;
    }

    /* They have been listed, and each tenant gets its own. */
    tools_rest(&toolset->own);
    if (toolset->own.warnings.len)
        log_message("warn", "tools", NULL, toolset->own.warnings.data);
    warn_of_unknown_tenant(service, &toolset->own);
    replace(service, toolset);
    return 0;
}
