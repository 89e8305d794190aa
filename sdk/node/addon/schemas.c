/* JSON Schemas, for @cordon/sdk/ai. */
#include "addon.h"

#include "schema/declarations.h"
#include "schema/schema.h"
#include "schema/tree.h"

static struct span text_of(const struct node *object, const char *key)
{
    const struct node *member = node_get(object, key);
    return member ? member->text : span_of("");
}

napi_value schemas_declare(napi_env env, napi_callback_info info)
{
    napi_value argument;
    auto_buf struct buf json = { 0 };
    auto_with(tree_free) struct tree tree = { 0 };
    struct error err;
    if (!js_arguments(env, info, 1, &argument) || !js_add_bytes(env, argument, &json))
        return NULL;
    if (tree_parse(buf_span(&json), &tree, &err) < 0)
        return js_throw(env, err.message);

    auto_buf struct buf functions = { 0 };
    auto_buf struct buf names = { 0 };
    /* Reserved whole, so that they do not move. */
    if (!buf_reserve(&names, json.len))
        return js_throw(env, "out of memory");
    node_each(tree.root, item) {
        struct declared function = {
            .name = names.data + names.len,
            .description = text_of(item, "description"),
            .input_schema = text_of(item, "input"),
            .arguments_schema = text_of(item, "arguments"),
            .output_schema = text_of(item, "output"),
            .needs_approval = node_is_flag(node_get(item, "needsApproval"), true),
        };
        buf_add_span(&names, text_of(item, "name"));
        buf_add_char(&names, '\0');
        buf_add(&functions, &function, sizeof(function));
    }
    auto_buf struct buf text = { .failed = functions.failed };
    declarations_add(&text, buf_items(&functions, struct declared),
                     buf_count(&functions, struct declared));
    return js_string(env, &text);
}

napi_value schemas_check(napi_env env, napi_callback_info info)
{
    napi_value arguments[2];
    auto_buf struct buf schema_json = { 0 };
    auto_buf struct buf input = { 0 };
    struct schema *schema;
    struct error err;
    if (!js_arguments(env, info, 2, arguments) || !js_add_bytes(env, arguments[0], &schema_json) ||
        !js_add_bytes(env, arguments[1], &input))
        return NULL;
    if (schema_compile(buf_span(&schema_json), &schema, &err) < 0)
        return js_throw(env, err.message);
    int rc = schema_check(schema, buf_span(&input), "input", &err);
    schema_free(schema);
    auto_buf struct buf problem = { 0 };
    buf_add_str(&problem, rc < 0 ? err.message : "");
    return js_string(env, &problem);
}
