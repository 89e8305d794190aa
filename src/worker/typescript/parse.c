/*
 * Runs tree-sitter, and stops it at the first error.
 *
 * Its error recovery can take seconds, and leaves ERROR nodes that start far from the mistake.
 * Only its log says when every reading has failed, and logging is slow. So the first pass runs
 * without the log and gives up once recovery seems to have begun. A second then runs with it.
 *
 * No timeout is set, so the library never reads a clock.
 */
#include "worker/typescript/scanner.h"
#include "worker/typescript/stripper.h"

#include <setjmp.h>
#include <sys/queue.h>

/* How far before an error the tag or decorator that would explain it may start. */
#define HINT_SEARCH_BYTES 200

/*
 * Version 0.20.7 counts a node's children in 16 bits, and corrupts the heap when they overflow. A
 * run of comments is enough. The children are one array of pointers, so the allocator can see it
 * coming.
 */
#define MAX_PARSER_BLOCK_BYTES (UINT16_MAX * sizeof(void *))

/*
 * The library exits when an allocation fails. These functions jump out instead, and keep a list so
 * that what it held can still be released.
 */
struct allocation {
    LIST_ENTRY(allocation) link;
} __attribute__((aligned(16)));

static LIST_HEAD(, allocation) allocations;
static size_t max_block_bytes;
static jmp_buf escape;

enum {
    OUT_OF_MEMORY = 1,
    BLOCK_TOO_LARGE
};

static void *parser_realloc(void *data, size_t size)
{
    if (size > max_block_bytes)
        longjmp(escape, BLOCK_TOO_LARGE);

    struct allocation *old = data ? (struct allocation *)data - 1 : NULL;
    if (old)
        LIST_REMOVE(old, link);

    struct allocation *new = realloc(old, sizeof(*new) + size);
    if (!new) {
        free(old);
        longjmp(escape, OUT_OF_MEMORY);
    }
    LIST_INSERT_HEAD(&allocations, new, link);
    return new + 1;
}

static void *parser_malloc(size_t size)
{
    return parser_realloc(NULL, size);
}

static void *parser_calloc(size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        longjmp(escape, OUT_OF_MEMORY);
    return memset(parser_malloc(total), 0, total);
}

static void parser_free(void *data)
{
    if (!data)
        return;
    struct allocation *allocation = (struct allocation *)data - 1;
    LIST_REMOVE(allocation, link);
    free(allocation);
}

/* Stands in for the library's destructors too, one of which recurses over the parse stack. */
static void parser_free_all(void)
{
    for (struct allocation *next = LIST_FIRST(&allocations); next;) {
        struct allocation *allocation = next;
        next = LIST_NEXT(allocation, link);
        free(allocation);
    }
    LIST_INIT(&allocations);
}

static void cancel_on_error(void *payload, TSLogType type, const char *message)
{
    struct scanner *scanner = payload;
    if (type == TSLogTypeParse && span_starts(span_of(message), "resume version"))
        scanner->cancelled = true;
}

/* Returns NULL unless the source parsed without an error. */
static TSTree *run_parser(struct scanner *scanner, bool with_log)
{
    TSParser *parser = ts_parser_new();
    ts_parser_set_language(parser, scanner_language());
    if (with_log)
        ts_parser_set_logger(parser, (TSLogger){ scanner, cancel_on_error });

    max_block_bytes = MAX_PARSER_BLOCK_BYTES;
    TSTree *tree = scanner_parse(scanner, parser);
    max_block_bytes = SIZE_MAX / 2;
    return tree && !ts_node_has_error(ts_tree_root_node(tree)) ? tree : NULL;
}

/* Whether a "<" at `offset` stands where an expression starts, and reads like a tag. */
static bool opens_tag(struct span source, uint32_t offset)
{
    struct span rest = span_skip(source, offset);
    if (rest.len < 2 || rest.data[0] != '<' || !(is_letter(rest.data[1]) || rest.data[1] == '>'))
        return false;
    while (offset > 0 && (uint8_t)source.data[offset - 1] <= ' ')
        offset--;

    bool starts_expression = offset == 0 || strchr("(=>,?:&", source.data[offset - 1]) ||
                             (offset >= 6 && span_starts(span_skip(source, offset - 6), "return"));
    return starts_expression && (code_contains(rest, "</") || code_contains(rest, "/>"));
}

/* Whether `offset` is inside the parentheses of an "@(" that is not far before it. */
static bool is_in_decorator_parentheses(struct span source, uint32_t offset)
{
    int depth = 0;
    for (uint32_t i = offset; i > 1 && offset - i < HINT_SEARCH_BYTES; i--) {
        depth += (source.data[i - 1] == ')') - (source.data[i - 1] == '(');
        if (span_starts(span_skip(source, i - 2), "@("))
            return depth < 0;
    }
    return false;
}

static int refuse_parse(struct stripper *stripper, const struct scanner *scanner)
{
    uint32_t offset = MIN(scanner->furthest, (uint32_t)stripper->source.len);
    struct token token = token_at(stripper->source, offset);

    for (uint32_t i = token.start - MIN(token.start, HINT_SEARCH_BYTES); i <= token.start; i++) {
        if (opens_tag(stripper->source, i))
            return refuse(stripper, i, "JSX is not supported");
    }
    if (is_in_decorator_parentheses(stripper->source, token.start))
        return refuse(stripper, token.start,
                      "a decorator must be a name or a call: give this expression a name first");
    switch (scanner->furthest_context) {
    case IN_STRING:
    case IN_TEMPLATE:
        if (span_starts(span_skip(stripper->source, offset), "\\"))
            return refuse(stripper, offset, "invalid escape sequence");
        return refuse(stripper, offset, "unterminated %s",
                      scanner->furthest_context == IN_STRING ? "string" : "template literal");
    case IN_REGEX:
        if (span_starts(span_skip(stripper->source, offset), "*"))
            return refuse(stripper, offset - 1, "unterminated comment");
        return refuse(stripper, offset - 1, "unterminated regular expression");
    default:
        return refuse_token(stripper, token);
    }
}

static int parse(struct stripper *stripper)
{
    /* Valid code gets there too, whenever one of two readings meets a token it cannot lex. */
    struct scanner scanner = { .types = &stripper->types,
                               .recoveries_left = 256 + stripper->source.len / 64 };
    TSTree *tree = run_parser(&scanner, false);
    if (!tree) {
        parser_free_all();
        scanner = (struct scanner){ .types = &stripper->types, .recoveries_left = SIZE_MAX };
        tree = run_parser(&scanner, true);
    }
    if (!tree)
        return refuse_parse(stripper, &scanner);

    tree_flatten(tree, &stripper->nodes);
    return stripper->nodes.failed ? -ENOMEM : 0;
}

void typescript_prepare(void)
{
    tree_prepare(scanner_language());
}

int parse_source(struct stripper *stripper)
{
    typescript_prepare();
    ts_set_allocator(parser_malloc, parser_calloc, parser_realloc, parser_free);
    max_block_bytes = SIZE_MAX / 2;

    int result;
    switch (setjmp(escape)) {
    case 0:
        result = parse(stripper);
        break;
    case BLOCK_TOO_LARGE:
        result = refuse_as_too_complex(stripper);
        break;
    default:
        result = -ENOMEM;
    }
    parser_free_all();
    return result;
}
