/* A request's body. What is read in place must be what another parser finds there. */
#include "base/fields.h"
#include "base/value_check.h"
#include "fuzz/fuzz.h"

#include <jansson.h>

enum {
    MAX_DEPTH = 16
};

static void compare(const struct field *field, const json_t *expected)
{
    auto_buf struct buf text = { 0 };
    struct field rest = *field, child;
    struct error err;
    size_t count = 0;
    uint64_t number;
    must(expected);
    while (json_is_object(expected) && field_next_member(&rest, &text, &child)) {
        compare(&child, json_object_get(expected, buf_span(&text).data));
        must(span_equal(field_of(field, buf_span(&text).data).json, child.json));
        count++;
    }
    while (json_is_array(expected) && field_next_item(&rest, &child))
        compare(&child, json_array_get(expected, count++));
    must(count == json_object_size(expected) + json_array_size(expected));
    must(field_is_set(field) == !json_is_null(expected));
    if (json_is_string(expected))
        must(field_text(field, SIZE_MAX, &text, &err) == 0 &&
             span_is(buf_span(&text), json_string_value(expected)));
    if (field_is_set(field) && field_number(field, 0, UINT32_MAX, &number, &err) == 0)
        must(json_is_number(expected) && json_number_value(expected) == (double)number);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_buf struct buf body = { 0 };
    buf_add(&body, data, size);
    json_auto_t *expected = json_loadb(buf_span(&body).data, size, 0, NULL);
    if (value_check(buf_span(&body), MAX_DEPTH, &(struct error){ 0 }) == 0 && expected)
        compare(&(struct field){ buf_span(&body) }, expected);
    return 0;
}
