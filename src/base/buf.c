#include "base/buf.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>

bool span_to_number(struct span text, uint64_t max, uint64_t *out)
{
    uint64_t number = 0;
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] < '0' || text.data[i] > '9' ||
            __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, text.data[i] - '0', &number) || number > max)
            return false;
    *out = number;
    return text.len > 0;
}

char *span_copy(struct span span)
{
    char *copy = malloc(span.len + 1);
    if (!copy)
        return NULL;
    if (span.len)
        memcpy(copy, span.data, span.len);
    copy[span.len] = '\0';
    return copy;
}

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){ 0 };
}

char *buf_reserve(struct buf *buf, size_t count)
{
    if (buf->failed)
        return NULL;
    if (count < buf->cap - buf->len)
        return buf->data + buf->len;

    size_t cap = MAX(buf->len + count + 1, buf->cap + buf->cap / 2 + 64);
    char *data = count < SIZE_MAX / 4 ? realloc(buf->data, cap) : NULL;
    if (!data) {
        buf->failed = true;
        return NULL;
    }
    data[buf->len] = '\0';
    buf->data = data;
    buf->cap = cap;
    return data + buf->len;
}

void buf_commit(struct buf *buf, size_t count)
{
    buf->len += count;
    buf->data[buf->len] = '\0';
}

void buf_truncate(struct buf *buf, size_t len)
{
    if (len < buf->len) {
        buf->len = len;
        buf->data[len] = '\0';
    }
}

void buf_drop_front(struct buf *buf, size_t count)
{
    if (count == 0)
        return;
    memmove(buf->data, buf->data + count, buf->len - count);
    buf_truncate(buf, buf->len - count);
}

void buf_add(struct buf *buf, const void *data, size_t len)
{
    char *end = buf_reserve(buf, len);
    if (!end || len == 0)
        return;
    memcpy(end, data, len);
    buf_commit(buf, len);
}

void buf_add_span(struct buf *buf, struct span span)
{
    buf_add(buf, span.data, span.len);
}

void buf_add_str(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_add_char(struct buf *buf, char c)
{
    if (buf->failed || buf->len + 1 >= buf->cap) {
        buf_add(buf, &c, 1);
        return;
    }
    buf->data[buf->len] = c;
    buf->data[++buf->len] = '\0';
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int len = vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *end = buf_reserve(buf, len < 0 ? SIZE_MAX : (size_t)len);
    if (!end)
        return;
    va_start(args, format);
    vsnprintf(end, (size_t)len + 1, format, args);
    va_end(args);
    buf_commit(buf, (size_t)len);
}

void buf_add_u8(struct buf *buf, uint8_t value)
{
    buf_add(buf, &value, sizeof(value));
}

void buf_add_u32(struct buf *buf, uint32_t value)
{
    value = htole32(value);
    buf_add(buf, &value, sizeof(value));
}

void buf_add_u64(struct buf *buf, uint64_t value)
{
    value = htole64(value);
    buf_add(buf, &value, sizeof(value));
}

void buf_add_field(struct buf *buf, struct span span)
{
    if (span.len > UINT32_MAX)
        buf->failed = true;
    buf_add_u32(buf, (uint32_t)span.len);
    buf_add_span(buf, span);
}

const char *strings_find_value(struct span variables, struct span name)
{
    const char *value = NULL;
    for (const char *variable; (variable = strings_next(&variables));)
        if (strncmp(variable, name.data, name.len) == 0 && variable[name.len] == '=')
            value = variable + name.len + 1;
    return value;
}
