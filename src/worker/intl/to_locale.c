/* The methods of other built-ins that take a locale. */
#include "worker/channel.h"
#include "worker/intl/date_pattern.h"
#include "worker/intl/intl.h"
#include "worker/intl/service.h"

#include <math.h>
#include <unicode/ustring.h>

static JSValue use_service(const struct service_type *type, int purpose, JSValueConst *values,
                           int argc, JSValueConst *argv)
{
    auto_service struct intl_service *service =
        service_get(type, ARGUMENT(0), ARGUMENT(1), purpose);
    return service ? type->bound(service, values) : JS_EXCEPTION;
}

static JSValue number_to_text(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                              int kind)
{
    auto_value JSValue number = object_unbox(self, (enum object_kind)kind);
    return JS_IsException(number) ? number
                                  : use_service(&number_format_type, 0, &number, argc, argv);
}

static JSValue date_to_text(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                            int purpose)
{
    double ms;
    if (!date_read(self, &ms))
        return JS_EXCEPTION;
    if (isnan(ms))
        return JS_NewString(context, "Invalid Date");
    return use_service(&date_format_type, purpose, (JSValue[]){ JS_NewFloat64(context, ms) }, argc,
                       argv);
}

static JSValue this_string(JSValueConst self)
{
    return JS_IsUndefined(self) || JS_IsNull(self)
               ? JS_ThrowTypeError(ctx, "this method needs a string")
               : JS_ToString(ctx, self);
}

static JSValue compare(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_value JSValue left = this_string(self);
    auto_value JSValue right = JS_IsException(left) ? left : JS_ToString(context, argv[0]);
    if (JS_IsException(right))
        return JS_EXCEPTION;
    return use_service(&collator_type, 0, (JSValue[]){ left, right }, argc - 1, argv + 1);
}

static JSValue change_case(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                           int to_upper)
{
    auto_value JSValue string = this_string(self);
    struct locale locale;
    if (JS_IsException(string) || !locale_choose(ARGUMENT(0), &locale))
        return JS_EXCEPTION;
    icu_start();
    __auto_type change = to_upper ? u_strToUpper : u_strToLower;
    auto_wide struct wide text = wide_of(string);
    auto_wide struct wide changed = { 0 };
    UErrorCode status = U_ZERO_ERROR;
    changed.len = change(NULL, 0, text.data, text.len, locale.base, &(UErrorCode){ U_ZERO_ERROR });
    changed.data = js_malloc(context, ((size_t)changed.len + 1) * sizeof(UChar));
    change(changed.data, changed.len, text.data, text.len, locale.base, &status);
    return icu_check(status) ? string_of_units(changed.data, changed.len) : JS_EXCEPTION;
}

static bool add_item(struct buf *out, JSValueConst item, JSValueConst *arguments)
{
    if (JS_IsUndefined(item) || JS_IsNull(item))
        return true;
    auto_value JSValue result =
        JS_IsException(item) ? item : method_call(item, "toLocaleString", 2, arguments);
    auto_text struct span text = JS_IsException(result) ? (struct span){ 0 } : text_of(result);
    if (text.data)
        buf_add_span(out, text);
    return text.data;
}

/* The lists that are being written, from the innermost out. */
static struct open_list {
    JSValueConst list;
    struct open_list *outer;
} * innermost;

static JSValue join_items(JSValueConst list, uint32_t count, JSValueConst *arguments)
{
    auto_buf struct buf out = { 0 };
    for (uint32_t i = 0; i < count; i++) {
        auto_value JSValue item = JS_GetPropertyUint32(ctx, list, i);
        buf_add_str(&out, i ? "," : "");
        if (!add_item(&out, item, arguments))
            return JS_EXCEPTION;
        require_memory(!out.failed);
    }
    return string_of(buf_span(&out));
}

/* QuickJS's own passes on no arguments. */
static JSValue list_to_text(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                            int is_typed)
{
    uint32_t count;
    size_t bytes;
    if (is_typed) {
        auto_value JSValue buffer = typed_array_buffer(self, NULL, &bytes);
        if (JS_IsException(buffer))
            return JS_EXCEPTION;
        count = (uint32_t)(bytes / view_types[object_kind(self) - OBJECT_VIEW].element_bytes);
    } else if (!length_read(self, &count)) {
        return JS_EXCEPTION;
    }
    for (const struct open_list *open = innermost; open; open = open->outer)
        if (JS_StrictEq(context, open->list, self))
            return JS_NewString(context, "");
    struct open_list open = { self, innermost };
    innermost = &open;
    JSValue text = join_items(self, count, (JSValue[]){ ARGUMENT(0), ARGUMENT(1) });
    innermost = open.outer;
    return text;
}

void to_locale_install(void)
{
    static const struct {
        const char *owner;
        JSCFunctionListEntry method;
    } methods[] = {
        { "Number", JS_CFUNC_MAGIC_DEF("toLocaleString", 0, number_to_text, OBJECT_NUMBER) },
        { "BigInt", JS_CFUNC_MAGIC_DEF("toLocaleString", 0, number_to_text, OBJECT_BIGINT) },
        { "Date", JS_CFUNC_MAGIC_DEF("toLocaleString", 0, date_to_text, FOR_DATE_AND_TIME) },
        { "Date", JS_CFUNC_MAGIC_DEF("toLocaleDateString", 0, date_to_text, FOR_DATE) },
        { "Date", JS_CFUNC_MAGIC_DEF("toLocaleTimeString", 0, date_to_text, FOR_TIME) },
        { "String", JS_CFUNC_DEF("localeCompare", 1, compare) },
        { "String", JS_CFUNC_MAGIC_DEF("toLocaleLowerCase", 0, change_case, false) },
        { "String", JS_CFUNC_MAGIC_DEF("toLocaleUpperCase", 0, change_case, true) },
        { "Array", JS_CFUNC_MAGIC_DEF("toLocaleString", 0, list_to_text, false) },
        { "Int8Array.__proto__", JS_CFUNC_MAGIC_DEF("toLocaleString", 0, list_to_text, true) },
    };
    for (size_t i = 0; i < ARRAY_LEN(methods); i++) {
        auto_value JSValue owner = engine_evaluate(methods[i].owner);
        auto_value JSValue prototype = JS_GetPropertyStr(ctx, owner, "prototype");
        methods_replace(prototype, &methods[i].method, 1);
    }
}
