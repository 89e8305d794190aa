#include "schema/compare.h"

#include <math.h>

enum {
    MAX_DIVISOR_DIGITS = 18,
    MAX_EXPONENT = 2000000000,
};

/* Its size is `digits`, read as a whole number, times ten to the `exponent`. Zero has no digits. */
struct decimal {
    struct span digits; /* With no zero at either end, and perhaps with a point among them. */
    int64_t count, exponent;
};

static struct decimal decimal_of(const struct node *number)
{
    const char *start = number->text.data, *limit = start + number->text.len, *end = start;
    while (end < limit && *end != 'e' && *end != 'E')
        end++;
    int64_t exponent = end < limit ? strtoll(end + 1, NULL, 10) : 0;
    exponent = MAX(MIN(exponent, MAX_EXPONENT), -MAX_EXPONENT);
    const char *point = memchr(start, '.', (size_t)(end - start)) ?: end;
    while (start < end && (*start < '1' || *start > '9'))
        start++;
    while (start < end && (end[-1] == '0' || end[-1] == '.'))
        end--;
    return (struct decimal){
        .digits = { start, (size_t)(end - start) },
        .count = end - start - (start < point && point < end),
        .exponent = start == end ? 0 : exponent + (point - end) + (point < end),
    };
}

/* Zeros follow the last. */
static unsigned take_digit(struct span *digits)
{
    if (span_starts(*digits, "."))
        *digits = span_skip(*digits, 1);
    if (!digits->len)
        return 0;
    unsigned digit = (unsigned)(digits->data[0] - '0');
    *digits = span_skip(*digits, 1);
    return digit;
}

/* What follows a number in its tree ends it. */
double number_value(const struct node *number)
{
    return strtod(number->text.data, NULL);
}

bool number_is_integer(const struct node *number)
{
    return decimal_of(number).exponent >= 0;
}

bool number_can_divide(const struct node *number)
{
    return number_value(number) > 0 && decimal_of(number).count <= MAX_DIVISOR_DIGITS;
}

bool number_is_multiple(const struct node *number, const struct node *divisor)
{
    struct decimal top = decimal_of(number), bottom = decimal_of(divisor);
    if (!top.count || top.exponent < bottom.exponent)
        return !top.count;
    uint64_t modulus = 0, rest = 0;
    while (bottom.digits.len)
        modulus = modulus * 10 + take_digit(&bottom.digits);
    /* The modulus has fewer than 64 factors of two or five, so more zeros change nothing. */
    for (int64_t i = top.count + MIN(top.exponent - bottom.exponent, 64); modulus && i > 0; i--)
        rest = (rest * 10 + take_digit(&top.digits)) % modulus;
    return rest == 0;
}

/* As tools read them: a fraction is a double, but a large whole number may keep every digit. */
static int order_numbers(const struct node *a, const struct node *b)
{
    double x = number_value(a), y = number_value(b);
    if (x != y || fabs(x) < 0x1p53)
        return (x > y) - (x < y);
    struct decimal left = decimal_of(a), right = decimal_of(b);
    int64_t difference = (left.count + left.exponent) - (right.count + right.exponent);
    while (!difference && (left.digits.len || right.digits.len))
        difference = (int64_t)take_digit(&left.digits) - (int64_t)take_digit(&right.digits);
    return ((difference > 0) - (difference < 0)) * (x < 0 ? -1 : 1);
}

int node_order(const struct node *a, const struct node *b, size_t *work)
{
    ++*work;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    if (a->kind == NODE_NUMBER) {
        *work += (a->text.len + b->text.len) / 8;
        return order_numbers(a, b);
    }
    if (a->kind < NODE_ARRAY) {
        *work += MIN(a->text.len, b->text.len) / 64;
        return span_order(a->text, b->text);
    }
    int order = 0;
    const struct node *left = NULL, *right = NULL;
    for (size_t i = 0; !order && i < a->count; i++) {
        left = a->sorted ? a->sorted[i] : node_next(a, left);
        right = b->sorted ? b->sorted[i] : node_next(b, right);
        order = a->sorted ? node_order(node_key(left), node_key(right), work) : 0;
        if (!order)
            order = node_order(left, right, work);
    }
    return order;
}

static int order_items(const void *a, const void *b, void *work)
{
    return node_order(*(const struct node *const *)a, *(const struct node *const *)b, work);
}

const struct node **node_sort_items(const struct node *array, size_t *work)
{
    const struct node **items = calloc(array->count + 1, sizeof(void *)), **next = items;
    if (!items)
        return NULL;
    node_each(array, item)
        *next++ = item;
    qsort_r(items, array->count, sizeof(void *), order_items, work);
    return items;
}
