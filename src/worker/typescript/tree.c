/* Copies tree-sitter's syntax tree into one array, with our own kinds and roles. */
#include "worker/typescript/tree.h"

#include "base/text.h"

/* The grammar's names for each kind. */
static const char *const kind_names[NODE_KIND_COUNT] = {
    [NODE_HIDDEN] = "html_comment",
    [NODE_ABSTRACT_CLASS] = "abstract_class_declaration",
    [NODE_AMBIENT] = "ambient_declaration",
    [NODE_ANNOTATION] = "type_annotation asserts_annotation type_predicate_annotation",
    [NODE_ARROW] = "arrow_function",
    [NODE_ASSERTION] = "type_assertion",
    [NODE_ASSIGNMENT] = "assignment_expression augmented_assignment_expression",
    [NODE_BINARY] = "binary_expression",
    [NODE_BLOCK] = "statement_block",
    [NODE_CALL] = "call_expression",
    [NODE_CAST] = "as_expression satisfies_expression",
    [NODE_CATCH] = "catch_clause",
    [NODE_CLASS] = "class_declaration",
    [NODE_CLASS_BODY] = "class_body",
    [NODE_CLASS_EXPRESSION] = "class",
    [NODE_COMMENT] = "comment",
    [NODE_DECLARATOR] = "variable_declarator",
    [NODE_DECORATOR] = "decorator",
    [NODE_EMPTY_STATEMENT] = "empty_statement",
    [NODE_ENUM] = "enum_declaration",
    [NODE_EXPORT] = "export_statement",
    [NODE_EXPRESSION_STATEMENT] = "expression_statement",
    [NODE_EXTENDS] = "extends_clause",
    [NODE_FIELD] = "public_field_definition",
    [NODE_FOR_IN] = "for_in_statement",
    [NODE_FUNCTION] = "function_declaration generator_function_declaration",
    [NODE_FUNCTION_EXPRESSION] = "function_expression generator_function",
    [NODE_FUNCTION_SIGNATURE] = "function_signature",
    [NODE_HERITAGE] = "class_heritage",
    [NODE_IDENTIFIER] =
        "identifier shorthand_property_identifier shorthand_property_identifier_pattern",
    [NODE_IMPLEMENTS] = "implements_clause",
    [NODE_IMPORT] = "import_statement",
    [NODE_IMPORT_ALIAS] = "import_alias import_require_clause",
    [NODE_IMPORT_CLAUSE] = "import_clause",
    [NODE_INDEX_SIGNATURE] = "index_signature",
    [NODE_INTERFACE] = "interface_declaration",
    [NODE_JUMP] = "return_statement throw_statement",
    [NODE_LABEL] = "labeled_statement",
    [NODE_MEMBER] = "member_expression",
    [NODE_METHOD] = "method_definition",
    [NODE_METHOD_SIGNATURE] = "method_signature abstract_method_signature",
    [NODE_MODIFIER] = "accessibility_modifier override_modifier",
    [NODE_NAMESPACE] = "internal_module module",
    [NODE_NON_NULL] = "non_null_expression",
    [NODE_NUMBER] = "number",
    [NODE_OBJECT] = "object",
    [NODE_OBJECT_PATTERN] = "object_pattern object_assignment_pattern",
    [NODE_PARAMETER] = "required_parameter optional_parameter",
    [NODE_PARENTHESES] = "parenthesized_expression",
    [NODE_PRIVATE_NAME] = "private_property_identifier",
    [NODE_PROGRAM] = "program",
    [NODE_PROPERTY_NAME] = "property_identifier",
    [NODE_REST] = "rest_pattern",
    [NODE_SPECIFIER] = "import_specifier export_specifier",
    [NODE_STATIC_BLOCK] = "class_static_block",
    [NODE_STRING] = "string",
    [NODE_SUBSCRIPT] = "subscript_expression",
    [NODE_SWITCH_CASE] = "switch_case switch_default",
    [NODE_TEMPLATE] = "template_string",
    [NODE_THIS] = "this",
    [NODE_TYPE_ALIAS] = "type_alias_declaration",
    [NODE_TYPE_ARGUMENTS] = "type_arguments",
    [NODE_TYPE_PARAMETERS] = "type_parameters",
    [NODE_UNARY] = "unary_expression update_expression await_expression",
    [NODE_VARIABLES] = "lexical_declaration variable_declaration",
    [NODE_YIELD] = "yield_expression",
};

static const char *const role_names[] = {
    [ROLE_BODY] = "body",           [ROLE_DECLARATION] = "declaration",
    [ROLE_INDEX] = "index",         [ROLE_KEY] = "key",
    [ROLE_KIND] = "kind",           [ROLE_LEFT] = "left",
    [ROLE_NAME] = "name",           [ROLE_OPERATOR] = "operator",
    [ROLE_PARAMETER] = "parameter", [ROLE_PARAMETERS] = "parameters",
    [ROLE_PATTERN] = "pattern",     [ROLE_RETURN_TYPE] = "return_type",
    [ROLE_RIGHT] = "right",         [ROLE_SOURCE] = "source",
    [ROLE_TYPE] = "type",           [ROLE_VALUE] = "value",
};

static uint8_t kind_of_symbol[512];
static uint8_t role_of_field[64];

static uint8_t index_of_name(const char *name, const char *const *names, uint8_t count)
{
    struct span text = span_of(name);
    for (uint8_t i = 0; i < count; i++) {
        if (names[i] && text_among(text, names[i]))
            return i;
    }
    return 0;
}

void tree_prepare(const TSLanguage *language)
{
    static bool is_prepared;
    if (is_prepared)
        return;
    is_prepared = true;

    TSSymbol symbols = (TSSymbol)MIN(ts_language_symbol_count(language), ARRAY_LEN(kind_of_symbol));
    for (TSSymbol symbol = 0; symbol < symbols; symbol++) {
        const char *name = ts_language_symbol_name(language, symbol);
        kind_of_symbol[symbol] = ts_language_symbol_type(language, symbol) == TSSymbolTypeRegular
                                     ? index_of_name(name, kind_names, ARRAY_LEN(kind_names))
                                     : NODE_TOKEN;
    }

    TSFieldId fields =
        (TSFieldId)MIN(ts_language_field_count(language) + 1, ARRAY_LEN(role_of_field));
    for (TSFieldId field = 1; field < fields; field++) {
        const char *name = ts_language_field_name_for_id(language, field);
        role_of_field[field] = index_of_name(name, role_names, ARRAY_LEN(role_names));
    }
}

const struct syntax_node *node_child(const struct syntax_node *node, enum node_role role)
{
    for (each_child(child, node)) {
        if (child->role == role)
            return child;
    }
    return NULL;
}

const struct syntax_node *node_child_of_kind(const struct syntax_node *node, enum node_kind kind)
{
    for (each_child(child, node)) {
        if (child->kind == kind)
            return child;
    }
    return NULL;
}

const struct syntax_node *node_outermost(const struct syntax_node *node)
{
    while (node->up == 1 && node[-1].kind != NODE_EXPRESSION_STATEMENT &&
           node[-1].kind != NODE_PROGRAM)
        node--;
    return node;
}

const struct syntax_node *declaration_in(const struct syntax_node *statement)
{
    if (statement->kind == NODE_EXPRESSION_STATEMENT)
        return node_first(statement);
    if (statement->kind == NODE_EXPORT)
        return node_child(statement, ROLE_DECLARATION) ?: statement;
    return statement;
}

static bool is_value(const struct syntax_node *statement)
{
    const struct syntax_node *declaration = declaration_in(statement);
    if (declaration->kind == NODE_AMBIENT)
        declaration = node_next(node_first(declaration));
    switch (declaration->kind) {
    case NODE_EMPTY_STATEMENT:
    case NODE_INTERFACE:
    case NODE_TOKEN:
    case NODE_TYPE_ALIAS:
        return false;
    case NODE_NAMESPACE:
        return declaration->holds_values;
    default:
        return true;
    }
}

static bool holds_values(const struct syntax_node *namespace)
{
    const struct syntax_node *body = node_child(namespace, ROLE_BODY);
    if (!body)
        return false;
    for (each_child(statement, body)) {
        if (is_value(statement))
            return true;
    }
    return false;
}

/* An `export {}` makes an ambient namespace keep its other declarations to itself. */
static bool exports_all(const struct syntax_node *namespace)
{
    const struct syntax_node *body = node_child(namespace, ROLE_BODY);
    if (!namespace->is_ambient || !body)
        return false;
    for (each_child(statement, body)) {
        if (declaration_in(statement)->kind == NODE_EXPORT)
            return false;
    }
    return true;
}

static bool declares_names(const struct syntax_node *parent, enum node_role role)
{
    switch (parent->kind) {
    case NODE_PARAMETER:
        return role == ROLE_PATTERN;
    case NODE_DECLARATOR:
        return role == ROLE_NAME;
    case NODE_CATCH:
        return role == ROLE_PARAMETER;
    case NODE_FOR_IN:
        /* The node before the left side is "(" unless a `let`, `const` or `var` came between. */
        return role == ROLE_LEFT && node_last_token(parent)->role == ROLE_KIND;
    default:
        return parent->binds && role != ROLE_KEY && role != ROLE_RIGHT;
    }
}

/* Adds the cursor's node below the one at `parent`, unless it is a comment. */
static bool open_node(const TSTreeCursor *cursor, struct buf *nodes, uint32_t parent)
{
    TSNode from = ts_tree_cursor_current_node(cursor);
    TSSymbol symbol = ts_node_symbol(from);
    TSFieldId field = ts_tree_cursor_current_field_id(cursor);
    struct syntax_node node = {
        .start = ts_node_start_byte(from),
        .end = ts_node_end_byte(from),
        .size = 1,
        .up = (uint32_t)buf_count(nodes, struct syntax_node) - parent,
        .kind = symbol < ARRAY_LEN(kind_of_symbol) ? kind_of_symbol[symbol] : NODE_OTHER,
        .role = field < ARRAY_LEN(role_of_field) ? role_of_field[field] : ROLE_NONE,
    };
    if (node.kind == NODE_COMMENT)
        return false;
    if (node.kind == NODE_HIDDEN)
        node.role = ROLE_NONE;
    if (node.up > 0) {
        struct syntax_node *above = buf_items(nodes, struct syntax_node) + parent;
        above->size = node.up;
        node.binds = declares_names(above, node.role);
        node.is_ambient = above->is_ambient || above->kind == NODE_AMBIENT;
    }
    buf_add(nodes, &node, sizeof(node));
    return !nodes->failed;
}

/* Returns the index of the node's parent. */
static uint32_t close_node(struct buf *nodes, uint32_t index)
{
    struct syntax_node *node = buf_items(nodes, struct syntax_node) + index;
    node->size = (uint32_t)buf_count(nodes, struct syntax_node) - index;
    node->end = node_last_token(node)->end;
    node->holds_values = node->kind == NODE_NAMESPACE && holds_values(node);
    node->exports_all = node->kind == NODE_NAMESPACE && exports_all(node);
    return index - node->up;
}

void tree_flatten(const TSTree *tree, struct buf *nodes)
{
    TSTreeCursor cursor = ts_tree_cursor_new(ts_tree_root_node(tree));
    uint32_t parent = 0;
    while (!nodes->failed) {
        if (open_node(&cursor, nodes, parent) && ts_tree_cursor_goto_first_child(&cursor)) {
            parent = (uint32_t)buf_count(nodes, struct syntax_node) - 1;
            continue;
        }
        while (!nodes->failed && !ts_tree_cursor_goto_next_sibling(&cursor)) {
            if (!ts_tree_cursor_goto_parent(&cursor))
                goto done;
            parent = close_node(nodes, parent);
        }
    }
done:
    ts_tree_cursor_delete(&cursor);
}
