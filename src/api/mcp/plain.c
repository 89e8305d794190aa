#include "api/mcp/plain.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/value_tags.h"
#include "schema/tree.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define TOO_DEEP "\"[nested too deeply]\""

enum {
    MAX_DEPTH = 1000,
    /* References and holes let a short text stand for a huge one. */
    MAX_GROWTH_BYTES = 4 * 1024 * 1024
};

struct shared {
    const struct node *object;
    bool is_open;
};

struct plain_writer {
    struct buf *out;
    struct buf shared; /* By id. */
    size_t spare_bytes;
    unsigned depth;
};

static void add_value(struct plain_writer *writer, const struct node *value);

/* The array of a tag, or NULL. */
static const struct node *parts_of(const struct node *value)
{
    const struct node *parts = node_get(value, VALUE_TAG_KEY);
    return node_is(parts, NODE_ARRAY) && parts->count ? parts : NULL;
}

/* The name is part 0. One that is missing reads as null. */
static const struct node *part_at(const struct node *parts, size_t index)
{
    static const struct node missing = { { "null", 4 }, .size = 1, .kind = NODE_NULL };
    node_each(parts, part)
        if (index-- == 0)
            return part;
    return &missing;
}

static uint64_t count_at(const struct node *parts, size_t index)
{
    uint64_t count;
    return span_to_number(part_at(parts, index)->text, UINT32_MAX, &count) ? count : 0;
}

static enum value_tag tag_of(const struct node *value)
{
    const struct node *parts = parts_of(value);
    return parts ? value_tag_find(part_at(parts, 0)->text) : TAG_COUNT;
}

static bool spend(struct plain_writer *writer, uint64_t bytes)
{
    if (bytes > writer->spare_bytes)
        return false;
    writer->spare_bytes -= bytes;
    return true;
}

/* What a "shared" or a "ref" names, or NULL. */
static struct shared *find_shared(const struct plain_writer *writer, const struct node *parts)
{
    uint64_t id = count_at(parts, 1);
    if (id >= buf_count(&writer->shared, struct shared))
        return NULL;
    return &buf_items(&writer->shared, struct shared)[id];
}

static void add_shared(struct plain_writer *writer, const struct node *parts, bool is_reference)
{
    struct shared *shared = find_shared(writer, parts);
    if (!shared || shared->is_open) {
        buf_add_str(writer->out, "\"[circular]\"");
    } else if (is_reference && !spend(writer, shared->object->text.len)) {
        buf_add_str(writer->out, "\"[repeated]\"");
    } else {
        shared->is_open = true;
        add_value(writer, shared->object);
        shared->is_open = false;
    }
}

static void add_holes(struct plain_writer *writer, uint64_t count)
{
    if (!count || !spend(writer, count * strlen("null,"))) {
        buf_printf(writer->out, "\"[%" PRIu64 " empty items]\"", count);
        return;
    }
    for (uint64_t i = 0; i < count; i++)
        buf_add_str(writer->out, i ? ",null" : "null");
}

/* Those after `skipped`, or all if that is NULL. */
static void add_items(struct plain_writer *writer, const struct node *array,
                      const struct node *skipped)
{
    buf_add_char(writer->out, '[');
    for (const struct node *item = skipped; (item = node_next(array, item));) {
        json_add_separator(writer->out);
        add_value(writer, item);
    }
    buf_add_char(writer->out, ']');
}

static void add_member(struct plain_writer *writer, struct span key, const struct node *value)
{
    if (tag_of(value) == TAG_UNDEFINED)
        return;
    json_add_separator(writer->out);
    json_add_string(writer->out, key);
    buf_add_char(writer->out, ':');
    add_value(writer, value);
}

static void add_members(struct plain_writer *writer, const struct node *object)
{
    if (object->kind != NODE_OBJECT)
        return;
    node_each(object, member) {
        struct span key = node_key(member)->text;
        add_member(writer, span_skip(key, value_key_resembles_tag(key)), member);
    }
}

/* Each of its keys becomes a string. */
static void add_dict(struct plain_writer *writer, const struct node *parts)
{
    buf_add_char(writer->out, '{');
    for (const struct node *entry = part_at(parts, 0); (entry = node_next(parts, entry));)
        add_member(writer, part_at(entry, 0)->text, part_at(entry, 1));
    buf_add_char(writer->out, '}');
}

static void add_error(struct plain_writer *writer, const struct node *parts)
{
    buf_add_str(writer->out, "{\"name\":");
    add_value(writer, part_at(parts, 1));
    buf_add_str(writer->out, ",\"message\":");
    add_value(writer, part_at(parts, 2));
    add_members(writer, part_at(parts, 3));
    buf_add_char(writer->out, '}');
}

static void add_regexp(struct plain_writer *writer, const struct node *parts)
{
    auto_buf struct buf text = { 0 };
    buf_add_char(&text, '/');
    buf_add_span(&text, part_at(parts, 1)->text);
    buf_add_char(&text, '/');
    buf_add_span(&text, part_at(parts, 2)->text);
    json_add_string(writer->out, buf_span(&text));
    writer->out->failed |= text.failed;
}

static double float16_value(uint64_t bits)
{
    unsigned exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
    double size = fraction * 0x1p-24;
    if (exponent == 0x1f)
        size = fraction ? NAN : INFINITY;
    else if (exponent)
        size = (0x400 + fraction) * 0x1p-25 * (1U << exponent);
    return bits >> 15 ? -size : size;
}

static void add_float(struct buf *out, uint64_t bits, size_t size)
{
    union {
        uint64_t bits;
        double value;
    } wide = { bits };
    union {
        uint32_t bits;
        float value;
    } narrow = { (uint32_t)bits };
    double value = size == sizeof(float) ? narrow.value : wide.value;
    if (size == sizeof(uint16_t))
        value = float16_value(bits);

    if (isnan(value)) {
        buf_add_str(out, "\"NaN\"");
    } else if (isinf(value)) {
        buf_add_str(out, value < 0 ? "\"-Infinity\"" : "\"Infinity\"");
    } else {
        char text[32];
        snprintf(text, sizeof(text), "%.15g", value);
        buf_printf(out, strtod(text, NULL) == value ? "%.15g" : "%.17g", value);
    }
}

static void add_element(struct buf *out, const struct view_type *type, const char *bytes)
{
    uint64_t bits = 0;
    bool is_signed = strstr(type->name, "Int");
    if (is_signed && (uint8_t)bytes[type->element_bytes - 1] & 0x80)
        bits = UINT64_MAX;
    for (size_t i = type->element_bytes; i-- > 0;)
        bits = bits << 8 | (uint8_t)bytes[i];
    if (strstr(type->name, "Float"))
        add_float(out, bits, type->element_bytes);
    else if (is_signed)
        buf_printf(out, "%" PRId64, (int64_t)bits);
    else
        buf_printf(out, "%" PRIu64, bits);
}

/* A typed array becomes its numbers, and a DataView its bytes. */
static void add_view(struct plain_writer *writer, const struct node *parts)
{
    const struct node *buffer = part_at(parts, 2);
    bool is_reference = tag_of(buffer) == TAG_REF;
    if (is_reference || tag_of(buffer) == TAG_SHARED) {
        const struct shared *shared = find_shared(writer, parts_of(buffer));
        buffer = shared ? shared->object : buffer;
    }
    struct span encoded = part_at(parts_of(buffer), 1)->text;
    if (is_reference && !spend(writer, encoded.len)) {
        buf_add_str(writer->out, "\"[repeated]\"");
        return;
    }
    auto_buf struct buf bytes = { 0 };
    base64_decode(&bytes, encoded, BASE64_PADDED);
    writer->out->failed |= bytes.failed;
    size_t index = view_type_find(part_at(parts, 1)->text);
    const struct view_type *type = &view_types[index < VIEW_TYPE_COUNT ? index : VIEW_DATA_VIEW];
    uint64_t start = count_at(parts, 3), end = MIN(start + count_at(parts, 4), bytes.len);
    buf_add_char(writer->out, '[');
    for (uint64_t at = start; at + type->element_bytes <= end; at += type->element_bytes) {
        json_add_separator(writer->out);
        add_element(writer->out, type, bytes.data + at);
    }
    buf_add_char(writer->out, ']');
}

static void add_object(struct plain_writer *writer, const struct node *object)
{
    const struct node *parts = parts_of(object);
    enum value_tag tag = tag_of(object);
    switch (tag) {
    case TAG_UNDEFINED:
        buf_add_str(writer->out, "null");
        break;
    case TAG_BIGINT:
        buf_add_span(writer->out, part_at(parts, 1)->text);
        break;
    case TAG_NUMBER:
    case TAG_DATE:
    case TAG_BYTES:
        add_value(writer, part_at(parts, 1));
        break;
    case TAG_HOLES:
        add_holes(writer, count_at(parts, 1));
        break;
    case TAG_REF:
    case TAG_SHARED:
        add_shared(writer, parts, tag == TAG_REF);
        break;
    case TAG_REGEXP:
        add_regexp(writer, parts);
        break;
    case TAG_MAP:
    case TAG_SET:
        add_items(writer, parts, part_at(parts, 0));
        break;
    case TAG_DICT:
        add_dict(writer, parts);
        break;
    case TAG_VIEW:
        add_view(writer, parts);
        break;
    case TAG_ERROR:
        add_error(writer, parts);
        break;
    default:
        buf_add_char(writer->out, '{');
        add_members(writer, object);
        buf_add_char(writer->out, '}');
    }
}

static void add_value(struct plain_writer *writer, const struct node *value)
{
    writer->depth++;
    if (writer->depth > MAX_DEPTH)
        buf_add_str(writer->out, TOO_DEEP);
    else if (value->kind == NODE_OBJECT)
        add_object(writer, value);
    else if (value->kind == NODE_ARRAY)
        add_items(writer, value, NULL);
    else if (value->kind == NODE_STRING)
        json_add_string(writer->out, value->text);
    else
        buf_add_span(writer->out, value->text);
    writer->depth--;
}

void plain_add(struct buf *out, struct span value)
{
    auto_with(tree_free) struct tree tree = { 0 };
    if (!value.len)
        return;
    int rc = tree_parse(value, &tree, &(struct error){ 0 });
    if (rc < 0) {
        out->failed |= rc == -ENOMEM;
        buf_add_str(out, TOO_DEEP);
        return;
    }
    struct plain_writer writer = { out, .spare_bytes = MAX_GROWTH_BYTES };
    /* Ids count in the order of the text, which is that of the nodes. */
    buf_each(&tree.nodes, const struct node, node)
        if (tag_of(node) == TAG_SHARED)
            buf_add(&writer.shared, &(struct shared){ part_at(parts_of(node), 2) },
                    sizeof(struct shared));
    if (tag_of(tree.root) != TAG_UNDEFINED)
        add_value(&writer, tree.root);
    out->failed |= writer.shared.failed;
    buf_free(&writer.shared);
}
