#include "worker/modules.h"

#include "worker/calls.h"
#include "worker/compile.h"

static JSValue ask_host(enum wire_call_kind kind, const char *specifier, const char *importer)
{
    auto_value JSValue name = JS_NewString(ctx, "import");
    auto_value JSValue first = JS_NewString(ctx, specifier);
    auto_value JSValue second = importer ? JS_NewString(ctx, importer) : JS_UNDEFINED;
    return calls_make(kind, name, importer ? 2 : 1, (JSValue[]){ first, second });
}

static char *resolve(JSContext *context, const char *importer, const char *specifier, void *data)
{
    auto_value JSValue name = ask_host(CALL_RESOLVE, specifier, importer);
    if (JS_IsException(name))
        return NULL;
    auto_text struct span text = text_of(name);
    return js_strdup(context, text.data);
}

static JSModuleDef *load(JSContext *context, const char *name, void *data)
{
    auto_value JSValue source = ask_host(CALL_LOAD, name, NULL);
    if (JS_IsException(source))
        return NULL;
    auto_text struct span text = text_of(source);
    /* The context holds a reference of its own to each module. */
    auto_value JSValue module = compile(span_of(name), text, LANGUAGE_AUTO, SOURCE_MODULE);
    return JS_IsException(module) ? NULL : JS_VALUE_GET_PTR(module);
}

static JSModuleDef *refuse(JSContext *context, const char *name, void *data)
{
    JS_ThrowReferenceError(context, "cannot import '%.120s': this run has no module loader", name);
    return NULL;
}

void modules_enable(enum wire_loader loader)
{
    JS_SetModuleLoaderFunc(JS_GetRuntime(ctx), loader == LOADER_RESOLVES ? resolve : NULL,
                           loader == LOADER_NONE ? refuse : load, NULL);
}
