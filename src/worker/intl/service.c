#include "worker/intl/service.h"

#include "worker/channel.h"

enum {
    CACHE_SIZE = 32
};

static const struct service_type *const types[] = {
    &collator_type,     &date_format_type,   &list_format_type, &number_format_type,
    &plural_rules_type, &relative_time_type, &segmenter_type,
};

struct instance {
    struct intl_service *service;
    JSValue bound;
};

static JSClassID instance_class;
static JSValue prototypes[ARRAY_LEN(types)];

static struct cache_entry {
    struct intl_service *as_read, *opened;
} cache[CACHE_SIZE];

void service_release(struct intl_service **service)
{
    if (!*service || --(*service)->references)
        return;
    (*service)->type->close(*service);
    js_free(ctx, *service);
}

static struct intl_service *open_copy(const struct intl_service *as_read)
{
    const struct service_type *type = as_read->type;
    auto_service struct intl_service *service =
        memcpy(js_malloc(ctx, type->size), as_read, type->size);
    UErrorCode status = U_ZERO_ERROR;
    return locale_settle(&service->locale, type->keywords) && type->open(service, &status) &&
                   icu_check(status)
               ? take_pointer(&service)
               : NULL;
}

struct intl_service *service_get(const struct service_type *type, JSValueConst locales,
                                 JSValueConst given, int purpose)
{
    static size_t oldest;
    auto_service struct intl_service *as_read = js_mallocz(ctx, type->size);
    as_read->type = type;
    as_read->references = 1;
    struct intl_options options = { given, !locale_choose(locales, &as_read->locale) };
    options_begin(&options, type->takes_primitives);
    type->read(as_read, &options, purpose);
    options_end(&options);
    if (options.failed)
        return NULL;

    struct cache_entry *entry = cache;
    while (entry < cache + CACHE_SIZE && !(entry->as_read && entry->as_read->type == type &&
                                           memcmp(entry->as_read, as_read, type->size) == 0))
        entry++;
    if (entry == cache + CACHE_SIZE) {
        struct intl_service *opened = open_copy(as_read);
        if (!opened)
            return NULL;
        entry = &cache[oldest++ % CACHE_SIZE];
        service_release(&entry->as_read);
        service_release(&entry->opened);
        *entry = (struct cache_entry){ take_pointer(&as_read), opened };
    }
    entry->opened->references++;
    return entry->opened;
}

void *service_of(JSValueConst self, const struct service_type *type)
{
    const struct instance *instance = JS_GetOpaque(self, instance_class);
    if (instance && instance->service->type == type)
        return instance->service;
    JS_ThrowTypeError(ctx, "this method needs an Intl.%s", type->name);
    return NULL;
}

static JSValue construct(JSContext *context, JSValueConst target, int argc, JSValueConst *argv,
                         int at)
{
    const struct service_type *type = types[at];
    if (JS_IsUndefined(target) && !type->is_callable)
        return JS_ThrowTypeError(context, "Intl.%s must be called with new", type->name);
    auto_value JSValue prototype = prototype_for(target, prototypes[at]);
    struct intl_service *service =
        JS_IsException(prototype) ? NULL : service_get(type, ARGUMENT(0), ARGUMENT(1), 0);
    if (!service)
        return JS_EXCEPTION;
    JSValue object = JS_NewObjectProtoClass(context, prototype, instance_class);
    struct instance *instance = js_malloc(context, sizeof(*instance));
    *instance = (struct instance){ service, JS_UNDEFINED };
    JS_SetOpaque(object, instance);
    return object;
}

static JSValue resolved_options(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                                int at)
{
    const struct intl_service *service = service_of(self, types[at]);
    if (!service)
        return JS_EXCEPTION;
    JSValue out = JS_NewObject(context);
    locale_add_tag(&service->locale, out);
    service->type->describe(service, out);
    return out;
}

static JSValue call_bound(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                          int magic, JSValue *owner)
{
    const struct instance *instance = JS_GetOpaque(*owner, instance_class);
    return instance->service->type->bound(instance->service, argv);
}

static JSValue get_bound(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                         int at)
{
    if (!service_of(self, types[at]))
        return JS_EXCEPTION;
    struct instance *instance = JS_GetOpaque(self, instance_class);
    if (JS_IsUndefined(instance->bound))
        instance->bound =
            JS_NewCFunctionData(context, call_bound, types[at]->bound_parameter_count, 0, 1, &self);
    return JS_DupValue(context, instance->bound);
}

static JSValue supported_locales(JSContext *context, JSValueConst self, int argc,
                                 JSValueConst *argv)
{
    auto_value JSValue tags = tags_read(argv[0]);
    uint32_t count = 0;
    struct intl_options options = { ARGUMENT(1),
                                    JS_IsException(tags) || !length_read(tags, &count) };
    options_begin(&options, true);
    locale_read_matcher(&options);
    if (options.failed)
        return JS_EXCEPTION;
    JSValue supported = JS_NewArray(context);
    for (uint32_t i = 0; i < count; i++) {
        auto_value JSValue tag = JS_GetPropertyUint32(context, tags, i);
        auto_text struct span text = text_of(tag);
        if (locale_is_available(text.data))
            array_push(supported, take_value(&tag));
    }
    return supported;
}

static void instance_finalize(JSRuntime *runtime, JSValue object)
{
    struct instance *instance = JS_GetOpaque(object, instance_class);
    service_release(&instance->service);
    JS_FreeValueRT(runtime, instance->bound);
    js_free_rt(runtime, instance);
}

static void instance_mark(JSRuntime *runtime, JSValueConst object, JS_MarkFunc *mark)
{
    const struct instance *instance = JS_GetOpaque(object, instance_class);
    if (instance)
        JS_MarkValue(runtime, instance->bound, mark);
}

static void install(JSValueConst intl, int at)
{
    static const JSCFunctionListEntry statics[] = {
        JS_CFUNC_DEF("supportedLocalesOf", 1, supported_locales),
    };
    const struct service_type *type = types[at];
    JSValue prototype = prototypes[at] = JS_NewObject(ctx);
    JSValue constructor =
        JS_NewCFunctionMagic(ctx, construct, type->name, 0, JS_CFUNC_constructor_or_func_magic, at);
    JS_SetConstructor(ctx, constructor, prototype);
    JS_SetPropertyFunctionList(ctx, constructor, statics, ARRAY_LEN(statics));
    define_hidden(intl, type->name, constructor);

    JS_SetPropertyFunctionList(ctx, prototype, type->methods, (int)type->method_count);
    define_hidden(prototype, "resolvedOptions",
                  JS_NewCFunctionMagic(ctx, resolved_options, "resolvedOptions", 0,
                                       JS_CFUNC_generic_magic, at));
    if (!type->bound_name)
        return;
    auto_buf struct buf name = { 0 };
    buf_printf(&name, "get %s", type->bound_name);
    auto_atom JSAtom atom = JS_NewAtom(ctx, type->bound_name);
    JS_DefinePropertyGetSet(
        ctx, prototype, atom,
        JS_NewCFunctionMagic(ctx, get_bound, buf_span(&name).data, 0, JS_CFUNC_generic_magic, at),
        JS_UNDEFINED, JS_PROP_CONFIGURABLE);
}

void services_install(JSValueConst intl)
{
    static const JSClassDef definition = { "Object", .finalizer = instance_finalize,
                                           .gc_mark = instance_mark };
    require(JS_NewClass(JS_GetRuntime(ctx), JS_NewClassID(&instance_class), &definition) == 0);
    for (size_t i = 0; i < ARRAY_LEN(types); i++)
        install(intl, (int)i);
}
