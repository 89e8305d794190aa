/*
 * Finds out from a callback's source whether it may clear an interval. An interval that polls and a
 * heartbeat that never ends behave alike until one of them stops, so only their text differs.
 */
#include "worker/channel.h"
#include "worker/compile.h"
#include "worker/lexer.h"
#include "worker/timer_callbacks.h"

/* How many calls may lie between a callback and clearInterval(). */
enum {
    MAX_CALL_DEPTH = 4
};

static const char clear_interval[] = "clearInterval";

/* Of struct span: the script's functions and methods that may clear an interval. */
static struct buf clearing_names;
/* Of struct span: its variables and properties that are given the id of one. */
static struct buf interval_names;
static bool has_read_source, source_mentions_it;

static bool has_name(const struct buf *names, struct span word)
{
    buf_each(names, struct span, name) {
        if (span_equal(*name, word))
            return true;
    }
    return false;
}

static void add_name(struct buf *names, struct span name)
{
    if (name.len && !has_name(names, name))
        buf_add(names, &name, sizeof(name));
    require_memory(!names->failed);
}

/* For the current call: whether its argument is such as `timer` or `this.timer`. */
static bool is_given_interval(const struct lexer *lexer)
{
    struct token name, after = lexer_peek(lexer);
    do {
        name = token_at(lexer->source, after.end);
        after = token_at(lexer->source, name.end);
    } while (token_is(after, "."));
    return has_name(&interval_names, name.text);
}

static bool clears_here(const struct lexer *lexer)
{
    struct token token = lexer->current.token;
    if (token.kind != TOKEN_WORD)
        return false;
    if (token_is(token, clear_interval))
        return true;
    if (token_is(token, "clearTimeout"))
        return is_given_interval(lexer);
    /* It is called, or passed on as in `then(stop)`. */
    return has_name(&clearing_names, token.text) && token_among(lexer_peek(lexer), "( ) ,");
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
            add_name(&clearing_names, defined[outer]);
    }
}

static void find_interval_names(struct span source)
{
    for (struct lexer lexer = { .source = source }; lexer_next(&lexer);) {
        if (token_among(lexer.current.token, "= :") && token_is(lexer_peek(&lexer), "setInterval"))
            add_name(&interval_names, lexer.previous.token.text);
    }
}

static void read_source(void)
{
    struct span source = compile_main_source();
    has_read_source = true;
    /* clearTimeout() can clear an interval too. */
    if (code_contains(source, "clearTimeout"))
        find_interval_names(source);
    source_mentions_it = interval_names.len || code_contains(source, clear_interval);
    for (unsigned round = 0; source_mentions_it && round < MAX_CALL_DEPTH; round++)
        add_enclosing_names(source);
}

bool callback_may_clear_interval(JSValueConst callback)
{
    if (!has_read_source)
        read_source();
    auto_text struct span text = function_source(callback);
    if (!source_mentions_it && !code_contains(text, clear_interval))
        return false;

    /* A bound function's text is "function bound name() { [native code] }". */
    for (struct lexer lexer = { .source = text }; lexer_next(&lexer);) {
        if (clears_here(&lexer))
            return true;
    }
    return false;
}
