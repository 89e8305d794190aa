#include "fuzz/fuzz.h"

#include "base/text.h"
#include "tools/env_file.h"
#include "tools/tools_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_with(tools_free) struct tools tools = TOOLS_NONE;
    struct error err;
    struct span text = { (const char *)data, size };
    json_auto_t *variables = json_object();
    if (text_is_plain(text) && env_file_parse(".env", text, variables, &err) < 0)
        must(span_starts(span_of(err.message), ".env:"));
    if (tools_parse(&tools, "tools.json", text, &err) < 0) {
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
