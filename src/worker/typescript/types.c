/*
 * Finds where a type ends, with a predictive parser that builds nothing. Each goal is a function
 * that looks at the current token and names the goals that follow it, so the depth of a type costs
 * heap and no stack.
 */
#include "worker/typescript/types.h"

struct bracket_matcher {
    struct type_reader *reader;
    struct token token;
    uint32_t end;
};

typedef bool goal(struct bracket_matcher *m);

/* Schedules goals, in the order given, ahead of those already waiting. */
#define then(m, ...)                                                                               \
    ({                                                                                             \
        static goal *const next_goals[] = { __VA_ARGS__ };                                         \
        schedule(m, next_goals, ARRAY_LEN(next_goals));                                            \
    })

static goal type, unconditional_type, operand, members, parameters, tuple_elements, signature;

static bool schedule(struct bracket_matcher *m, goal *const *goals, size_t count)
{
    while (count > 0)
        buf_add(&m->reader->goals, &goals[--count], sizeof(*goals));
    return !m->reader->goals.failed;
}

static struct token read_token(struct bracket_matcher *m, uint32_t offset)
{
    struct token token = token_at(m->reader->source, offset);
    m->reader->budget -= token.end - offset + 8;
    return token;
}

static struct token after(struct bracket_matcher *m, struct token token)
{
    return read_token(m, token.end);
}

static bool resume_at(struct bracket_matcher *m, uint32_t offset)
{
    m->end = offset;
    m->token = read_token(m, offset);
    return true;
}

static bool advance(struct bracket_matcher *m)
{
    return resume_at(m, m->token.end);
}

static bool at(const struct bracket_matcher *m, const char *choices)
{
    return token_among(m->token, choices);
}

static bool take(struct bracket_matcher *m, const char *choices)
{
    return at(m, choices) && advance(m);
}

static bool take_on_line(struct bracket_matcher *m, const char *choices)
{
    return !m->token.after_break && take(m, choices);
}

static bool take_kind(struct bracket_matcher *m, enum token_kind kind)
{
    return m->token.kind == kind && advance(m);
}

static bool identifier(struct bracket_matcher *m)
{
    return token_is_identifier(m->token) && advance(m);
}

static bool is_property_name(struct token token)
{
    return token.kind == TOKEN_WORD || token.kind == TOKEN_STRING || token.kind == TOKEN_NUMBER;
}

#define PUNCTUATOR_GOAL(name, text)                                                                \
    static bool name(struct bracket_matcher *m)                                                    \
    {                                                                                              \
        return take(m, text);                                                                      \
    }

PUNCTUATOR_GOAL(arrow, "=>")
PUNCTUATOR_GOAL(colon, ":")
PUNCTUATOR_GOAL(equals, "=")
PUNCTUATOR_GOAL(question_mark, "?")
PUNCTUATOR_GOAL(open_paren, "(")
PUNCTUATOR_GOAL(close_paren, ")")
PUNCTUATOR_GOAL(close_bracket, "]")
PUNCTUATOR_GOAL(open_brace, "{")
PUNCTUATOR_GOAL(close_angle, ">")

static bool annotation(struct bracket_matcher *m)
{
    return !take(m, ":") || then(m, type);
}

static bool more_type_arguments(struct bracket_matcher *m)
{
    return take(m, ",") ? then(m, type, more_type_arguments) : take(m, ">");
}

static bool type_arguments(struct bracket_matcher *m)
{
    return take(m, "<") && then(m, type, more_type_arguments);
}

static bool rest_of_reference(struct bracket_matcher *m)
{
    while (take(m, ".")) {
        take(m, "#");
        if (!take_kind(m, TOKEN_WORD))
            return false;
    }
    return m->token.after_break || !at(m, "<") || type_arguments(m);
}

static bool references(struct bracket_matcher *m);

static bool more_references(struct bracket_matcher *m)
{
    return !take(m, ",") || then(m, references);
}

static bool references(struct bracket_matcher *m)
{
    return identifier(m) && then(m, rest_of_reference, more_references);
}

static bool constraint(struct bracket_matcher *m)
{
    return !take(m, "extends") || then(m, type);
}

static bool default_type(struct bracket_matcher *m)
{
    return !take(m, "=") || then(m, type);
}

static bool type_parameter(struct bracket_matcher *m);

static bool more_type_parameters(struct bracket_matcher *m)
{
    if (take(m, ",") && !at(m, ">"))
        return then(m, type_parameter);
    return take(m, ">");
}

static bool type_parameter(struct bracket_matcher *m)
{
    while (at(m, "const in out") && token_is_identifier(after(m, m->token)))
        advance(m);
    return identifier(m) && then(m, constraint, default_type, more_type_parameters);
}

static bool type_parameters(struct bracket_matcher *m)
{
    return !take(m, "<") || then(m, type_parameter);
}

/* Moves `token` past a parameter's name or destructuring pattern, if it is at one. */
static bool skip_binding(struct bracket_matcher *m, struct token *token)
{
    if (!token_among(*token, "{ [ this") && !token_is_identifier(*token))
        return false;
    size_t depth = 0;
    do {
        if (token_among(*token, "{ ["))
            depth++;
        else if (token_among(*token, "} ]"))
            depth--;
        else if (!is_property_name(*token) && !token_among(*token, ", : ..."))
            return false;
        *token = after(m, *token);
    } while (depth > 0);
    return true;
}

static bool more_parameters(struct bracket_matcher *m)
{
    return take(m, ",") ? then(m, parameters) : take(m, ")");
}

static bool parameters(struct bracket_matcher *m)
{
    if (take(m, ")"))
        return true;
    take(m, "...");
    if (!skip_binding(m, &m->token))
        return false;
    take(m, "?");
    return then(m, annotation, more_parameters);
}

static bool return_type(struct bracket_matcher *m)
{
    if (m->token.kind != TOKEN_WORD)
        return then(m, type);

    struct token next = after(m, m->token);
    if (token_is(next, "is") && !next.after_break)
        return resume_at(m, next.end) && then(m, type);
    if (at(m, "asserts") && next.kind == TOKEN_WORD && !next.after_break)
        return resume_at(m, next.end) && (!take_on_line(m, "is") || then(m, type));
    return then(m, type);
}

static bool return_annotation(struct bracket_matcher *m)
{
    return !take(m, ":") || then(m, return_type);
}

static bool signature(struct bracket_matcher *m)
{
    return then(m, type_parameters, open_paren, parameters, return_annotation);
}

static bool index_signature(struct bracket_matcher *m)
{
    take(m, "readonly");
    return take(m, "[") && identifier(m) && then(m, colon, type, close_bracket, colon, type);
}

static bool key_remapping(struct bracket_matcher *m)
{
    return !take(m, "as") || then(m, type);
}

static bool mapped_value(struct bracket_matcher *m)
{
    if (take(m, "+ -") && !at(m, "?"))
        return false;
    take(m, "?");
    return annotation(m);
}

static bool mapped_end(struct bracket_matcher *m)
{
    take(m, ";");
    return take(m, "}");
}

static bool object_type(struct bracket_matcher *m)
{
    struct token token = m->token;
    if (token_among(token, "+ -")) {
        token = after(m, token);
        if (!token_is(token, "readonly"))
            return false;
    }
    if (token_is(token, "readonly"))
        token = after(m, token);
    if (!token_is(token, "["))
        return then(m, members);

    struct token key = after(m, token), keyword = after(m, key);
    if (!token_is_identifier(key) || !token_is(keyword, "in"))
        return then(m, members);
    return resume_at(m, keyword.end) &&
           then(m, type, key_remapping, close_bracket, mapped_value, mapped_end);
}

static bool more_members(struct bracket_matcher *m)
{
    return (take(m, ", ;") || m->token.after_break || at(m, "}")) && then(m, members);
}

static bool member_name(struct bracket_matcher *m)
{
    bool is_computed = take(m, "[");
    do {
        if (!is_property_name(m->token))
            return false;
        advance(m);
    } while (is_computed && take(m, "."));
    return !is_computed || take(m, "]");
}

static bool members(struct bracket_matcher *m)
{
    if (take(m, "}"))
        return true;
    if (at(m, "( <"))
        return then(m, signature, more_members);

    if (at(m, "readonly get set")) {
        struct token next = after(m, m->token);
        if (is_property_name(next) || token_is(next, "["))
            advance(m);
    }
    if (at(m, "[") && token_is(after(m, after(m, m->token)), ":"))
        return then(m, index_signature, more_members);
    if (!member_name(m))
        return false;
    take(m, "?");
    return at(m, "( <") ? then(m, signature, more_members) : then(m, annotation, more_members);
}

static bool more_tuple_elements(struct bracket_matcher *m)
{
    take(m, "?");
    return take(m, ",") ? then(m, tuple_elements) : take(m, "]");
}

static bool tuple_elements(struct bracket_matcher *m)
{
    if (take(m, "]"))
        return true;
    take(m, "...");
    if (m->token.kind == TOKEN_WORD) {
        struct token next = after(m, m->token);
        if (token_is(next, "?"))
            next = after(m, next);
        if (token_is(next, ":"))
            resume_at(m, next.end);
    }
    return then(m, type, more_tuple_elements);
}

static bool template_tail(struct bracket_matcher *m);

/* The current token is the backtick or the brace that the text follows. */
static bool template_text(struct bracket_matcher *m)
{
    struct span source = m->reader->source;
    for (uint32_t i = m->token.end; i < source.len; i++, m->reader->budget--) {
        if (source.data[i] == '\\')
            i++;
        else if (source.data[i] == '`')
            return resume_at(m, i + 1);
        else if (span_starts(span_skip(source, i), "${"))
            return resume_at(m, i + 2) && then(m, type, template_tail);
    }
    return false;
}

static bool template_tail(struct bracket_matcher *m)
{
    return at(m, "}") && template_text(m);
}

static bool import_attributes(struct bracket_matcher *m)
{
    return !take(m, ",") || then(m, open_brace, members);
}

static bool primary_type(struct bracket_matcher *m)
{
    if (m->token.kind == TOKEN_WORD) {
        if (take(m, "void null true false this"))
            return true;
        if (at(m, "any unknown never string number boolean bigint symbol object undefined"))
            return advance(m) && (!at(m, ".") || rest_of_reference(m));
        bool is_query = take(m, "typeof");
        if (take(m, "import"))
            return then(m, open_paren, type, import_attributes, close_paren, rest_of_reference);
        return ((is_query && take(m, "this")) || identifier(m)) && rest_of_reference(m);
    }
    if (take(m, "("))
        return then(m, type, close_paren);
    if (take(m, "["))
        return then(m, tuple_elements);
    if (take(m, "{"))
        return then(m, object_type);
    if (at(m, "`"))
        return template_text(m);
    if (take(m, "-"))
        return take_kind(m, TOKEN_NUMBER);
    return take_kind(m, TOKEN_STRING) || take_kind(m, TOKEN_NUMBER);
}

static bool subscripts(struct bracket_matcher *m)
{
    if (!take_on_line(m, "["))
        return true;
    return take(m, "]") ? then(m, subscripts) : then(m, type, close_bracket, subscripts);
}

static bool more_operands(struct bracket_matcher *m)
{
    if (take(m, "|"))
        take(m, "&");
    else if (!take(m, "&"))
        return true;
    return then(m, operand, more_operands);
}

static bool conditional(struct bracket_matcher *m)
{
    return !take_on_line(m, "extends") ||
           then(m, unconditional_type, question_mark, type, colon, type);
}

/* After `infer U extends C`, a "?" that no outer conditional awaits makes this one a condition. */
static bool after_infer_constraint(struct bracket_matcher *m)
{
    goal **goals = buf_items(&m->reader->goals, goal *);
    size_t count = buf_count(&m->reader->goals, goal *);
    for (; count > 0 && (goals[count - 1] == more_operands || goals[count - 1] == conditional);
         m->reader->budget--)
        count--;
    if (count > 0 && goals[count - 1] == question_mark)
        return true;
    return !take(m, "?") || then(m, type, colon, type);
}

static bool operand(struct bracket_matcher *m)
{
    if (take(m, "keyof unique readonly"))
        return then(m, operand);
    if (!take(m, "infer"))
        return then(m, primary_type, subscripts);
    return identifier(m) &&
           (!take(m, "extends") || then(m, unconditional_type, after_infer_constraint));
}

static bool starts_function_type(struct bracket_matcher *m)
{
    if (at(m, "abstract"))
        return token_is(after(m, m->token), "new");
    if (!at(m, "("))
        return at(m, "< new");

    struct token token = after(m, m->token);
    if (token_among(token, ") ..."))
        return true;
    if (!skip_binding(m, &token))
        return false;
    return token_among(token, ": , ? =") ||
           (token_is(token, ")") && token_is(after(m, token), "=>"));
}

static bool function_type(struct bracket_matcher *m)
{
    take(m, "abstract");
    take(m, "new");
    return then(m, type_parameters, open_paren, parameters, arrow, return_type);
}

static bool union_type(struct bracket_matcher *m)
{
    take(m, "|");
    take(m, "&");
    return then(m, operand, more_operands);
}

static bool unconditional_type(struct bracket_matcher *m)
{
    return starts_function_type(m) ? function_type(m) : union_type(m);
}

static bool type(struct bracket_matcher *m)
{
    return starts_function_type(m) ? function_type(m) : then(m, union_type, conditional);
}

static bool cast(struct bracket_matcher *m)
{
    if (take(m, "as"))
        return take(m, "const") || then(m, type);
    return take(m, "satisfies") && then(m, type);
}

static bool assertion(struct bracket_matcher *m)
{
    return take(m, "<") && (take(m, "const") ? take(m, ">") : then(m, type, close_angle));
}

static bool implements(struct bracket_matcher *m)
{
    return take(m, "implements") && references(m);
}

static bool alias(struct bracket_matcher *m)
{
    return take(m, "type") && !m->token.after_break && identifier(m) &&
           then(m, type_parameters, equals, type);
}

static bool base_interfaces(struct bracket_matcher *m)
{
    return !take(m, "extends") || references(m);
}

static bool interface(struct bracket_matcher *m)
{
    return take(m, "interface") && !m->token.after_break && identifier(m) &&
           then(m, type_parameters, base_interfaces, open_brace, members);
}

struct type_match type_match(struct type_reader *reader, enum type_syntax syntax, uint32_t offset)
{
    static goal *const first_goals[] = {
        [SYNTAX_TYPE] = type,
        [SYNTAX_RETURN_TYPE] = return_type,
        [SYNTAX_CAST] = cast,
        [SYNTAX_ASSERTION] = assertion,
        [SYNTAX_TYPE_ARGUMENTS] = type_arguments,
        [SYNTAX_TYPE_PARAMETERS] = type_parameters,
        [SYNTAX_IMPLEMENTS] = implements,
        [SYNTAX_INDEX_SIGNATURE] = index_signature,
        [SYNTAX_ALIAS] = alias,
        [SYNTAX_INTERFACE] = interface,
    };
    struct buf *goals = &reader->goals;
    struct bracket_matcher m = { .reader = reader };
    buf_truncate(goals, 0);
    resume_at(&m, offset);

    bool found = first_goals[syntax](&m);
    while (found && goals->len > 0) {
        goal *next = buf_items(goals, goal *)[buf_count(goals, goal *) - 1];
        buf_truncate(goals, goals->len - sizeof(next));
        found = reader->budget >= 0 && next(&m);
    }
    return (struct type_match){ .found = found, .end = m.end, .next = m.token };
}

bool type_arguments_stand(const struct type_reader *reader, struct type_match match)
{
    struct token next = match.next;
    struct span rest = span_skip(reader->source, match.end);
    if (!match.found || span_starts(rest, "="))
        return false;
    if (token_among(next, "+ - > <"))
        return span_starts(span_skip(reader->source, next.start), "<<");
    if (next.after_break || next.kind == TOKEN_END)
        return true;

    /* Otherwise they give way to whatever can start the right side of a comparison. */
    if (next.kind == TOKEN_PUNCTUATOR)
        return !token_among(next, "[ { ! ~ ++ -- # @ /=");
    return token_among(next, "in instanceof as satisfies");
}
