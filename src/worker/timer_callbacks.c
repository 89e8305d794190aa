#include "worker/timer_callbacks.h"

#include "worker/captures.h"
#include "worker/hints.h"
#include "worker/lexer.h"

/* How many functions are read for one callback. Any beyond them may do anything. */
enum {
    MAX_FUNCTIONS_READ = 16
};

static bool text_may_call_host(JSValueConst function)
{
    auto_text struct span text = function_source(function);
    for (struct lexer lexer = { .source = text }; lexer_next(&lexer);) {
        struct token token = lexer.current.token;
        if (token.kind != TOKEN_WORD || lexer.current.is_property)
            continue;
        if (hints_names_host_function(token.text))
            return true;
    }
    return false;
}

static bool is_among(JSValueConst function, const JSValueConst *functions, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (JS_StrictEq(ctx, functions[i], function))
            return true;
    }
    return false;
}

bool callback_may_call_host(JSValueConst callback)
{
    JSValueConst functions[MAX_FUNCTIONS_READ] = { callback };
    size_t count = 1;
    for (size_t at = 0; at < count; at++) {
        if (text_may_call_host(functions[at]))
            return true;
        for (size_t i = 0; i < captures_count(functions[at]); i++) {
            JSValueConst captured = captures_get(functions[at], i);
            if (!JS_IsFunction(ctx, captured) || is_among(captured, functions, count))
                continue;
            if (count == MAX_FUNCTIONS_READ)
                return true;
            functions[count++] = captured;
        }
    }
    return false;
}

static bool source_contains(JSValueConst function, const char *part)
{
    auto_text struct span text = function_source(function);
    return code_contains(text, part);
}

bool callback_sets_timer(JSValueConst callback)
{
    return source_contains(callback, "setTimeout");
}

/* The name in `name` or `() => name()` that starts at `offset`, if `end` follows. Or else empty. */
static struct span name_of_callback(struct span text, uint32_t offset, const char *end)
{
    struct token token = token_at(text, offset);
    struct token name = token;
    if (token_is(token, "(")) {
        static const char *const wrapper[] = { ")", "=>", NULL, "(", ")" };
        for (size_t i = 0; i < ARRAY_LEN(wrapper); i++) {
            token = token_at(text, token.end);
            if (!wrapper[i])
                name = token;
            else if (!token_is(token, wrapper[i]))
                return span_of("");
        }
    }
    return token_is(token_at(text, token.end), end) ? name.text : span_of("");
}

static bool sets_timer_for(const struct lexer *lexer, struct span name)
{
    struct token parenthesis = lexer_peek(lexer);
    return lexeme_among(&lexer->current, "setTimeout") && token_is(parenthesis, "(") &&
           span_equal(name_of_callback(lexer->source, parenthesis.end, ","), name);
}

static bool starts_statement(const struct lexer *lexer)
{
    const struct lexeme *previous = &lexer->previous;
    if (token_among(previous->token, "{ } ;"))
        return true;
    return lexer->current.token.after_break && previous->ends_operand && !previous->ends_header;
}

static bool always_sets_itself_again(JSValueConst function)
{
    if (!callback_sets_timer(function))
        return false;
    auto_buf struct buf name = { 0 };
    property_add_text(&name, function, "name");
    auto_text struct span text = function_source(function);
    bool is_in_finally = false;
    for (struct lexer lexer = { .source = text }; name.len && lexer_next(&lexer);) {
        uint32_t depth = lexer.current.depth;
        if (lexeme_among(&lexer.current, "return throw"))
            return false;
        if (depth == 1)
            is_in_finally = lexeme_among(&lexer.previous, "finally");
        bool is_on_every_path = depth == 1 || (depth == 2 && is_in_finally);
        if (is_on_every_path && starts_statement(&lexer) && sets_timer_for(&lexer, buf_span(&name)))
            return true;
    }
    return false;
}

/* The function that a callback such as `() => beat()` calls, or else the callback itself. */
static JSValueConst unwrap(JSValueConst callback)
{
    if (captures_count(callback) != 1 || !JS_IsFunction(ctx, captures_get(callback, 0)))
        return callback;
    auto_text struct span text = function_source(callback);
    return name_of_callback(text, 0, "").len ? captures_get(callback, 0) : callback;
}

bool callback_takes_from_queue(JSValueConst callback)
{
    JSValueConst function = unwrap(callback);
    return source_contains(function, ".shift()") || source_contains(function, ".pop()");
}

bool callback_always_throws(JSValueConst callback)
{
    auto_text struct span text = function_source(callback);
    for (struct lexer lexer = { .source = text }; lexer_next(&lexer);) {
        bool exits = span_starts(span_skip(text, lexer.current.token.start), "process.exit(");
        if (lexer.current.depth == 1 && starts_statement(&lexer) &&
            (exits || lexeme_among(&lexer.current, "throw")))
            return true;
    }
    return false;
}

bool callback_repeats_for_ever(JSValueConst callback)
{
    return always_sets_itself_again(unwrap(callback));
}
