#include "fuzz/fuzz.h"

#include "tools/tools_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_with(tools_free) struct tools tools = TOOLS_NONE;
    struct error err;
    if (tools_parse(&tools, "tools.json", (struct span){ (const char *)data, size }, &err) < 0) {
        must(span_starts(span_of(err.message), "tools.json:"));
        return 0;
    }
    must(cordon_functions_check(tools.functions, tools.count, NULL) == 0);
    for (size_t i = 0; i < tools.count; i++) {
        const struct tool *tool = tools.functions[i].data;
        must(tool->program && tool->argv[0]);
    }
    return 0;
}
