#include "worker/intl/intl.h"
#include "worker/intl/service.h"

#include <unicode/ubrk.h>

struct segmenter {
    struct intl_service service;
    const struct choice *granularity;
    UBreakIterator *breaks;
};

/* The segments of one string, or an iterator over them. */
struct segments {
    JSValue input;
    struct wide text;
    UBreakIterator *breaks;
    bool has_words;
    int32_t next;
};

static JSClassID segments_class, iterator_class;

static const struct choice granularities[] = { { "grapheme", .value = UBRK_CHARACTER },
                                               { "word", .value = UBRK_WORD },
                                               { "sentence", .value = UBRK_SENTENCE },
                                               { 0 } };

static void read_settings(struct intl_service *service, struct intl_options *options, int purpose)
{
    locale_read_matcher(options);
    ((struct segmenter *)service)->granularity =
        option_choice(options, "granularity", granularities, granularities);
}

static bool open_breaks(struct intl_service *service, UErrorCode *status)
{
    struct segmenter *it = (struct segmenter *)service;
    it->breaks = ubrk_open((UBreakIteratorType)it->granularity->value,
                           locale_id(&service->locale).text, NULL, 0, status);
    return true;
}

static void close_breaks(struct intl_service *service)
{
    ubrk_close(((struct segmenter *)service)->breaks);
}

static void describe(const struct intl_service *service, JSValueConst out)
{
    resolved_add_choice(out, "granularity", ((const struct segmenter *)service)->granularity);
}

static JSValue segments_new(JSClassID class, JSValueConst input, const UBreakIterator *breaks,
                            bool has_words)
{
    UErrorCode status = U_ZERO_ERROR;
    auto_value JSValue object = JS_NewObjectClass(ctx, (int)class);
    struct segments *it = js_malloc(ctx, sizeof(*it));
    *it = (struct segments){ JS_DupValue(ctx, input), wide_of(input), ubrk_clone(breaks, &status),
                             has_words };
    JS_SetOpaque(object, it);
    if (it->breaks)
        ubrk_setText(it->breaks, it->text.data, it->text.len, &status);
    return icu_check(status) ? take_value(&object) : JS_EXCEPTION;
}

static void segments_finalize(JSRuntime *runtime, JSValue object)
{
    struct segments *it = JS_GetAnyOpaque(object, &(JSClassID){ 0 });
    ubrk_close(it->breaks);
    wide_free(&it->text);
    JS_FreeValueRT(runtime, it->input);
    js_free_rt(runtime, it);
}

static JSValue segment(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    const struct segmenter *it = service_of(self, &segmenter_type);
    auto_value JSValue input = it ? JS_ToString(context, argv[0]) : JS_EXCEPTION;
    if (!it || JS_IsException(input))
        return JS_EXCEPTION;
    return segments_new(segments_class, input, it->breaks, choice_is(it->granularity, "word"));
}

/* The one that starts here. It sets `next` to its end. */
static JSValue segment_at(struct segments *it, int32_t start)
{
    it->next = ubrk_following(it->breaks, start);
    JSValue data = JS_NewObject(ctx);
    define_plain(data, "segment", string_of_units(it->text.data + start, it->next - start));
    define_plain(data, "index", JS_NewInt32(ctx, start));
    define_plain(data, "input", JS_DupValue(ctx, it->input));
    if (it->has_words)
        define_plain(data, "isWordLike",
                     JS_NewBool(ctx, ubrk_getRuleStatus(it->breaks) >= UBRK_WORD_NONE_LIMIT));
    return data;
}

static JSValue containing(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    struct segments *it = JS_GetOpaque2(context, self, segments_class);
    double index;
    if (!it || JS_ToFloat64(context, &index, argv[0]) < 0)
        return JS_EXCEPTION;
    if (index <= -1 || index >= it->text.len || !it->text.len)
        return JS_UNDEFINED;
    int32_t at = index > 0 ? (int32_t)index : 0;
    return segment_at(it, ubrk_preceding(it->breaks, ubrk_following(it->breaks, at)));
}

static JSValue begin_iterating(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    const struct segments *it = JS_GetOpaque2(context, self, segments_class);
    return it ? segments_new(iterator_class, it->input, it->breaks, it->has_words) : JS_EXCEPTION;
}

static JSValue next_segment(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                            int *is_done, int magic)
{
    struct segments *it = JS_GetOpaque2(context, self, iterator_class);
    *is_done = it && it->next >= it->text.len;
    if (!it)
        return JS_EXCEPTION;
    return *is_done ? JS_UNDEFINED : segment_at(it, it->next);
}

void segments_install(void)
{
    static const JSClassDef definition = { "Segments", .finalizer = segments_finalize };
    static const JSCFunctionListEntry of_segments[] = {
        JS_CFUNC_DEF("containing", 1, containing),
        JS_CFUNC_DEF("[Symbol.iterator]", 0, begin_iterating),
    };
    static const JSCFunctionListEntry of_iterator[] = {
        JS_ITERATOR_NEXT_DEF("next", 0, next_segment, 0),
        TAG_DEF("Segmenter String Iterator"),
    };
    auto_value JSValue parent = engine_evaluate("Iterator.prototype");
    class_define(&segments_class, &definition, JS_NewObject(ctx), of_segments,
                 ARRAY_LEN(of_segments));
    class_define(&iterator_class, &definition, JS_NewObjectProto(ctx, parent), of_iterator,
                 ARRAY_LEN(of_iterator));
}

static const JSCFunctionListEntry methods[] = {
    JS_CFUNC_DEF("segment", 1, segment),
    TAG_DEF("Intl.Segmenter"),
};

const struct service_type segmenter_type = {
    "Segmenter",           sizeof(struct segmenter), .read = read_settings,    .open = open_breaks,
    .close = close_breaks, .describe = describe,     SERVICE_METHODS(methods),
};
