/* A schema, a line feed and a value. A verdict must reverse under `not`, and no text may escape. */
#include "base/text.h"
#include "fuzz/fuzz.h"
#include "schema/declarations.h"
#include "schema/schema.h"

/* 1 if it is valid, 0 if it is not, and -1 if there is no verdict. */
static int judge(struct span schema_json, struct span json)
{
    struct schema *schema;
    struct error err;
    if (schema_compile(schema_json, &schema, &err) < 0)
        return -1;
    int rc = schema_check(schema, json, "input", &err);
    schema_free(schema);
    if (rc == 0)
        return 1;
    must(text_is_plain(span_of(err.message)) && !strchr(err.message, '\n'));
    return span_starts(span_of(err.message), "input cannot") ? -1 : 0;
}

/* A lenient check reaches the strict one's verdict wherever there is one. */
static void check_leniently(struct span schema_json, struct span json, int verdict)
{
    struct schema *schema;
    struct error omission, err;
    if (schema_compile_leniently(schema_json, &schema, &omission, &err) < 0) {
        must(verdict < 0);
        return;
    }
    int rc = schema_check(schema, json, "input", &err);
    schema_free(schema);
    must(verdict < 0 || verdict == (rc == 0));
}

static void check_brackets_balance(const char *text)
{
    int depth = 0;
    for (; *text; text++) {
        if (strncmp(text, "/*", 2) == 0) {
            text = strstr(text + 2, "*/");
            must(text);
            text++;
        } else if (*text == '"') {
            for (text++; *text != '"'; text += *text == '\\' ? 2 : 1)
                must(*text && *text != '\n');
        } else {
            depth += (strchr("([{<", *text) != NULL) - (strchr(")]}>", *text) != NULL);
            must(depth >= 0 && *text != '/' && *text != '*');
        }
    }
    must(depth == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span json = { (const char *)data, size }, schema;
    span_cut(&json, '\n', &schema);
    int verdict = judge(schema, json);
    check_leniently(schema, json, verdict);
    if (verdict >= 0 && !memchr(schema.data, '$', schema.len) &&
        !memchr(schema.data, '\\', schema.len) && judge(span_of("true"), json) == 1) {
        auto_buf struct buf opposite = { 0 };
        buf_printf(&opposite, "{\"not\":%.*s}", SPAN_ARGS(schema));
        must(judge(buf_span(&opposite), json) != verdict);
    }

    const struct declared functions[] = {
        { "a.b", json, .input_schema = schema },
        { "c", .arguments_schema = schema, .output_schema = json },
        { "d", .output_schema = schema, .is_from_mcp = true },
    };
    auto_buf struct buf out = { 0 };
    declarations_add(&out, functions, ARRAY_LEN(functions));
    must(text_is_plain(buf_span(&out)));
    check_brackets_balance(out.data);
    return 0;
}
