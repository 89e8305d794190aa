/* What the host's check allows, the worker must read, and write back as something that it allows.
 */
#include "fuzz/fuzz.h"

#include "base/json.h"
#include "base/value_check.h"
#include "worker/values.h"

enum {
    MAX_DEPTH = 20
};

static bool rewrite(struct span json, struct buf *out)
{
    auto_value JSValue value = value_decode(json);
    if (JS_IsException(value)) {
        discard_exception();
        return false;
    }
    struct error err;
    enum encode_status status =
        value_encode(out, value, (struct encode_options){ "value", 1 << 20, MAX_DEPTH });
    /* Integer keys move to the front, which can put a shared object's first use deeper. */
    must(status == ENCODE_DONE || (status == ENCODE_UNSUPPORTED && strstr(out->data, "deeper")));
    must(status != ENCODE_DONE || value_check(buf_span(out), MAX_DEPTH, &err) == 0);
    return status == ENCODE_DONE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span json = { (const char *)data, size };
    struct error err;
    if (value_check(json, MAX_DEPTH, &err) < 0)
        return 0;
    if (!ctx) {
        must(engine_new());
        values_install();
    }
    JS_UpdateStackTop(JS_GetRuntime(ctx));

    auto_buf struct buf visible = { 0 };
    auto_buf struct buf first = { 0 };
    auto_buf struct buf second = { 0 };
    json_add_visible(&visible, json);
    must(value_check(buf_span(&visible), MAX_DEPTH, &err) == 0);
    if (rewrite(json, &first))
        must(rewrite(buf_span(&visible), &second) &&
             span_equal(buf_span(&first), buf_span(&second)));
    return 0;
}
