#include "worker/intl/digits.h"
#include "worker/intl/number_writer.h"
#include "worker/intl/service.h"

#include <unicode/upluralrules.h>

struct plural_rules {
    struct intl_service service;
    const struct choice *type;
    struct digits digits;
    struct number_writer writer;
    UPluralRules *rules;
};

static const struct choice types[] = { { "cardinal", .value = UPLURAL_TYPE_CARDINAL },
                                       { "ordinal", .value = UPLURAL_TYPE_ORDINAL },
                                       { 0 } };

static void read_settings(struct intl_service *service, struct intl_options *options, int purpose)
{
    struct plural_rules *it = (struct plural_rules *)service;
    locale_read_matcher(options);
    it->type = option_choice(options, "type", types, types);
    digits_read_notation(&it->digits, options);
    digits_read_compact_display(&it->digits, options);
    digits_read(&it->digits, options, 0, 3);
}

static bool open_rules(struct intl_service *service, UErrorCode *status)
{
    struct plural_rules *it = (struct plural_rules *)service;
    struct locale_id id = locale_id(&service->locale);
    auto_buf struct buf skeleton = { 0 };
    digits_add_stems(&it->digits, &skeleton);
    writer_open(&it->writer, &skeleton, id.text, status);
    it->rules = uplrules_openForType(id.text, (UPluralType)it->type->value, status);
    return true;
}

static void close_rules(struct intl_service *service)
{
    struct plural_rules *it = (struct plural_rules *)service;
    writer_close(&it->writer);
    uplrules_close(it->rules);
}

static JSValue list_categories(const UPluralRules *rules)
{
    static const char *const order[] = { "zero", "one", "two", "few", "many", "other" };
    JSValue categories = JS_NewArray(ctx);
    for (size_t i = 0; i < ARRAY_LEN(order); i++) {
        auto_enumeration UEnumeration *list =
            uplrules_getKeywords(rules, &(UErrorCode){ U_ZERO_ERROR });
        for (const char *name; (name = enumeration_next(list));)
            if (strcmp(name, order[i]) == 0)
                array_push(categories, JS_NewString(ctx, name));
    }
    return categories;
}

static void describe(const struct intl_service *service, JSValueConst out)
{
    const struct plural_rules *it = (const struct plural_rules *)service;
    resolved_add_choice(out, "type", it->type);
    digits_describe_notation(&it->digits, out);
    digits_describe_counts(&it->digits, out);
    define_plain(out, "pluralCategories", list_categories(it->rules));
    digits_describe_rounding(&it->digits, out);
}

static JSValue select_category(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                               int is_range)
{
    UErrorCode status = U_ZERO_ERROR;
    struct plural_rules *it = service_of(self, &plural_rules_type);
    auto_amount struct amount amount = { 0 };
    struct icu_text name;
    if (!it || !(is_range ? writer_write_range(&it->writer, argv, &status)
                          : amount_read(argv[0], &amount)))
        return JS_EXCEPTION;
    if (is_range) {
        name.len = uplrules_selectForRange(it->rules, it->writer.range, name.data, SHORT_TEXT_UNITS,
                                           &status);
    } else {
        writer_write(&it->writer, &amount, &status);
        name.len = uplrules_selectFormatted(it->rules, it->writer.number, name.data,
                                            SHORT_TEXT_UNITS, &status);
    }
    return icu_check(status) ? string_of_units(name.data, name.len) : JS_EXCEPTION;
}

static const JSCFunctionListEntry methods[] = {
    JS_CFUNC_MAGIC_DEF("select", 1, select_category, false),
    JS_CFUNC_MAGIC_DEF("selectRange", 2, select_category, true),
    TAG_DEF("Intl.PluralRules"),
};

const struct service_type plural_rules_type = {
    "PluralRules",         sizeof(struct plural_rules), .takes_primitives = true,
    .read = read_settings, .open = open_rules,          .close = close_rules,
    .describe = describe,  SERVICE_METHODS(methods),
};
