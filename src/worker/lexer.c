#include "worker/lexer.h"

/* Besides the brackets themselves, these can be open. */
enum {
    OPEN_HEADER = 'h',
    OPEN_SUBSTITUTION = '$'
};

static const char keywords_before_operand[] =
    "await case class const delete do else extends function in instanceof let new return throw "
    "typeof var void yield";

bool lexeme_among(const struct lexeme *lexeme, const char *choices)
{
    return !lexeme->is_property && token_among(lexeme->token, choices);
}

struct token lexer_peek(const struct lexer *lexer)
{
    return token_at(lexer->source, lexer->current.token.end);
}

static void open_bracket(struct lexer *lexer, char kind)
{
    if (lexer->open_count == LEXER_MAX_DEPTH)
        lexer->failed = true;
    else
        lexer->open[lexer->open_count++] = kind;
}

/* Returns what it closed, which must be one of the two kinds. */
static char close_bracket(struct lexer *lexer, char kind, char other_kind)
{
    char closed = '\0';
    if (lexer->open_count)
        closed = lexer->open[--lexer->open_count];
    lexer->failed |= closed != kind && closed != other_kind;
    lexer->current.depth = lexer->open_count;
    lexer->current.ends_operand = true;
    return closed;
}

static void end_literal(struct lexer *lexer, size_t end)
{
    struct token *token = &lexer->current.token;
    token->kind = TOKEN_STRING;
    token->end = (uint32_t)end;
    token->text.len = token->end - token->start;
}

/* From a "`", or from the "}" of a substitution, to the next "`" or "${". */
static void read_template_part(struct lexer *lexer)
{
    for (size_t at = lexer->current.token.start + 1; at < lexer->source.len; at++) {
        struct span rest = span_skip(lexer->source, at);
        if (rest.data[0] == '\\') {
            at++;
        } else if (rest.data[0] == '`') {
            end_literal(lexer, at + 1);
            lexer->current.ends_operand = true;
            return;
        } else if (span_starts(rest, "${")) {
            end_literal(lexer, at + 2);
            lexer->current.ends_operand = false;
            open_bracket(lexer, OPEN_SUBSTITUTION);
            return;
        }
    }
    lexer->failed = true;
}

static void read_regular_expression(struct lexer *lexer)
{
    struct span source = lexer->source;
    bool in_class = false;
    size_t at = lexer->current.token.start + 1;
    for (; at < source.len && source.data[at] != '\n'; at++) {
        char c = source.data[at];
        if (c == '\\') {
            at++;
        } else if (c == '[' || c == ']') {
            in_class = c == '[';
        } else if (c == '/' && !in_class) {
            while (at + 1 < source.len && is_letter(source.data[at + 1]))
                at++;
            end_literal(lexer, at + 1);
            lexer->current.ends_operand = true;
            return;
        }
    }
    lexer->failed = true;
}

static void read_punctuator(struct lexer *lexer)
{
    struct lexeme *current = &lexer->current;
    const struct lexeme *previous = &lexer->previous;
    char first = current->token.text.data[0];
    switch (first) {
    case '(':
        open_bracket(lexer, lexer->expects_header ? OPEN_HEADER : '(');
        break;
    case '[':
    case '{':
        open_bracket(lexer, first);
        break;
    case ')':
        current->ends_header = close_bracket(lexer, '(', OPEN_HEADER) == OPEN_HEADER;
        current->ends_operand = !current->ends_header;
        break;
    case ']':
        close_bracket(lexer, '[', '[');
        break;
    case '}':
        if (close_bracket(lexer, '{', OPEN_SUBSTITUTION) == OPEN_SUBSTITUTION)
            read_template_part(lexer);
        break;
    case '`':
        read_template_part(lexer);
        break;
    case '/':
        if (!previous->ends_operand ||
            (token_is(previous->token, "}") && current->token.after_break))
            read_regular_expression(lexer);
        break;
    case '+':
    case '-':
    case '!': /* TypeScript has it as a suffix too. */
        current->ends_operand = previous->ends_operand && !current->token.after_break &&
                                token_among(current->token, "++ -- !");
        break;
    default:
        break;
    }
}

bool lexer_next(struct lexer *lexer)
{
    struct token token = lexer_peek(lexer);
    if (token.kind == TOKEN_END || token.kind == TOKEN_INVALID) {
        lexer->failed |= token.kind == TOKEN_INVALID || lexer->open_count;
        return false;
    }
    lexer->previous = lexer->current;
    lexer->current = (struct lexeme){ .token = token, .depth = lexer->open_count };

    struct lexeme *current = &lexer->current;
    bool expects_header = false;
    if (token.kind == TOKEN_PUNCTUATOR) {
        read_punctuator(lexer);
    } else if (token.kind == TOKEN_WORD) {
        current->is_property = token_among(lexer->previous.token, ". ?. #");
        current->ends_operand = !lexeme_among(current, keywords_before_operand);
        expects_header = lexeme_among(current, "catch for if switch while with") ||
                         (lexer->expects_header && token_is(token, "await"));
    } else {
        current->ends_operand = true;
    }
    lexer->expects_header = expects_header;
    return !lexer->failed;
}
