/* The rewrites of a script before it is compiled keep every line, whatever the source is. */
#include "base/text.h"
#include "worker/accessors.h"
#include "worker/fence.h"
#include "worker/shape.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(bool (*rewrite)(struct span source, struct stripped *out), struct span source)
{
    auto_with(stripped_free) struct stripped out = { 0 };
    if (rewrite(source, &out) &&
        text_line_at(buf_span(&out.code), out.code.len) != text_line_at(source, source.len))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span given = { (const char *)data, size };
    if (size == 0 || utf8_valid_len(given) != size)
        return 0;
    auto_free char *text = span_copy(given);
    if (fence_remove(text, size).problem_offset > size)
        abort();
    check(shape_make_parsable, (struct span){ text, size });
    check(accessors_join, (struct span){ text, size });
    check(shape_add_return, (struct span){ text, size });
    return 0;
}
