#include "worker/shape.h"

#include "worker/channel.h"
#include "worker/statements.h"
#include "worker/typescript/edit.h"

#define DEFAULT_EXPORT "defaultExport$"

struct script_shape {
    struct span source;
    struct buf statements;
    struct edits edits;
};

static void script_free(struct script_shape *script)
{
    buf_free(&script->statements);
    edits_free(&script->edits);
}

static const struct statement *last_statement(const struct script_shape *script)
{
    size_t count = buf_count(&script->statements, struct statement);
    return &buf_items(&script->statements, struct statement)[count - 1];
}

static struct edits *edits_of(struct script_shape *script)
{
    if (!script->edits.text.len)
        require_memory(edits_start(&script->edits, script->source) == 0);
    return &script->edits;
}

static bool script_write(struct script_shape *script, struct stripped *out)
{
    if (!script->edits.text.len)
        return false;
    require_memory(edits_apply(&script->edits, out) == 0);
    return true;
}

static void enclose(struct script_shape *script, const struct statement *statement,
                    const char *before, const char *after)
{
    edit_insert(edits_of(script), statement->start, before);
    edit_insert(edits_of(script), statement_end(statement), after);
}

/* Adds to the end of the script, with each "@" in `code` standing for `name`. */
static void append(struct script_shape *script, const char *code, struct span name)
{
    uint32_t end = statement_end(last_statement(script));
    struct span rest = span_of(code), part;
    while (span_cut(&rest, '@', &part)) {
        edit_insert_span(edits_of(script), end, part);
        edit_insert_span(edits_of(script), end, name);
    }
    edit_insert_span(edits_of(script), end, part);
}

/* ---- What a statement is -------------------------------------------------------------------- */

static struct token token_after(struct span text, struct token token)
{
    return token_at(text, token.end);
}

static struct token skip_among(struct span text, struct token token, const char *skipped)
{
    while (token_among(token, skipped))
        token = token_after(text, token);
    return token;
}

/* The first token that is not a modifier. */
static struct token keyword_of(struct span text)
{
    return skip_among(text, token_at(text, 0), "async default export");
}

/* The name that it declares first. Its text is empty if there is none. */
static struct token declared_name(struct span text)
{
    struct token keyword = keyword_of(text);
    struct token name = skip_among(text, token_after(text, keyword), "*");
    if (token_among(keyword, "class const function let var") && token_is_identifier(name))
        return name;
    return (struct token){ .text = span_of("") };
}

static bool declares_function(struct span text)
{
    return token_is(keyword_of(text), "function") && declared_name(text).text.len;
}

static bool is_declaration(struct span text)
{
    return token_among(keyword_of(text), "class const let var") || declares_function(text);
}

/* As typescript/enum.c and typescript/namespace.c write them. */
static bool is_enum_or_namespace(struct span text)
{
    return span_starts(text, "(function($enum$)") || span_starts(text, "(function($namespace$");
}

/* Moves to the bracket that closes the current one. */
static void skip_brackets(struct lexer *lexer)
{
    uint32_t depth = lexer->current.depth;
    while (lexer_next(lexer) && lexer->current.depth > depth) {
    }
}

static struct span without_parentheses(struct span text)
{
    for (;;) {
        struct lexer lexer = { .source = text };
        if (!lexer_next(&lexer) || !token_is(lexer.current.token, "("))
            return text;
        uint32_t inside = lexer.current.token.end;
        skip_brackets(&lexer);
        if (lexer_peek(&lexer).kind != TOKEN_END)
            return text;
        text = (struct span){ text.data + inside, lexer.current.token.start - inside };
    }
}

/* Whether it is an arrow function or a function expression, and nothing more. */
static bool is_function(struct span text)
{
    text = without_parentheses(text);
    struct token keyword = keyword_of(text);
    struct lexer lexer = { .source = span_skip(text, keyword.start) };
    lexer_next(&lexer);
    if (token_is(keyword, "function")) {
        while (lexer_next(&lexer) && (lexer.current.depth || !token_is(lexer.current.token, "}"))) {
        }
        return lexer_peek(&lexer).kind == TOKEN_END;
    }
    if (token_is(keyword, "("))
        skip_brackets(&lexer);
    return token_is(lexer_peek(&lexer), "=>");
}

/* JavaScript reads a statement that starts with "{" as a block, whatever its author meant. */
static bool is_object_literal(struct span text)
{
    struct lexer lexer = { .source = text };
    if (!lexer_next(&lexer) || !token_is(lexer.current.token, "{"))
        return false;
    struct token key = lexer_peek(&lexer);
    if (!token_among(key, "... }") && !token_among(token_after(text, key), ": , }"))
        return false;
    if (token_among(key, "break continue debugger return"))
        return false;
    while (lexer_next(&lexer)) {
        bool is_key = token_is(lexer_peek(&lexer), ":");
        if (lexer.current.depth == 1 && !is_key &&
            lexeme_among(&lexer.current, "; do for if switch try while"))
            return false;
    }
    return true;
}

/* Whether it is an expression, and not one that is written only for its effect. */
static bool has_value(struct span text)
{
    struct token first = token_at(text, 0);
    if (is_declaration(text) || is_enum_or_namespace(text) ||
        token_is(token_after(text, first), ":") ||
        token_among(first, "{ break catch continue debugger do else export finally for if switch "
                           "throw try while with setInterval setTimeout"))
        return false;
    for (struct lexer lexer = { .source = text }; lexer_next(&lexer);) {
        if (lexer.current.depth == 0 &&
            lexeme_among(&lexer.current, "= += -= *= /= %= **= <<= &= |= ^= &&= ||= ?\?= ++ --"))
            return false;
    }
    return true;
}

/* ---- Whether the script already calls its main function ------------------------------------ */

struct declared_function {
    struct span name, text;
};

/* Moves the function of this name, if there is one, to the texts that are still to be read. */
static void reach_function(struct buf *unreached, struct span name, struct buf *reached)
{
    buf_each(unreached, struct declared_function, function) {
        if (span_equal(function->name, name)) {
            buf_add(reached, &function->text, sizeof(function->text));
            function->name = span_of("");
        }
    }
}

/* The one call in a function such as `() => go()`, or an empty text if it has any other number. */
static struct span find_only_call(struct span function)
{
    struct span call = span_of("");
    bool is_in_body = false;
    for (struct lexer lexer = { .source = function }; lexer_next(&lexer);) {
        struct token callee = lexer.previous.token;
        is_in_body |= token_among(lexer.current.token, "=> {");
        if (!is_in_body || !token_is(lexer.current.token, "(") || !token_is_identifier(callee))
            continue;
        if (call.len || lexer.previous.is_property)
            return span_of("");
        skip_brackets(&lexer);
        call = (struct span){ callee.text.data, lexer.current.token.end - callee.start };
    }
    return call;
}

/* Whether the statements that run, or the functions that they reach, use `name` or `call`. */
static bool reaches(struct buf *reached, struct buf *unreached, struct span name, struct span call)
{
    for (size_t at = 0; at < buf_count(reached, struct span); at++) {
        struct span text = buf_items(reached, struct span)[at];
        for (struct lexer lexer = { .source = text }; lexer_next(&lexer);) {
            struct token token = lexer.current.token;
            if (token.kind != TOKEN_WORD || lexer.current.is_property)
                continue;
            struct span rest = span_skip(text, token.start);
            bool is_call = call.len && rest.len >= call.len &&
                           !token_is(lexer.previous.token, "function") &&
                           span_equal((struct span){ rest.data, call.len }, call);
            if (is_call || span_equal(token.text, name))
                return true;
            reach_function(unreached, token.text, reached);
        }
    }
    return false;
}

/* `entry` is the statement that has or names the function. `name` is empty if it has none. */
static bool is_used(const struct script_shape *script, struct span name,
                    const struct statement *entry)
{
    auto_buf struct buf reached = { 0 };
    auto_buf struct buf unreached = { 0 };
    struct span function = entry->text;
    buf_each(&script->statements, struct statement, statement) {
        struct declared_function declared = { declared_name(statement->text).text,
                                              statement->text };
        if (name.len && span_equal(declared.name, name))
            function = statement->text;
        else if (statement != entry && declares_function(statement->text))
            buf_add(&unreached, &declared, sizeof(declared));
        else if (statement != entry)
            buf_add(&reached, &statement->text, sizeof(statement->text));
    }
    bool is_reached = reaches(&reached, &unreached, name, find_only_call(function));
    require_memory(!reached.failed && !unreached.failed);
    return is_reached;
}

/* ---- Exports -------------------------------------------------------------------------------- */

static const struct statement *find_default_export(const struct script_shape *script)
{
    buf_each(&script->statements, struct statement, statement) {
        struct token first = token_at(statement->text, 0);
        if (token_is(first, "export") && token_is(token_after(statement->text, first), "default"))
            return statement;
    }
    return NULL;
}

static bool exports_entry_point(const struct script_shape *script)
{
    bool is_alone = buf_count(&script->statements, struct statement) == 1;
    buf_each(&script->statements, struct statement, statement) {
        bool is_export = token_is(token_at(statement->text, 0), "export");
        bool is_main = token_is(declared_name(statement->text), "main");
        if (is_export && (is_main || (is_alone && declares_function(statement->text))))
            return true;
    }
    return false;
}

static void remove_named_exports(struct script_shape *script)
{
    buf_each(&script->statements, struct statement, statement) {
        struct token first = token_at(statement->text, 0);
        struct token second = token_after(statement->text, first);
        if (token_is(first, "export") && second.kind == TOKEN_WORD && !token_is(second, "default"))
            edit_blank(edits_of(script), statement->start, statement->start + first.end);
    }
}

static void return_default_export(struct script_shape *script, const struct statement *statement)
{
    struct span text = statement->text;
    struct token keyword = token_after(text, token_at(text, 0));
    struct token value = token_after(text, keyword);
    uint32_t keyword_end = statement->start + keyword.end;
    remove_named_exports(script);
    edit_remove(edits_of(script), statement->start, keyword_end);

    struct span name = declared_name(text).text;
    if (token_is_identifier(value) && value.end == text.len) {
        name = value.text;
        edit_blank(edits_of(script), keyword_end, statement_end(statement));
    }
    if (!name.len) {
        name = span_of(DEFAULT_EXPORT);
        edit_insert(edits_of(script), keyword_end, "const " DEFAULT_EXPORT " =");
        edit_insert(edits_of(script), statement_end(statement), ";");
    }
    if (is_used(script, name, statement))
        append(script, ";return typeof @ === 'function' ? undefined : @;", name);
    else
        append(script, ";return typeof @ === 'function' ? @(input) : @;", name);
}

/* A quick look, which spares most scripts a second reading. */
static bool may_export_or_start_with_brace(struct span source)
{
    char before = '\n';
    for (size_t at = 0; at < source.len; at++) {
        char c = source.data[at];
        if (c == '{' && strchr("\n;}/", before))
            return true;
        if (c != ' ' && c != '\t')
            before = c;
    }
    return code_contains(source, "export");
}

bool shape_make_parsable(struct span source, struct stripped *out)
{
    auto_with(script_free) struct script_shape script = { .source = source };
    if (!may_export_or_start_with_brace(source) || !statements_find(source, &script.statements))
        return false;
    const struct statement *default_export = find_default_export(&script);
    if (default_export)
        return_default_export(&script, default_export);
    else if (exports_entry_point(&script))
        remove_named_exports(&script);
    else if (is_object_literal(last_statement(&script)->text))
        enclose(&script, last_statement(&script), ";(", ")");
    return script_write(&script, out);
}

/* ---- A closing expression, or a function that nothing calls --------------------------------- */

static bool takes_only_input(struct span declaration)
{
    struct token parenthesis = token_after(declaration, declared_name(declaration));
    return token_among(token_after(declaration, parenthesis), ") input");
}

/* The function that a script of declarations alone is meant to start with, or an empty name. */
static struct span find_entry_point(const struct script_shape *script)
{
    struct span last = last_statement(script)->text;
    bool is_alone = buf_count(&script->statements, struct statement) == 1;
    if (is_alone && declares_function(last) && takes_only_input(last))
        return declared_name(last).text;

    const struct statement *main = NULL;
    buf_each(&script->statements, struct statement, statement) {
        struct token name = declared_name(statement->text);
        bool is_directive = token_at(statement->text, 0).kind == TOKEN_STRING;
        if (!is_declaration(statement->text) && !is_directive &&
            !is_enum_or_namespace(statement->text))
            return span_of("");
        if (token_is(name, "main") && !token_is(keyword_of(statement->text), "class"))
            main = statement;
    }
    return span_of(main && !is_used(script, span_of("main"), main) ? "main" : "");
}

bool shape_add_return(struct span code, struct stripped *out)
{
    auto_with(script_free) struct script_shape script = { .source = code };
    if (!statements_find(code, &script.statements))
        return false;
    const struct statement *last = last_statement(&script);
    if (!is_declaration(last->text) && is_function(last->text)) {
        if (!is_used(&script, span_of(""), last))
            enclose(&script, last, ";return (", ")(input);");
    } else if (has_value(last->text)) {
        enclose(&script, last, ";return arguments[0]((", "));");
    } else {
        struct span name = find_entry_point(&script);
        if (name.len)
            append(&script, ";if (typeof @ === 'function') return arguments[0](@(input));", name);
    }
    return script_write(&script, out);
}

bool shape_declares_async_function(struct span code)
{
    auto_buf struct buf statements = { 0 };
    if (!statements_find(code, &statements))
        return false;
    buf_each(&statements, struct statement, statement) {
        struct span text = statement->text;
        struct token value = token_after(text, token_after(text, declared_name(text)));
        if (is_declaration(text) && (span_starts(text, "async") || token_is(value, "async")))
            return true;
    }
    return false;
}
