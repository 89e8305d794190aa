/* Corrects the tokens that the tree-sitter grammar sees. scanner.h says why. */
#include "worker/typescript/scanner.h"

#include <tree_sitter/parser.h>

const TSLanguage *tree_sitter_typescript(void);

/* The grammar's external tokens, in its order. */
enum external {
    EXTERNAL_SEMICOLON,
    EXTERNAL_TEMPLATE_TEXT,
    EXTERNAL_TERNARY,
    EXTERNAL_HTML_COMMENT, /* TypeScript has none, so this token is free for what we hide. */
    EXTERNAL_LOGICAL_OR,
    EXTERNAL_ESCAPE,
    EXTERNAL_REGEX,
    EXTERNAL_JSX_TEXT,
    EXTERNAL_SIGNATURE_SEMICOLON,
    EXTERNAL_RECOVERY,
};

/* A scanner's constructor takes no argument, so the state cannot travel as its payload. */
static struct scanner *active;

static const char *read_code_point(void *payload, uint32_t offset, TSPoint point, uint32_t *len)
{
    struct scanner *scanner = payload;
    struct span source = scanner->types->source;
    scanner->offset = offset;
    *len = 0;

    /* The grammar's scanner rereads a run of comments once for each comment in it. */
    if (--scanner->types->budget < 0)
        scanner->cancelled = true;
    if (offset >= source.len || scanner->cancelled)
        return "";

    do
        ++*len;
    while (*len < 4 && offset + *len < source.len &&
           is_continuation_byte(source.data[offset + *len]));
    return source.data + offset;
}

static bool emit(struct scanner *scanner, TSLexer *lexer, enum external symbol, uint32_t start,
                 uint32_t end)
{
    while (scanner->offset < end && !lexer->eof(lexer))
        lexer->advance(lexer, scanner->offset < start);
    lexer->mark_end(lexer);
    lexer->result_symbol = (TSSymbol)symbol;
    return true;
}

static void look_ahead(struct scanner *scanner)
{
    if (scanner->offset >= scanner->previous_end && scanner->offset < scanner->next.start)
        return;
    if (scanner->offset == scanner->next.start && scanner->next.end > scanner->next.start)
        return;
    scanner->previous_end = scanner->offset;
    scanner->next = token_at(scanner->types->source, scanner->offset);
    scanner->types->budget -= scanner->next.end - scanner->offset;
}

static char previous_byte(const struct scanner *scanner)
{
    if (!scanner->previous_end)
        return '\0';
    return scanner->types->source.data[scanner->previous_end - 1];
}

/* Whether one of these short words ends at `end`, and is not a property of that name. */
static bool word_ends_at(const char *source, uint32_t end, const char *choices)
{
    uint32_t start = end;
    while (start > 0 && end - start < sizeof("override") && is_word_byte(source[start - 1]))
        start--;
    if (start > 0 && (source[start - 1] == '#' ||
                      (source[start - 1] == '.' && (start < 2 || source[start - 2] != '.'))))
        return false;
    return text_among((struct span){ source + start, end - start }, choices);
}

static bool follows_word(const struct scanner *scanner, const char *choices)
{
    return word_ends_at(scanner->types->source.data, scanner->previous_end, choices);
}

/* The grammar lets these words stand as expressions, but what follows one is no operator. */
static bool follows_keyword(const struct scanner *scanner)
{
    return follows_word(scanner, "async export let new yield");
}

/* For the same reason, it would end a statement or a member at a line break after these. */
static bool keyword_spans_lines(const struct scanner *scanner, const bool *valid)
{
    return valid[EXTERNAL_SEMICOLON] && scanner->next.after_break &&
           !token_is(scanner->next, "}") &&
           follows_word(scanner, valid[EXTERNAL_LOGICAL_OR] ? "export let new" : "static");
}

static bool follows_cast(const struct scanner *scanner)
{
    return scanner->cast_end != 0 && scanner->previous_end == scanner->cast_end;
}

static bool scan_cast(struct scanner *scanner, TSLexer *lexer)
{
    struct type_match match = type_match(scanner->types, SYNTAX_CAST, scanner->next.start);
    if (!match.found)
        return false;
    scanner->cast_end = match.end;
    return emit(scanner, lexer, EXTERNAL_HTML_COMMENT, scanner->next.start, match.end);
}

static bool scan_angle(struct scanner *scanner, TSLexer *lexer)
{
    struct token angle = scanner->next;
    char previous = previous_byte(scanner);
    if (angle.start < scanner->undecided_end)
        return false;

    /* Type arguments bind tighter than `i++` and `x as T`, so they cannot follow either. */
    if (previous != '+' && previous != '-' && !follows_cast(scanner)) {
        struct type_match match = type_match(scanner->types, SYNTAX_TYPE_ARGUMENTS, angle.start);
        bool after_keyword = follows_keyword(scanner);
        if (!after_keyword && type_arguments_stand(scanner->types, match))
            return emit(scanner, lexer, EXTERNAL_HTML_COMMENT, angle.start, match.end);

        /*
         * Only the parser can tell a base class, a block that a new statement follows, or a type
         * in brackets, where the grammar allows for an expression too.
         */
        if (after_keyword || previous == '}' ||
            (match.found && token_among(match.next, "{ implements [ extends"))) {
            scanner->undecided_end = match.found ? match.end : 0;
            return false;
        }
    }
    if (span_starts(span_skip(scanner->types->source, angle.start), "<<"))
        return false;
    return emit(scanner, lexer, EXTERNAL_LOGICAL_OR, angle.start, angle.end);
}

/* The line breaks that end a statement or a member although the grammar's scanner says no. */
static bool line_break_ends_statement(struct scanner *scanner, bool after_expression)
{
    struct token next = scanner->next;
    if (next.kind == TOKEN_NUMBER)
        return true;
    if (next.kind == TOKEN_WORD && !token_among(next, "in instanceof"))
        return true;
    if (after_expression)
        return follows_cast(scanner) && token_among(next, "( [ `");
    if (next.kind != TOKEN_WORD)
        return token_among(next, "< * / ` + -");

    struct token second = token_at(scanner->types->source, next.end);
    scanner->types->budget -= second.end - next.end;
    return token_among(second, ": ?");
}

static bool scan_ahead_of_grammar(struct scanner *scanner, TSLexer *lexer, const bool *valid)
{
    bool after_expression = valid[EXTERNAL_LOGICAL_OR];
    struct token next = scanner->next;
    if (next.after_break && valid[EXTERNAL_SEMICOLON] &&
        line_break_ends_statement(scanner, after_expression))
        return emit(scanner, lexer, EXTERNAL_SEMICOLON, scanner->offset, scanner->offset);
    if (!after_expression)
        return false;

    if (token_is(next, "<"))
        return scan_angle(scanner, lexer);
    if (next.after_break || !token_among(next, "! as satisfies") || follows_keyword(scanner))
        return false;
    if (next.kind == TOKEN_WORD)
        return scan_cast(scanner, lexer);
    return previous_byte(scanner) != '}' &&
           emit(scanner, lexer, EXTERNAL_HTML_COMMENT, next.start, next.end);
}

static void note_progress(struct scanner *scanner, const bool *valid)
{
    struct span rest = span_skip(scanner->types->source, scanner->offset);
    if (scanner->offset < scanner->furthest ||
        (scanner->furthest_context == IN_REGEX && (rest.len == 0 || rest.data[0] == '\n')))
        return;
    scanner->furthest = scanner->offset;
    if (valid[EXTERNAL_TEMPLATE_TEXT])
        scanner->furthest_context = IN_TEMPLATE;
    else if (valid[EXTERNAL_ESCAPE])
        scanner->furthest_context = IN_STRING;
    else
        scanner->furthest_context = valid[EXTERNAL_REGEX] ? IN_REGEX : IN_CODE;
}

static bool scan(void *payload, TSLexer *lexer, const bool *valid)
{
    struct scanner *scanner = active;
    if (scanner->cancelled)
        return false;
    if (valid[EXTERNAL_RECOVERY]) {
        scanner->cancelled = --scanner->recoveries_left == 0;
        return false;
    }

    note_progress(scanner, valid);
    if (valid[EXTERNAL_LOGICAL_OR] || valid[EXTERNAL_SEMICOLON]) {
        look_ahead(scanner);
        if (keyword_spans_lines(scanner, valid) ||
            (scanner->namespace_body && scanner->next.start == scanner->namespace_body))
            return false;
        if (scan_ahead_of_grammar(scanner, lexer, valid))
            return true;
    }
    return tree_sitter_typescript()->external_scanner.scan(payload, lexer, valid) &&
           lexer->result_symbol != EXTERNAL_HTML_COMMENT;
}

/* Any word can label a tuple's element. Before a colon, only these three must stay keywords. */
static bool is_label(struct scanner *scanner, struct token word)
{
    struct span source = scanner->types->source;
    struct token next = token_at(source, word.end);
    if (token_is(next, "?"))
        next = token_at(source, next.end);
    scanner->types->budget -= next.end - word.end;
    return token_is(next, ":") && !token_among(word, "default meta target");
}

/* The grammar reserves a word wherever its keyword could stand, as in `{ abstract: string }`. */
static bool is_plain_name(struct scanner *scanner, struct token word)
{
    if (token_among(word, "any boolean number object string"))
        return true;
    if (!token_among(word, "abstract accessor using"))
        return false;

    struct token next = token_at(scanner->types->source, word.end);
    scanner->types->budget -= next.end - word.end;
    return next.after_break || next.kind == TOKEN_END ||
           (next.kind == TOKEN_PUNCTUATOR && !token_among(next, "[ # *")) ||
           token_among(next, "as in instanceof satisfies");
}

/* The grammar lacks `static accessor` and the like, but has `readonly` in the same place. */
static bool is_late_accessor(const char *source, struct token word)
{
    if (!token_is(word, "accessor"))
        return false;
    uint32_t end = word.start;
    while (end > 0 && (uint8_t)source[end - 1] <= ' ')
        end--;
    return word_ends_at(source, end, "abstract override static");
}

/* The grammar would end `namespace A.B` at a line break, and read its body as a plain block. */
static void note_namespace_body(struct scanner *scanner, struct token keyword)
{
    struct span source = scanner->types->source;
    struct token token = keyword;
    do {
        token = token_at(source, token.end);
        if (token.after_break || !token_is_identifier(token))
            break;
        token = token_at(source, token.end);
        if (token_is(token, "{"))
            scanner->namespace_body = token.start;
    } while (token_is(token, "."));
    scanner->types->budget -= token.end - keyword.end;
}

static bool lex_keyword(TSLexer *lexer, TSStateId state)
{
    const TSLanguage *grammar = tree_sitter_typescript();
    struct token word = token_at(active->types->source, active->offset);
    if (is_plain_name(active, word) || !grammar->keyword_lex_fn(lexer, state) ||
        is_label(active, word))
        return false;
    if (token_among(word, "module namespace"))
        note_namespace_body(active, word);
    if (is_late_accessor(active->types->source.data, word))
        lexer->result_symbol =
            ts_language_symbol_for_name(grammar, "readonly", sizeof("readonly") - 1, false);
    return true;
}

const TSLanguage *scanner_language(void)
{
    static TSLanguage language;
    if (!language.version) {
        language = *tree_sitter_typescript();
        language.external_scanner.scan = scan;
        language.keyword_lex_fn = lex_keyword;
    }
    return &language;
}

TSTree *scanner_parse(struct scanner *scanner, TSParser *parser)
{
    TSInput input = { scanner, read_code_point, TSInputEncodingUTF8 };
    active = scanner;
    ts_parser_set_cancellation_flag(parser, &scanner->cancelled);
    TSTree *tree = ts_parser_parse(parser, NULL, input);
    active = NULL;
    return scanner->cancelled ? NULL : tree;
}
