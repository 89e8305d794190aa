/*
 * What Intl's constructors have in common. Opening one of ICU's formatters costs far more than
 * using it, and scripts call toLocaleString() in loops. So equal settings share one service.
 */
#pragma once

#include "worker/intl/icu.h"
#include "worker/intl/locale.h"

/* It starts the struct of each type, where its settings and then ICU's objects follow. */
struct intl_service {
    const struct service_type *type;
    size_t references;
    struct locale locale;
};

struct service_type {
    const char *name;
    size_t size;
    unsigned keywords; /* A bit for each that it heeds. */
    bool is_callable;  /* Its constructor can be called without `new`. */
    bool takes_primitives;

    /* Fills in the settings alone, which are compared as bytes. `purpose` is the type's own. */
    void (*read)(struct intl_service *service, struct intl_options *options, int purpose);
    /* Either throws or sets `status`. close() follows even then. */
    bool (*open)(struct intl_service *service, UErrorCode *status);
    void (*close)(struct intl_service *service);
    /* All of resolvedOptions() but the locale. */
    void (*describe)(const struct intl_service *service, JSValueConst out);

    /* With a name, its instances have a getter for this function, bound to them. */
    const char *bound_name;
    int bound_parameter_count;
    JSValue (*bound)(struct intl_service *service, JSValueConst *argv);

    const JSCFunctionListEntry *methods;
    size_t method_count;
};

#define SERVICE_METHODS(list) .methods = (list), .method_count = ARRAY_LEN(list)

extern const struct service_type collator_type, date_format_type, list_format_type,
    number_format_type, plural_rules_type, relative_time_type, segmenter_type;

void services_install(JSValueConst intl);

/* NULL if it threw. */
struct intl_service *service_get(const struct service_type *type, JSValueConst locales,
                                 JSValueConst options, int purpose);

void service_release(struct intl_service **service);

#define auto_service auto_with(service_release)

/* The one that an instance holds. NULL, having thrown, for any other value. */
void *service_of(JSValueConst self, const struct service_type *type);
