#include "measure.h"

#include <time.h>

double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

struct buf rows_json(void)
{
    struct buf json = { 0 };
    for (int i = 0; i < ROW_COUNT; i++)
        buf_printf(&json,
                   "%c{\"id\":%d,\"customer\":\"customer-%d\",\"region\":\"%s\",\"amount\":%d,"
                   "\"rate\":%d.25,\"paid\":%s}",
                   i ? ',' : '[', i, i, i % 3 ? "north" : "south", i % 100, i % 7,
                   i % 2 ? "true" : "false");
    buf_add_char(&json, ']');
    return json;
}

void samples_add(struct buf *samples, double ms)
{
    buf_add(samples, &ms, sizeof(ms));
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double samples_percentile(struct buf *samples, unsigned percent)
{
    size_t count = buf_count(samples, double);
    qsort(samples->data, count, sizeof(double), compare);
    return buf_items(samples, double)[(count * percent + 99) / 100 - 1];
}
