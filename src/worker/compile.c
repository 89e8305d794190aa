/* Compiles a script or a module, as JavaScript or TypeScript, and maps positions back to it. */
#include "worker/compile.h"

#include "base/text.h"
#include "worker/accessors.h"
#include "worker/channel.h"
#include "worker/fence.h"
#include "worker/hints.h"
#include "worker/shape.h"
#include "worker/typescript/edit.h"

#include <errno.h>

/*
 * A function declaration is created on entry to its block, so this hands over the function by
 * throwing it before any statement can run, even one from a source that closed the braces. Such a
 * source then shows by the function's text being shorter than what was wrapped.
 */
#define BODY_BLOCK "{throw __cordon;"
#define BODY_OPEN BODY_BLOCK "async function __cordon(){"
#define BODY_CLOSE "\n}}"

enum {
    OPEN_COLUMNS = sizeof(BODY_OPEN) - 1
};

struct compile_unit {
    struct compile_unit *next;
    char *name;
    bool is_module;
    struct span source;
    /* The rewrites between the source and the code, in their order. Any of them may be empty. */
    struct stripped parsable, stripped, joined, returning;
};

/* The main unit is the run's own source, which is compiled before any other. */
static struct compile_unit *units, *main_unit;

static bool span_ends(struct span text, const char *suffix)
{
    size_t len = strlen(suffix);
    return text.len >= len && span_is(span_skip(text, text.len - len), suffix);
}

static const struct compile_unit *unit_ending(struct span text)
{
    const struct compile_unit *best = NULL;
    for (const struct compile_unit *unit = units; unit; unit = unit->next)
        if (span_ends(text, unit->name) && (!best || strlen(unit->name) > strlen(best->name)))
            best = unit;
    return best;
}

bool compile_has_added_return(void)
{
    return main_unit->returning.code.len > 0;
}

struct span compile_main_source(void)
{
    return main_unit->stripped.code.len ? buf_span(&main_unit->stripped.code) : main_unit->source;
}

struct site compile_site(struct span text, struct position at)
{
    struct span rest = unit_ending(text)->source, line = { "", 0 };
    for (uint32_t number = 0; number < at.line; number++)
        span_cut(&rest, '\n', &line);
    struct span after = line;
    for (uint32_t column = 1; column < at.column && after.len; column++)
        utf8_next(&after, &(uint32_t){ 0 });
    return (struct site){ { line.data, line.len - after.len }, after };
}

bool compile_locate(struct span text, struct position *at)
{
    const struct compile_unit *best = unit_ending(text);
    if (!best)
        return false;
    if (!best->is_module && at->line == 1)
        at->column = at->column > OPEN_COLUMNS ? at->column - OPEN_COLUMNS : 1;
    at->column = stripped_source_column(&best->returning, *at);
    at->column = stripped_source_column(&best->joined, *at);
    at->column = stripped_source_column(&best->stripped, *at);
    at->column = stripped_source_column(&best->parsable, *at);
    return true;
}

static struct position position_at(struct span code, size_t offset)
{
    code.len = MIN(code.len, offset);
    return position_after((struct position){ 1, 1 }, code);
}

/* Throws the error as QuickJS would have, counting the wrapper's columns. */
static JSValue throw_syntax_error(const struct compile_unit *unit, struct position at,
                                  const char *message)
{
    JS_ThrowSyntaxError(ctx, "%s", message);
    JSValue error = JS_GetException(ctx);
    if (!unit->is_module && at.line == 1)
        at.column += OPEN_COLUMNS;
    auto_buf struct buf frame = { 0 };
    buf_printf(&frame, "    at %s:%u:%u\n", unit->name, at.line, at.column);
    define_hidden(error, "stack", string_of(buf_span(&frame)));
    define_hidden(error, "fileName", JS_NewString(ctx, unit->name));
    define_hidden(error, "lineNumber", JS_NewUint32(ctx, at.line));
    define_hidden(error, "columnNumber", JS_NewUint32(ctx, at.column));
    return JS_Throw(ctx, error);
}

/* Where this unit failed to parse, or line 0 if the error is about something else. */
static struct position error_position(const struct compile_unit *unit, JSValueConst error)
{
    struct position at = { 0 };
    auto_buf struct buf file_name = { 0 };
    if (!property_add_text(&file_name, error, "fileName") ||
        !span_is(buf_span(&file_name), unit->name))
        return at;
    auto_value JSValue line = JS_GetPropertyStr(ctx, error, "lineNumber");
    auto_value JSValue column = JS_GetPropertyStr(ctx, error, "columnNumber");
    JS_ToUint32(ctx, &at.line, line);
    JS_ToUint32(ctx, &at.column, column);
    if (!unit->is_module && at.line == 1)
        at.column -= MIN(at.column, (uint32_t)OPEN_COLUMNS);
    return at;
}

static JSValue compile_body(const struct compile_unit *unit, struct span code)
{
    auto_buf struct buf wrapped = { 0 };
    buf_add_str(&wrapped, BODY_OPEN);
    buf_add_span(&wrapped, code);
    buf_add_str(&wrapped, BODY_CLOSE);
    require_memory(!wrapped.failed);
    require(
        JS_IsException(JS_Eval(ctx, wrapped.data, wrapped.len, unit->name, JS_EVAL_TYPE_GLOBAL)));
    auto_value JSValue thrown = JS_GetException(ctx);

    if (!JS_IsFunction(ctx, thrown)) {
        struct position end = position_at(code, text_trim_end(code).len);
        if (error_position(unit, thrown).line > end.line)
            return throw_syntax_error(unit, end, "unexpected end of source: check its brackets");
        /* The whole source is in a function, unless it has closed it. */
        auto_buf struct buf message = { 0 };
        property_add_text(&message, thrown, "message");
        if (span_is(buf_span(&message), "return not in a function"))
            define_hidden(thrown, "message", JS_NewString(ctx, "unmatched '}' before this return"));
        return JS_Throw(ctx, take_value(&thrown));
    }

    auto_value JSValue own_source = intrinsic_call(FUNCTION_TO_STRING, thrown, 0, NULL);
    if (JS_IsException(own_source))
        return JS_EXCEPTION;
    auto_text struct span text = text_of(own_source);
    size_t closed_at = strlen(BODY_BLOCK) + text.len - OPEN_COLUMNS - 1;
    if (closed_at != code.len + 1)
        return throw_syntax_error(unit, position_at(code, closed_at), "unmatched '}'");
    JS_DefinePropertyValueStr(ctx, thrown, "name", JS_NewString(ctx, ""), JS_PROP_CONFIGURABLE);
    return take_value(&thrown);
}

static JSValue compile_returning_body(struct compile_unit *unit, struct span code)
{
    if (!has_old_ledger && shape_add_return(code, &unit->returning)) {
        JSValue body = compile_body(unit, buf_span(&unit->returning.code));
        if (!JS_IsException(body))
            return body;
        /* Any error is to be about what the author wrote. */
        discard_exception();
        stripped_free(&unit->returning);
    }
    return compile_body(unit, code);
}

/* A NUL follows `code`. */
static JSValue compile_javascript(struct compile_unit *unit, struct span code)
{
    stripped_free(&unit->joined);
    if (!has_old_ledger && accessors_join(code, &unit->joined))
        code = buf_span(&unit->joined.code);
    if (!unit->is_module)
        return compile_returning_body(unit, code);
    return JS_Eval(ctx, code.data, code.len, unit->name,
                   JS_EVAL_TYPE_MODULE | JS_EVAL_FLAG_COMPILE_ONLY);
}

/* Valid JavaScript means the same in TypeScript, except where "<" and ">" could enclose types. */
static bool may_have_type_arguments(struct span source)
{
    const char *end = source.data + source.len;
    const char *at = memchr(source.data, '<', source.len);
    while (at && (at = memchr(at + 1, '>', (size_t)(end - at - 1))))
        if (at[-1] != '=')
            return true;
    return false;
}

static JSValue compile_typescript(struct compile_unit *unit, struct span source, bool or_javascript)
{
    /* Compiling a module loads its imports, so a module gets only one try. */
    if (!unit->is_module && !may_have_type_arguments(source)) {
        JSValue code = compile_javascript(unit, source);
        if (!JS_IsException(code))
            return code;
        discard_exception();
    }

    struct syntax_error error;
    int rc = typescript_strip(source, unit->is_module, &unit->stripped, &error);
    require_memory(rc != -ENOMEM);
    if (rc == 0) {
        JSValue code = compile_javascript(unit, buf_span(&unit->stripped.code));
        if (!JS_IsException(code) || unit->is_module || !or_javascript)
            return code;
        auto_value JSValue thrown = JS_GetException(ctx);
        code = compile_javascript(unit, source);
        if (JS_IsException(code))
            return JS_Throw(ctx, take_value(&thrown));
        stripped_free(&unit->stripped);
        return code;
    }

    stripped_free(&unit->stripped);
    if (or_javascript) {
        JSValue code = compile_javascript(unit, source);
        if (!JS_IsException(code))
            return code;
        /* The parser that got further is the one that the author was writing for. */
        auto_value JSValue thrown = JS_GetException(ctx);
        struct position at = error_position(unit, thrown);
        if (at.line == 0 || at.line > error.at.line ||
            (at.line == error.at.line && at.column > error.at.column))
            return JS_Throw(ctx, take_value(&thrown));
    }
    stripped_free(&unit->joined);
    return throw_syntax_error(unit, error.at, error.message);
}

static enum wire_language language_of(struct span file_name)
{
    static const struct {
        const char *ending;
        enum wire_language language;
    } endings[] = {
        { ".js", LANGUAGE_JAVASCRIPT },  { ".mjs", LANGUAGE_JAVASCRIPT },
        { ".cjs", LANGUAGE_JAVASCRIPT }, { ".ts", LANGUAGE_TYPESCRIPT },
        { ".mts", LANGUAGE_TYPESCRIPT }, { ".cts", LANGUAGE_TYPESCRIPT },
    };
    for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
        size_t len = strlen(endings[i].ending);
        if (file_name.len >= len &&
            strncasecmp(file_name.data + file_name.len - len, endings[i].ending, len) == 0)
            return endings[i].language;
    }
    return LANGUAGE_AUTO;
}

/* Neither parser's own words would tell a model that the statement has to go. */
static void explain_import(const struct compile_unit *unit, struct span source)
{
    JSValue error = JS_GetException(ctx);
    struct position at = error_position(unit, error);
    struct span line = { "", 0 };
    JS_Throw(ctx, error);
    for (uint32_t number = 0; number < at.line && source.len; number++)
        span_cut(&source, '\n', &line);
    line = text_trim(line);
    bool is_import = span_starts(line, "import") && line.len > 6 && strchr(" {*\"'", line.data[6]);
    if (!is_import && !span_starts(line, "export "))
        return;
    auto_buf struct buf message = { 0 };
    buf_printf(&message, "%s is unavailable: the source is the body of an async function, so %s.",
               is_import ? "import" : "export",
               is_import ? "leave this line out" : "return the result");
    hints_add_functions(&message);
    require_memory(!message.failed);
    exception_set_message(buf_span(&message));
}

JSValue compile(struct span file_name, struct span source, enum wire_language language,
                enum wire_source_type type)
{
    if (language == LANGUAGE_AUTO)
        language = language_of(file_name);
    source = text_skip_bom(source);
    char *text = span_copy(source);
    char *name = span_copy(file_name.len ? file_name : span_of("run.js"));
    struct compile_unit *unit = malloc(sizeof(*unit));
    require_memory(text && name && unit);
    *unit =
        (struct compile_unit){ .next = units, .name = name, .is_module = type == SOURCE_MODULE };
    units = unit;
    main_unit = main_unit ?: unit;

    if (span_starts(source, "#!"))
        text[0] = text[1] = '/';
    source.data = text;
    unit->source = source;
    if (!unit->is_module && !has_old_ledger) {
        struct fence fence = fence_remove(text, source.len);
        if (fence.problem)
            return throw_syntax_error(unit, position_at(source, fence.problem_offset),
                                      fence.problem);
        if (fence.is_typescript && language == LANGUAGE_JAVASCRIPT)
            language = LANGUAGE_AUTO;
        if (shape_make_parsable(source, &unit->parsable))
            source = buf_span(&unit->parsable.code);
    }

    JSValue code = language == LANGUAGE_JAVASCRIPT
                       ? compile_javascript(unit, source)
                       : compile_typescript(unit, source, language == LANGUAGE_AUTO);
    if (JS_IsException(code) && !unit->is_module) {
        explain_import(unit, source);
        /* The parser would stop at some word of the prose. */
        if (fence_follows_text(source))
            exception_set_message(span_of(
                "text comes before the Markdown fence: send one block of code and nothing else"));
    }
    return code;
}
