#include "policy/parser.h"

#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    MAX_QUOTED_KEY_BYTES = 120
};

struct node node_member(const struct node *object, const char *key)
{
    return (struct node){ json_object_get(object->json, key), object, key };
}

struct node node_item(const struct node *array, size_t index)
{
    return (struct node){ json_array_get(array->json, index), array, NULL, index };
}

static void add_path(struct buf *out, const struct node *node)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (!node->parent)
        return;
    add_path(out, node->parent);
    if (!node->member) {
        buf_printf(out, "[%zu]", node->index);
    } else if (node->member[0] && !node->member[strspn(node->member, plain)]) {
        buf_printf(out, "%s%.*s", out->len ? "." : "", MAX_QUOTED_KEY_BYTES, node->member);
    } else {
        buf_add_char(out, '[');
        json_add_string(out, utf8_cut(span_of(node->member), MAX_QUOTED_KEY_BYTES));
        buf_add_char(out, ']');
    }
}

const char *parser_keep(const struct parser *p, const char *text)
{
    struct buf *strings = &p->policy->strings;
    char *copy = strdup(text);
    strings->failed |= !copy;
    buf_add(strings, &copy, sizeof(copy));
    if (!strings->failed)
        return copy;
    free(copy);
    return "";
}

const char *node_key(const struct parser *p, const struct node *node)
{
    auto_buf struct buf path = { 0 };
    add_path(&path, node);
    return parser_keep(p, path.len ? path.data : "the policy");
}

bool node_refuse(const struct parser *p, const struct node *node, const char *format, ...)
{
    char problem[sizeof(p->err->message)];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof(problem), format, args);
    va_end(args);
    error_format(p->err, 0, "%s %s", node_key(p, node), problem);
    return false;
}

bool node_is(const struct parser *p, const struct node *node, json_type type)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "an array", [JSON_STRING] = "a string"
    };
    return !node->json || json_typeof(node->json) == type ||
           node_refuse(p, node, "must be %s", names[type]);
}

bool node_has_only(const struct parser *p, const struct node *node, const char *keys)
{
    const char *key;
    json_t *value;
    json_object_foreach(node->json, key, value) {
        if (!text_among(span_of(key), keys))
            return node_refuse(p, &(struct node){ value, node, key },
                               "is not a known key (here they are: %s)", keys);
    }
    return node_is(p, node, JSON_OBJECT);
}

bool node_flag(const struct parser *p, const struct node *node, bool *out)
{
    if (node->json && !json_is_boolean(node->json))
        return node_refuse(p, node, "must be true or false");
    if (node->json)
        *out = json_is_true(node->json);
    return true;
}

bool node_number(const struct parser *p, const struct node *node, uint64_t min, uint64_t max,
                 uint64_t *out)
{
    json_int_t number = json_is_integer(node->json) ? json_integer_value(node->json) : -1;
    if (node->json && (number < 0 || (uint64_t)number < min || (uint64_t)number > max))
        return node_refuse(p, node, "must be a whole number from %" PRIu64 " to %" PRIu64, min,
                           max);
    if (node->json)
        *out = (uint64_t)number;
    return true;
}

void *parser_append(const struct parser *p, struct buf *array, size_t size)
{
    char *item = buf_reserve(array, size);
    if (!item) {
        error_format(p->err, 0, "out of memory");
        return NULL;
    }
    buf_commit(array, size);
    return memset(item, 0, size);
}
