/* That tsc accepts the output is shown in sdk/node/test/ai/types.test.js. */
#include "support/check.h"

#include "schema/declarations.h"

static void functions_are_grouped_with_their_notes(void **state)
{
    const struct declared functions[] = {
        { "orders.list", span_of("Lists\n  them. */ declare const x"),
          span_of("{\"properties\":{\"top\":{\"type\":\"integer\",\"minimum\":1},\"a-b\":{\"enum\":"
                  "[\"x\",1]}},\"required\":[\"top\"]}"),
          .output_schema = span_of("{\"items\":{\"type\":[\"string\",\"null\"]}}") },
        { "now", .is_sync = true },
        { "orders.new", .needs_approval = true,
          .arguments_schema =
              span_of("{\"minItems\":1,\"prefixItems\":[ "
                      "{\"title\":\"id\",\"type\":\"string\"},{\"title\":\"id\",\"$ref\":\"#/$defs/"
                      "Tree\"}],\"$defs\":{\"Tree\":{\"additionalProperties\":{\"$ref\":\"#/$defs/"
                      "Tree\"}}}}") },
        { "delete", .input_schema = span_of("{") },
    };
    auto_buf struct buf out = { 0 };
    declarations_add(&out, functions, ARRAY_LEN(functions));
    assert_string_equal(out.data, "declare const orders: {\n"
                                  "  /** Lists them. *\\/ declare const x */\n"
                                  "  list(input: { /** @integer @minimum 1 */ top: number; "
                                  "\"a-b\"?: \"x\" | 1 }): Promise<(string | null)[]>;\n"
                                  "  /** Needs approval. */\n"
                                  "  \"new\"(id: string, arg1?: Tree_1): Promise<unknown>;\n"
                                  "};\n"
                                  "declare function now(...args: any[]): unknown;\n"
                                  "/** Reach this through globalThis. */\n"
                                  "interface GlobalThis {\n"
                                  "delete(input: unknown): Promise<unknown>;\n"
                                  "}\n"
                                  "type Tree_1 = { [key: string]: Tree_1 };\n");
}

static void openapis_keywords_are_understood(void **state)
{
    struct span schema = span_of("{\"properties\":{\"a\":{\"type\":\"string\",\"nullable\":true}},"
                                 "\"required\":null,\"additionalProperties\":null}");
    auto_buf struct buf out = { 0 };
    declarations_add(&out, &(struct declared){ "f", .input_schema = schema }, 1);
    assert_string_equal(out.data,
                        "declare function f(input: { a?: string | null }): Promise<unknown>;\n");
}

static void a_huge_schema_gives_a_short_type(void **state)
{
    auto_buf struct buf schema = { 0 };
    buf_add_str(&schema, "{\"properties\":{\"kind\":{\"type\":\"number\",\"enum\":[0");
    for (int i = 1; i < 20000; i++)
        buf_printf(&schema, ",%d", i);
    buf_add_str(&schema, "]}");
    for (int i = 0; i < 20000; i++)
        buf_printf(&schema, ",\"p%d\":{\"anyOf\":[{\"$ref\":\"#/properties/p%d\"},true]}", i,
                   i + 1);
    buf_add_str(&schema, "}}");
    auto_buf struct buf out = { 0 };
    declarations_add(&out, &(struct declared){ "f", buf_span(&schema), buf_span(&schema) }, 1);
    assert_contains(out.data, "kind?: number; p0?: ");
    assert_contains(out.data, "[key: string]: unknown }");
    assert_in_range(out.len, 0, 20 * 1024);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_are_grouped_with_their_notes),
        cmocka_unit_test(openapis_keywords_are_understood),
        cmocka_unit_test(a_huge_schema_gives_a_short_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
