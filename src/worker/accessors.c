#include "worker/accessors.h"

#include "worker/channel.h"
#include "worker/lexer.h"
#include "worker/typescript/edit.h"

#include <ctype.h>

/* What the lexer has read inside one pair of brackets. */
struct bracket_level {
    bool is_class_body;
    uint32_t class_heading_count; /* Of the `class` keywords whose bodies have not begun. */
};

static bool starts_member(const struct lexer *lexer, const struct bracket_level *level)
{
    return level->is_class_body &&
           (lexer->previous.ends_operand || lexeme_among(&lexer->previous, "{ } ; static"));
}

/* As opposed to a key or a member that is named `class`. */
static bool starts_class(const struct lexer *lexer, const struct bracket_level *level)
{
    if (!lexeme_among(&lexer->current, "class") || starts_member(lexer, level))
        return false;
    struct token next = lexer_peek(lexer);
    return next.kind == TOKEN_WORD || token_is(next, "{");
}

static bool starts_member_name(struct token token)
{
    return token.kind == TOKEN_WORD || token.kind == TOKEN_STRING || token.kind == TOKEN_NUMBER ||
           token_among(token, "[ #");
}

static bool is_split_accessor(const struct lexer *lexer, const struct bracket_level *level)
{
    if (!lexeme_among(&lexer->current, "get set") || !starts_member(lexer, level))
        return false;
    struct token name = lexer_peek(lexer);
    return name.after_break && starts_member_name(name);
}

static void move_keyword(const struct lexer *lexer, struct edits *edits)
{
    if (!edits->text.len)
        require_memory(edits_start(edits, lexer->source) == 0);
    struct token keyword = lexer->current.token;
    edit_blank(edits, keyword.start, keyword.end);
    edit_printf(edits, lexer_peek(lexer).start, "%.*s ", SPAN_ARGS(keyword.text));
}

/* Whether the word is anywhere followed by what could be a line break or a comment. */
static bool may_end_line(struct span code, const char *word)
{
    const char *end = code.data + code.len;
    const char *at = code.data;
    while ((at = memmem(at, (size_t)(end - at), word, strlen(word)))) {
        at += strlen(word);
        while (at < end && *at == ' ')
            at++;
        if (at < end && (*at == '/' || !isgraph((uint8_t)*at)))
            return true;
    }
    return false;
}

bool accessors_join(struct span code, struct stripped *out)
{
    /* Lexing adds a twentieth to a short program's run, and few programs need it. */
    if (!code_contains(code, "class"))
        return false;
    if (!may_end_line(code, "get") && !may_end_line(code, "set"))
        return false;

    auto_with(edits_free) struct edits edits = { 0 };
    struct bracket_level levels[LEXER_MAX_DEPTH + 2] = { 0 };
    for (struct lexer lexer = { .source = code }; lexer_next(&lexer);) {
        struct bracket_level *level = &levels[lexer.current.depth];
        bool opens_body = level->class_heading_count > 0 && token_is(lexer.current.token, "{");
        /* If this token opens a bracket, the next one is on that level. */
        level[1] = (struct bracket_level){ .is_class_body = opens_body };
        if (opens_body)
            level->class_heading_count--;
        else if (starts_class(&lexer, level))
            level->class_heading_count++;
        else if (is_split_accessor(&lexer, level))
            move_keyword(&lexer, &edits);
    }
    if (!edits.text.len)
        return false;
    require_memory(edits_apply(&edits, out) == 0);
    return true;
}
