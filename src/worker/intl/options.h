/*
 * Reading an object of options, in the order and with the conversions of ECMA-402. Once one has
 * thrown, the rest read nothing and give their fallbacks, so a reader checks once, at its end.
 */
#pragma once

#include "worker/builtin.h"

struct intl_options {
    JSValueConst object; /* It may be undefined. */
    bool failed;
    const char *absent[32]; /* Those that were read and found undefined. */
    size_t absent_count;
};

/* One value of an option, with what it means to ICU. A list of them ends with a NULL name. */
struct choice {
    const char *name;
    const char *stem; /* Its spelling in an ICU skeleton. */
    int value;
};

static inline bool choice_is(const struct choice *choice, const char *name)
{
    return choice && strcmp(choice->name, name) == 0;
}

/* NULL if it is not in the list. */
const struct choice *choice_named(const struct choice *list, struct span name);

enum {
    UNSET = -1
};

/* The older services take any value but null, and the newer ones only an object. */
void options_begin(struct intl_options *options, bool takes_primitives);

/* Refuses a key such as `timezone`, which is an absent option's name in another case. */
void options_end(struct intl_options *options);

/* `thrower` is such as JS_ThrowRangeError. */
#define options_refuse(options, thrower, ...)                                                      \
    ((options)->failed ? (void)0 : (void)((options)->failed = true, thrower(ctx, __VA_ARGS__)))

JSValue option_value(struct intl_options *options, const char *name);

/* `data` is NULL if it is undefined. It needs auto_text. */
struct span option_text(struct intl_options *options, const char *name);

const struct choice *option_choice(struct intl_options *options, const char *name,
                                   const struct choice *list, const struct choice *fallback);

/* 0, 1 or UNSET. */
int option_flag(struct intl_options *options, const char *name);

/* A whole number, or UNSET. */
int option_number(struct intl_options *options, const char *name, int min, int max);

/* The same, for a value that has been read. */
int option_to_number(struct intl_options *options, const char *name, JSValueConst value, int min,
                     int max);

/* For resolvedOptions(). Each adds nothing for NULL, an empty text or UNSET. */
void resolved_add_text(JSValueConst out, const char *name, const char *text);
void resolved_add_choice(JSValueConst out, const char *name, const struct choice *choice);
void resolved_add_number(JSValueConst out, const char *name, int number);
