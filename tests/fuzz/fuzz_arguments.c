/* Any value that a worker can send becomes plain JSON, or is refused. */
#include "base/value_check.h"
#include "fuzz/fuzz.h"
#include "schema/schema.h"
#include "tools/arguments.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct tool tool = { .declared.name = "tool" };
    auto_buf struct buf plain = { 0 };
    struct span text = { (const char *)data, size };
    struct error err;
    must(tool.schema || schema_compile(span_of("true"), &tool.schema, &err) == 0);
    if (span_starts(text, "[") && value_check(text, 1000, &err) == 0 &&
        arguments_read(&tool, text, &plain, &err) == 0)
        must(value_check_plain(buf_span(&plain), UINT32_MAX, &err) == 0);
    return 0;
}
