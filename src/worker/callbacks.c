#include "worker/callbacks.h"

#include "worker/captures.h"
#include "worker/hints.h"
#include "worker/lexer.h"

/* How many functions are read for one callback. Any beyond them may do anything. */
enum {
    MAX_FUNCTIONS_READ = 16
};

static JSValue source_of(JSValueConst function)
{
    JSValue source = intrinsic_call(FUNCTION_TO_STRING, function, 0, NULL);
    if (!JS_IsException(source))
        return source;
    discard_exception();
    return string_of(span_of(""));
}

static bool text_may_call_host(JSValueConst function)
{
    auto_value JSValue source = source_of(function);
    auto_text struct span text = text_of(source);
    for (struct lexer lexer = { .source = text }; lexer_next(&lexer);) {
        struct token token = lexer.current.token;
        if (token.kind != TOKEN_WORD || lexer.current.is_property)
            continue;
        if (token_is(token, "await") || hints_names_host_function(token.text))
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

bool callback_sets_timer(JSValueConst callback)
{
    auto_value JSValue source = source_of(callback);
    auto_text struct span text = text_of(source);
    return memmem(text.data, text.len, "setTimeout", strlen("setTimeout"));
}

/* Whether the current token starts `setTimeout(name,`. */
static bool sets_timer_for(const struct lexer *lexer, struct span name)
{
    struct token parenthesis = lexer_peek(lexer);
    struct token argument = token_at(lexer->source, parenthesis.end);
    return lexeme_among(&lexer->current, "setTimeout") && token_is(parenthesis, "(") &&
           span_equal(argument.text, name) && token_is(token_at(lexer->source, argument.end), ",");
}

static bool starts_statement(const struct lexer *lexer)
{
    const struct lexeme *previous = &lexer->previous;
    if (token_among(previous->token, "{ } ;"))
        return true;
    return lexer->current.token.after_break && previous->ends_operand && !previous->ends_header;
}

bool callback_repeats_for_ever(JSValueConst callback)
{
    if (!callback_sets_timer(callback))
        return false;
    auto_buf struct buf name = { 0 };
    property_add_text(&name, callback, "name");
    auto_value JSValue source = source_of(callback);
    auto_text struct span text = text_of(source);
    for (struct lexer lexer = { .source = text }; lexer_next(&lexer);) {
        if (lexeme_among(&lexer.current, "return throw"))
            return false;
        if (lexer.current.depth == 1 && starts_statement(&lexer) &&
            sets_timer_for(&lexer, buf_span(&name)))
            return true;
    }
    return false;
}
