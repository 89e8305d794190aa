#include "base/value_text.h"

static bool take_digits(struct span *text, size_t count, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < count; i++) {
        if (i >= text->len || text->data[i] < '0' || text->data[i] > '9')
            return false;
        *number = *number * 10 + (uint64_t)(text->data[i] - '0');
    }
    *text = span_skip(*text, count);
    return true;
}

bool text_to_count(struct span text, uint64_t *count)
{
    return text.len && text.len <= 10 && take_digits(&text, text.len, count) &&
           *count <= UINT32_MAX;
}

static bool is_within_date_range(const char extended[27])
{
    if (extended[0] == '+')
        return memcmp(extended, "+275760-09-13T00:00:00.000Z", 27) <= 0;
    int year = memcmp(extended, "-271821", 7);
    return year < 0 || (year == 0 && memcmp(extended + 7, "-04-20", 6) >= 0);
}

bool text_is_date(struct span text)
{
    static const struct {
        char before;
        uint8_t digits;
        uint16_t min, max;
    } parts[] = { { '-', 2, 1, 12 }, { '-', 2, 1, 31 }, { 'T', 2, 0, 23 },
                  { ':', 2, 0, 59 }, { ':', 2, 0, 59 }, { '.', 3, 0, 999 } };
    static const uint8_t month_days[] = { 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 };

    bool negative = span_starts(text, "-"), extended = negative || span_starts(text, "+");
    if (extended && (text.len != 27 || !is_within_date_range(text.data)))
        return false;
    text = span_skip(text, extended);
    uint64_t year, values[ARRAY_LEN(parts)];
    if (!take_digits(&text, extended ? 6 : 4, &year) || (extended && year < (negative ? 1 : 10000)))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (!text.len || text.data[0] != parts[i].before)
            return false;
        text = span_skip(text, 1);
        if (!take_digits(&text, parts[i].digits, &values[i]) || values[i] < parts[i].min ||
            values[i] > parts[i].max)
            return false;
    }
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return span_is(text, "Z") && values[1] <= month_days[values[0] - 1] &&
           (leap || values[0] != 2 || values[1] != 29);
}
