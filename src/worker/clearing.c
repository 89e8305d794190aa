#include "worker/clearing.h"

#include "worker/channel.h"
#include "worker/compile.h"
#include "worker/lexer.h"

/* How many calls may lie between a callback and clearInterval(). */
enum {
    MAX_CALL_DEPTH = 4
};

static const char clear_interval[] = "clearInterval";

/* Of struct span: the script's functions and methods that may clear an interval. */
static struct buf names;
static bool has_read_source, source_mentions_it;

static bool contains(struct span text, const char *part)
{
    return memmem(text.data, text.len, part, strlen(part));
}

static bool is_clearing_name(struct span word)
{
    buf_each(&names, struct span, name) {
        if (span_equal(*name, word))
            return true;
    }
    return false;
}

static bool clears_here(const struct lexer *lexer)
{
    struct token token = lexer->current.token;
    if (token.kind != TOKEN_WORD)
        return false;
    if (token_is(token, clear_interval))
        return true;
    /* It is called, or passed on as in `then(stop)`. */
    return is_clearing_name(token.text) && token_among(lexer_peek(lexer), "( ) ,");
}

static void add_name(struct span name)
{
    if (name.len && !is_clearing_name(name))
        buf_add(&names, &name, sizeof(name));
    require_memory(!names.failed);
}

/* Keeps, for one depth of brackets, the name of what may be being defined there. */
static void track_definition(const struct lexer *lexer, struct span *defined)
{
    struct token token = lexer->current.token;
    struct token previous = lexer->previous.token;
    bool follows_name = token_is_identifier(previous) && !token_is(previous, "async");
    bool starts_line = token.after_break && token.kind == TOKEN_WORD;
    if (token_among(token, "; ,") || (starts_line && lexer->previous.ends_operand) ||
        (token.kind == TOKEN_WORD && token_is(previous, "}")))
        *defined = span_of("");
    else if (follows_name && token_among(token, "= :"))
        *defined = previous.text;
}

/* Adds the name of each definition that has a mention of a clearing name inside it. */
static void add_enclosing_names(struct span source)
{
    struct span defined[LEXER_MAX_DEPTH + 1] = { 0 }, called[LEXER_MAX_DEPTH + 1] = { 0 };
    for (struct lexer lexer = { .source = source }; lexer_next(&lexer);) {
        uint32_t depth = lexer.current.depth;
        struct token token = lexer.current.token;
        if (depth > lexer.previous.depth)
            defined[depth] = called[depth] = span_of("");
        track_definition(&lexer, &defined[depth]);

        /* `name(…) {` is a function or a method. */
        if (token_is(token, "("))
            called[depth] =
                token_is_identifier(lexer.previous.token) ? lexer.previous.token.text : span_of("");
        if (token_is(token, "{") && token_is(lexer.previous.token, ")") && !defined[depth].len)
            defined[depth] = called[depth];

        if (!clears_here(&lexer))
            continue;
        for (uint32_t outer = 0; outer <= depth; outer++)
            add_name(defined[outer]);
    }
}

static void read_source(void)
{
    struct span source = compile_main_source();
    has_read_source = true;
    source_mentions_it = contains(source, clear_interval);
    for (unsigned round = 0; source_mentions_it && round < MAX_CALL_DEPTH; round++)
        add_enclosing_names(source);
}

bool may_clear_interval(JSValueConst function)
{
    if (!has_read_source)
        read_source();
    auto_value JSValue own_source = intrinsic_call(FUNCTION_TO_STRING, function, 0, NULL);
    if (JS_IsException(own_source)) {
        discard_exception();
        return false;
    }
    auto_text struct span text = text_of(own_source);
    if (!source_mentions_it && !contains(text, clear_interval))
        return false;

    /* A bound function's text is "function bound name() { [native code] }". */
    for (struct lexer lexer = { .source = text }; lexer_next(&lexer);) {
        if (clears_here(&lexer))
            return true;
    }
    return false;
}
