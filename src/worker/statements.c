#include "worker/statements.h"

#include "worker/channel.h"

enum {
    MAX_RETURNS_TRIED = 3
};

/* What is known of the statement that is being read. */
struct statement_progress {
    bool has_begun;
    bool has_only_modifiers;
    bool is_declaration; /* Of a function, a class or the like, so it ends with its body. */
    bool awaits_body;
    bool in_last_block;
    bool has_ended;
};

/* Whether JavaScript would insert a semicolon before the current token. */
static bool follows_implied_semicolon(const struct lexer *lexer)
{
    struct token token = lexer->current.token;
    if (!token.after_break || !lexer->previous.ends_operand)
        return false;
    if (token.kind == TOKEN_PUNCTUATOR)
        return token_among(token, "{ ++ -- ! ~");
    return token.text.data[0] != '`' && !token_among(token, "in instanceof");
}

static bool starts_statement(const struct lexer *lexer, const struct statement_progress *progress)
{
    if (!progress->has_begun || progress->has_ended || lexeme_among(&lexer->current, "export"))
        return true;
    if (progress->awaits_body || progress->has_only_modifiers)
        return false;
    return follows_implied_semicolon(lexer);
}

static void note_opening_brace(const struct lexer *lexer, struct statement_progress *progress)
{
    const struct lexeme *previous = &lexer->previous;
    if (!progress->awaits_body) {
        progress->in_last_block = !progress->has_begun || previous->ends_header ||
                                  lexeme_among(previous, "catch do else finally try");
        return;
    }
    /* Any other brace starts a type in TypeScript. */
    if (previous->ends_operand || token_among(previous->token, "> class void")) {
        progress->awaits_body = false;
        progress->in_last_block = progress->is_declaration;
    }
}

static void note_token(const struct lexer *lexer, struct statement_progress *progress)
{
    const struct lexeme *current = &lexer->current;
    bool is_first = !progress->has_begun || progress->has_only_modifiers;
    if (token_is(current->token, "{")) {
        note_opening_brace(lexer, progress);
    } else if (token_is(current->token, "}")) {
        progress->has_ended = progress->in_last_block;
    } else if (lexeme_among(current, "class function") ||
               (is_first && lexeme_among(current, "enum interface"))) {
        progress->awaits_body = true;
        progress->is_declaration = is_first;
    }
    progress->has_only_modifiers = is_first && lexeme_among(current, "async default export");
    progress->has_begun = true;
}

static bool split(struct span source, struct buf *statements)
{
    struct lexer lexer = { .source = source };
    struct statement_progress progress = { 0 };
    struct statement *statement = NULL;
    while (lexer_next(&lexer)) {
        struct token token = lexer.current.token;
        if (lexer.current.depth > 0)
            continue;
        if (token_is(token, ";")) {
            progress.has_ended = true;
            continue;
        }
        if (!statement || starts_statement(&lexer, &progress)) {
            buf_add(statements, &(struct statement){ token.start, token.text }, sizeof(*statement));
            require_memory(!statements->failed);
            statement = buf_items(statements, struct statement) +
                        buf_count(statements, struct statement) - 1;
            progress = (struct statement_progress){ 0 };
        }
        statement->text.len = token.end - statement->start;
        note_token(&lexer, &progress);
    }
    return statement && !lexer.failed;
}

static bool is_one_statement(struct span text)
{
    auto_buf struct buf statements = { 0 };
    return split(text, &statements) && buf_count(&statements, struct statement) == 1;
}

/* Most scripts do, and this tells without reading more than their last lines. */
static bool surely_ends_with_return(struct span source)
{
    unsigned tried = 0;
    for (size_t end = source.len; end > 0 && tried < MAX_RETURNS_TRIED;) {
        const char *newline = memrchr(source.data, '\n', end);
        size_t start = newline ? (size_t)(newline - source.data) + 1 : 0;
        if (span_starts(text_trim((struct span){ source.data + start, end - start }), "return ")) {
            if (start == 0 || is_one_statement(span_skip(source, start)))
                return true;
            tried++;
        }
        end = start - (newline != NULL);
    }
    return false;
}

bool statements_find(struct span source, struct buf *statements)
{
    if (surely_ends_with_return(source) || !split(source, statements))
        return false;
    buf_each(statements, struct statement, statement) {
        if (token_is(token_at(statement->text, 0), "return"))
            return false;
    }
    return true;
}
