/* Two spellings of one value give one context. */
#include "fuzz/fuzz.h"

#include "base/json.h"
#include "bridge/context.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_buf struct buf json = { 0 };
    auto_buf struct buf respelt = { 0 };
    auto_buf struct buf first = { 0 };
    auto_buf struct buf second = { 0 };
    struct error err;
    buf_add(&json, data, size);
    if (context_canonicalize(buf_span(&json), &first, &err) < 0)
        return 0;
    json_add_visible(&respelt, buf_span(&json));
    must(context_canonicalize(buf_span(&respelt), &second, &err) == 0);
    must(span_equal(buf_span(&first), buf_span(&second)));
    return 0;
}
