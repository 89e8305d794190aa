/* Casts, assertions and type arguments: the type syntax that stands inside expressions. */
#include "worker/typescript/stripper.h"

/* The binary operators that bind at least as tightly as `as`, loosest first. */
static const char *const tight_operators[] = {
    "< > <= >= in instanceof", "<< >> >>>", "+ -", "* / %", "**",
};

#define EXPONENT_LEVEL ARRAY_LEN(tight_operators)

/* An unparenthesised sequence of operators, which a cast takes whole as its left side. */
struct operator_run {
    const struct syntax_node *root;
    size_t loosest; /* The level of the loosest operator so far, or 0 when there is none. */
};

static size_t operator_level(struct span text)
{
    for (size_t i = 0; i < ARRAY_LEN(tight_operators); i++) {
        if (text_among(text, tight_operators[i]))
            return i + 1;
    }
    return 0;
}

static bool is_cast(const struct stripper *stripper, const struct syntax_node *node)
{
    return node->kind == NODE_HIDDEN && is_letter(stripper->source.data[node->start]);
}

int visit_binary(struct stripper *stripper, const struct syntax_node *node)
{
    struct buf *runs = &stripper->operator_runs;
    struct operator_run run = { .root = node };
    const struct syntax_node *outer = node_parent(node);
    while (outer->kind == NODE_UNARY || outer->kind == NODE_ASSERTION)
        outer = node_parent(outer);
    if (outer->kind != NODE_BINARY)
        buf_add(runs, &run, sizeof(run));
    return runs->failed ? -ENOMEM : VISIT_CHILDREN;
}

static struct operator_run *run_of(struct stripper *stripper, const struct syntax_node *token)
{
    struct buf *runs = &stripper->operator_runs;
    for (;;) {
        struct operator_run *run =
            buf_items(runs, struct operator_run) + buf_count(runs, struct operator_run) - 1;
        if (token <= node_last_token(run->root))
            return run;
        buf_truncate(runs, runs->len - sizeof(*run));
    }
}

/* TypeScript reads `a + b as T * c` as `(a + b) * c`, which blanks cannot say. */
static int visit_operator(struct stripper *stripper, const struct syntax_node *token)
{
    struct span text = node_text(stripper, token);
    struct operator_run *run = run_of(stripper, token);
    size_t level = operator_level(text);

    if (is_cast(stripper, token - 1) && run->loosest != 0 &&
        (run->loosest < level || level == EXPONENT_LEVEL))
        return refuse(stripper, token[-1].start,
                      "a cast between operators is ambiguous: add parentheses");
    run->loosest = run->loosest == 0 ? level : MIN(run->loosest, level);

    if (level == EXPONENT_LEVEL && node_first(node_parent(token))->kind == NODE_ASSERTION)
        return refuse_at(stripper, token->start);

    /* The scanner takes `async` for the keyword, and the parser may have guessed wrong. */
    if (span_is(text, "<") && token[-1].kind == NODE_IDENTIFIER &&
        span_is(node_text(stripper, token - 1), "async") &&
        type_match(&stripper->types, SYNTAX_TYPE_ARGUMENTS, token->start).found)
        return refuse_at(stripper, token->start);

    /* In a function body the engine would take the rest of the line for a comment. */
    if (span_starts(span_skip(stripper->source, token->start), "<!--"))
        return refuse(stripper, token->start, "HTML comments are not supported");
    return SKIP_CHILDREN;
}

/* The grammar lets a suffix follow a name being declared, or the brace that ends a statement. */
static bool can_take_suffix(const struct stripper *stripper, const struct syntax_node *last)
{
    if (last->binds)
        return false;
    if (!is_token(stripper, last, "}"))
        return true;

    const struct syntax_node *owner = node_parent(last);
    if (owner->kind == NODE_BLOCK || owner->kind == NODE_CLASS_BODY)
        owner = node_parent(owner);
    enum node_kind place = node_parent(node_outermost(owner))->kind;
    if (owner->kind == NODE_OBJECT)
        return place != NODE_EXPRESSION_STATEMENT && place != NODE_ARROW;
    return (owner->kind == NODE_FUNCTION_EXPRESSION || owner->kind == NODE_CLASS_EXPRESSION) &&
           place != NODE_EXPRESSION_STATEMENT && place != NODE_EXPORT;
}

static int visit_non_null(struct stripper *stripper, const struct syntax_node *mark)
{
    const struct syntax_node *last = mark - 1;
    if (!can_take_suffix(stripper, last) || is_token(stripper, last, "++ --") ||
        breaks_line(stripper, last->end, mark->start) || node_parent(mark)->kind == NODE_LABEL ||
        mark->start < stripper->edits.removed_end ||
        token_is(token_at(stripper->source, mark->end), "=>"))
        return refuse_at(stripper, mark->start);
    blank_node(stripper, mark);
    return SKIP_CHILDREN;
}

int visit_token(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *parent = node_parent(node);
    if (parent->kind == NODE_BINARY && node->role == ROLE_OPERATOR)
        return visit_operator(stripper, node);

    /* After a brace the parser reads the "!", and may bind it too loosely for visit_operator(). */
    if (parent->kind == NODE_NON_NULL)
        return node_first(parent)->kind == NODE_BINARY ? refuse_at(stripper, node->start)
                                                       : visit_non_null(stripper, node);
    return SKIP_CHILDREN;
}

static bool starts_assignment(const struct stripper *stripper, struct token token)
{
    struct span rest = span_skip(stripper->source, token.start);
    return token_among(token, "= => += -= *= /= %= **= <<= &= |= ^= &&= ||= ?\?=") ||
           span_starts(rest, ">>=") || span_starts(rest, ">>>=");
}

/* Nothing that binds tighter than a binary operator may follow a cast, as it may follow a name. */
static int blank_cast(struct stripper *stripper, const struct syntax_node *node, struct token next)
{
    enum node_kind parent = node_parent(node)->kind;
    const struct syntax_node *sibling = node_next(node);
    if (parent == NODE_LABEL || parent == NODE_AMBIENT || parent == NODE_NAMESPACE ||
        (sibling && (sibling->kind == NODE_CLASS_BODY || sibling->kind == NODE_IMPLEMENTS)))
        return refuse_at(stripper, node->start);

    bool would_join = token_among(next, "( [ `");
    if (token_among(next, ". ?.") ||
        (would_join && (parent == NODE_CALL || parent == NODE_SUBSCRIPT)) ||
        (!next.after_break && (would_join || token_among(next, "++ -- !"))))
        return refuse_token(stripper, next);

    blank_node(stripper, node);
    if (would_join)
        edit_put(&stripper->edits, node->start, ';');
    return SKIP_CHILDREN;
}

static int blank_type_arguments(struct stripper *stripper, const struct syntax_node *node,
                                struct token next)
{
    if (span_is(node_text(stripper, node - 1), "super") || node_parent(node)->kind == NODE_LABEL)
        return refuse_at(stripper, node->start);
    if (token_is(next, ".") ||
        (token_is(next, "?.") && !token_among(token_at(stripper->source, next.end), "( <")))
        return refuse_token(stripper, next);
    blank_node(stripper, node);
    return SKIP_CHILDREN;
}

int visit_hidden(struct stripper *stripper, const struct syntax_node *node)
{
    if (span_is(node_text(stripper, node), "!"))
        return visit_non_null(stripper, node);

    struct token next = token_at(stripper->source, node->end);
    if (!can_take_suffix(stripper, node - 1))
        return refuse_at(stripper, node->start);
    if (starts_assignment(stripper, next))
        return refuse_token(stripper, next);
    return is_cast(stripper, node) ? blank_cast(stripper, node, next)
                                   : blank_type_arguments(stripper, node, next);
}

/* The scanner hides every cast that TypeScript would accept, so this one is wrong. */
int visit_cast(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *keyword = child_token(stripper, node, "as satisfies");
    struct type_match match = type_match(&stripper->types, SYNTAX_CAST, keyword->start);
    return match.found ? refuse_at(stripper, keyword->start) : refuse_token(stripper, match.next);
}

static bool is_decorator_call(const struct syntax_node *node)
{
    const struct syntax_node *parent = node_parent(node);
    if (parent->kind == NODE_PARENTHESES)
        parent = node_parent(parent);
    return parent->kind == NODE_DECORATOR;
}

int visit_type_arguments(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *parent = node_parent(node);
    if (parent->kind == NODE_ASSERTION)
        return SKIP_CHILDREN;

    struct type_match match = type_match(&stripper->types, SYNTAX_TYPE_ARGUMENTS, node->start);
    if (!match.found || match.end != node->end)
        return refuse_token(stripper, match.next);

    /* What the scanner left to the parser is a base class, one of three calls, or `a < b > [c]`. */
    bool is_call =
        token_is(match.next, "(") && text_among(node_text(stripper, node - 1), "?. async");
    if (is_call || parent->kind == NODE_EXTENDS || is_decorator_call(parent))
        blank_node(stripper, node);
    else if (type_arguments_stand(&stripper->types, match))
        return refuse_at(stripper, node->start);
    return SKIP_CHILDREN;
}

/* Whether the meaning of an expression in this place depends on its first token and its line. */
static bool start_matters(const struct syntax_node *expression)
{
    switch (node_parent(expression)->kind) {
    case NODE_ARROW:
    case NODE_EXPORT:
    case NODE_EXPRESSION_STATEMENT:
    case NODE_JUMP:
    case NODE_YIELD:
        return true;
    default:
        return false;
    }
}

int visit_assertion(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *type = node_first(node), *operand = node_next(type);
    int result = check_type(stripper, SYNTAX_ASSERTION, type->start, type->end);
    if (result < 0)
        return result;
    if (operand->kind == NODE_ASSIGNMENT || operand->kind == NODE_ARROW ||
        operand->kind == NODE_YIELD || node_parent(node)->kind == NODE_EXTENDS)
        return refuse(stripper, node->start,
                      "the operand of this type assertion needs parentheses");
    if (node->up == 2 && is_token(stripper, node - 1, "++ --"))
        return refuse_at(stripper, node->start);

    /* Where a keyword cannot stand, the grammar reads it as a name. */
    struct token first = token_at(stripper->source, type->end);
    if (first.kind == TOKEN_WORD && !token_is_identifier(first) &&
        !token_among(first,
                     "class delete false function import new null super this true typeof void"))
        return refuse_token(stripper, first);
    blank_node(stripper, type);

    /* As in `() => <T>{}`, or a `return <T>` whose operand is on the next line. */
    const struct syntax_node *whole = node_outermost(node);
    if (start_matters(whole) && (token_among(first, "{ < function class async let") ||
                                 breaks_line(stripper, type->start, first.start))) {
        edit_put(&stripper->edits, node->start, '(');
        edit_close(&stripper->edits, whole->end, ")");
    }
    return VISIT_CHILDREN;
}

/* The grammar files `using x = y` under assignments. */
int visit_assignment(struct stripper *stripper, const struct syntax_node *node)
{
    if (is_token(stripper, node_first(node), "using"))
        return refuse(stripper, node->start, "'using' declarations are not supported");
    return VISIT_CHILDREN;
}
