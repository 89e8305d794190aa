#include "worker/typescript/strip.h"

#include <errno.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

static uint32_t count_lines(struct span text)
{
    uint32_t lines = 1;
    for (size_t i = 0; i < text.len; i++)
        lines += text.data[i] == '\n';
    return lines;
}

static void check(struct span source, bool is_module)
{
    auto_with(stripped_free) struct stripped out = { 0 };
    struct syntax_error error;
    uint32_t lines = count_lines(source);

    int result = typescript_strip(source, is_module, &out, &error);
    if (result == 0) {
        require(count_lines(buf_span(&out.code)) == lines);
        require(stripped_source_column(&out, (struct position){ lines, 1 }) == 1);
    } else {
        require(result == -EINVAL && error.message[0] != '\0');
        require(error.at.line >= 1 && error.at.line <= lines && error.at.column >= 1);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span source = { (const char *)data, size };
    check(source, false);
    check(source, true);
    return 0;
}
