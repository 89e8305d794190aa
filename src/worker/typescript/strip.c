/*
 * Parses the source, visits each node once in source order, and applies the edits.
 *
 * The source is hostile: nothing recurses on its depth, and all looking ahead draws on one budget.
 * The engine parses the result in full, so the visitors guard only against what an edit could do,
 * which is to change what valid code means or to make invalid code valid.
 */
#include "worker/typescript/strip.h"

#include "base/text.h"
#include "worker/typescript/stripper.h"

#include <search.h>

/* Offsets are 32 bits wide, with room for the generated code. */
#define MAX_SOURCE_BYTES (64u << 20)

/* In bytes read, by the parser and by all that looks ahead of it. */
#define BUDGET_BASE (4 << 20)
#define BUDGET_PER_BYTE 64

static visitor *const visitors[NODE_KIND_COUNT] = {
    [NODE_ABSTRACT_CLASS] = visit_class,
    [NODE_AMBIENT] = visit_ambient,
    [NODE_ANNOTATION] = visit_annotation,
    [NODE_ASSERTION] = visit_assertion,
    [NODE_ASSIGNMENT] = visit_assignment,
    [NODE_BINARY] = visit_binary,
    [NODE_BLOCK] = visit_block,
    [NODE_CAST] = visit_cast,
    [NODE_CLASS] = visit_class,
    [NODE_CLASS_BODY] = visit_class_body,
    [NODE_CLASS_EXPRESSION] = visit_class,
    [NODE_DECLARATOR] = visit_declarator,
    [NODE_DECORATOR] = visit_decorator,
    [NODE_ENUM] = visit_enum,
    [NODE_EXPORT] = visit_export,
    [NODE_FIELD] = visit_member,
    [NODE_FUNCTION_SIGNATURE] = visit_function_signature,
    [NODE_HIDDEN] = visit_hidden,
    [NODE_IDENTIFIER] = visit_identifier,
    [NODE_IMPLEMENTS] = visit_implements,
    [NODE_IMPORT] = visit_import,
    [NODE_IMPORT_ALIAS] = visit_import_alias,
    [NODE_INDEX_SIGNATURE] = visit_index_signature,
    [NODE_INTERFACE] = visit_type_declaration,
    [NODE_METHOD] = visit_member,
    [NODE_METHOD_SIGNATURE] = visit_member,
    [NODE_NAMESPACE] = visit_namespace,
    [NODE_PARAMETER] = visit_parameter,
    [NODE_SPECIFIER] = visit_specifier,
    [NODE_THIS] = visit_identifier,
    [NODE_TOKEN] = visit_token,
    [NODE_TYPE_ALIAS] = visit_type_declaration,
    [NODE_TYPE_ARGUMENTS] = visit_type_arguments,
    [NODE_TYPE_PARAMETERS] = visit_type_parameters,
};

static void stripper_free(struct stripper *stripper)
{
    buf_free(&stripper->types.goals);
    buf_free(&stripper->nodes);
    buf_free(&stripper->operator_runs);
    edits_free(&stripper->edits);
    tdestroy(stripper->names, free);
}

static int visit_nodes(struct stripper *stripper)
{
    const struct syntax_node *root = root_of(stripper);
    for (const struct syntax_node *node = root; node < root + root->size && has_budget(stripper);) {
        int result = visitors[node->kind] ? visitors[node->kind](stripper, node) : VISIT_CHILDREN;
        if (result < 0)
            return result;
        node += result == SKIP_CHILDREN ? node->size : 1;
    }
    return 0;
}

static int edit_source(struct stripper *stripper)
{
    int result = parse_source(stripper);
    if (result < 0)
        return result;
    if (edits_start(&stripper->edits, stripper->source) < 0)
        return -ENOMEM;
    if (stripper->is_module && collect_module_names(stripper) < 0)
        return -ENOMEM;
    return visit_nodes(stripper);
}

int typescript_strip(struct span source, bool is_module, struct stripped *out,
                     struct syntax_error *error)
{
    auto_with(stripper_free) struct stripper stripper = {
        .source = source.len ? source : span_of(NULL),
        .is_module = is_module,
        .error = error,
    };
    if (source.len > MAX_SOURCE_BYTES)
        return refuse(&stripper, 0, "the source is too large");

    /* The library reads a bad sequence twice, and crashes if it is cancelled in between. */
    size_t valid_len = utf8_valid_len(stripper.source);
    if (valid_len < source.len)
        return refuse(&stripper, (uint32_t)valid_len, "the source is not valid UTF-8");

    stripper.types.source = stripper.source;
    stripper.types.budget = BUDGET_BASE + BUDGET_PER_BYTE * (int64_t)source.len;

    int result = edit_source(&stripper);

    /* After either of these the type reader's answers were wrong, and so was any verdict. */
    if (stripper.types.goals.failed || result == -ENOMEM)
        return -ENOMEM;
    if (!has_budget(&stripper))
        return refuse_as_too_complex(&stripper);
    if (result < 0)
        return result;
    return edits_apply(&stripper.edits, out);
}
