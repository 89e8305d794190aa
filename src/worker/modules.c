#include "worker/modules.h"

#include "base/text.h"
#include "worker/calls.h"
#include "worker/channel.h"
#include "worker/compile.h"
#include "worker/exact_json.h"
#include "worker/hints.h"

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

/* 1 for `with { type: "json" }`, 0 for no attributes, and -1, having thrown, for any others. */
static int wants_json(JSValueConst attributes)
{
    auto_keys struct keys keys = { 0 };
    auto_buf struct buf type = { 0 };
    if (JS_IsObject(attributes) && !keys_read(&keys, attributes, JS_GPN_STRING_MASK))
        return -1;
    if (keys.count == 0 || (keys.count == 1 && property_add_text(&type, attributes, "type") &&
                            span_is(buf_span(&type), "json")))
        return (int)keys.count;
    JS_ThrowSyntaxError(ctx, "the only import attribute is type: \"json\"");
    return -1;
}

static int check_attributes(JSContext *context, void *data, JSValueConst attributes)
{
    return wants_json(attributes) < 0 ? -1 : 0;
}

static int export_json(JSContext *context, JSModuleDef *module)
{
    return JS_SetModuleExport(context, module, "default",
                              JS_GetModulePrivateValue(context, module));
}

static JSModuleDef *json_module(const char *name, struct span text)
{
    JSValue value = exact_json_parse(text, name);
    if (JS_IsException(value))
        return NULL;
    JSModuleDef *module = JS_NewCModule(ctx, name, export_json);
    JS_AddModuleExport(ctx, module, "default");
    JS_SetModulePrivateValue(ctx, module, value);
    return module;
}

static JSModuleDef *load(JSContext *context, const char *name, void *data, JSValueConst attributes)
{
    auto_value JSValue source = ask_host(CALL_LOAD, name, NULL);
    if (JS_IsException(source))
        return NULL;
    auto_text struct span text = text_of(source);
    if (wants_json(attributes) > 0)
        return json_module(name, text_skip_bom(text));
    /* The context holds a reference of its own to each module. */
    auto_value JSValue module = compile(span_of(name), text, LANGUAGE_AUTO, SOURCE_MODULE);
    return JS_IsException(module) ? NULL : JS_VALUE_GET_PTR(module);
}

static JSModuleDef *refuse(JSContext *context, const char *name, void *data,
                           JSValueConst attributes)
{
    auto_buf struct buf message = { 0 };
    buf_printf(
        &message,
        "cannot import '%.*s': modules are unavailable, since this run has no module loader.",
        SPAN_ARGS(utf8_cut(span_of(name), 120)));
    hints_add_functions(&message);
    require_memory(!message.failed);
    JS_ThrowReferenceError(context, "%s", "");
    exception_set_message(buf_span(&message));
    return NULL;
}

void modules_enable(enum wire_loader loader)
{
    JS_SetModuleLoaderFunc2(JS_GetRuntime(ctx), loader == LOADER_RESOLVES ? resolve : NULL,
                            loader == LOADER_NONE ? refuse : load, check_attributes, NULL);
}
