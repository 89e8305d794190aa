#include "base/nearest.h"

#include "base/text.h"

enum {
    MAX_NAME_BYTES = 96,
    MIN_NAME_BYTES = 3
};

static bool is_same(char a, char b)
{
    return ascii_lower(a) == ascii_lower(b);
}

/* How many letters must be added, dropped, changed or swapped with a neighbour. */
static size_t distance_between(struct span a, struct span b)
{
    size_t rows[3][MAX_NAME_BYTES + 1] = { { 0 } };
    for (size_t i = 0; i <= a.len; i++) {
        size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (size_t j = 0; j <= b.len; j++) {
            row[j] = i + j;
            if (i && j)
                row[j] = MIN(MIN(above[j], row[j - 1]) + 1,
                             above[j - 1] + !is_same(a.data[i - 1], b.data[j - 1]));
            if (i > 1 && j > 1 && is_same(a.data[i - 1], b.data[j - 2]) &&
                is_same(a.data[i - 2], b.data[j - 1]))
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a.len % 3][b.len];
}

static size_t last_part_len(struct span name)
{
    const char *dot = memrchr(name.data, '.', name.len);
    return dot ? (size_t)(name.data + name.len - dot - 1) : name.len;
}

void nearest_offer(struct nearest *it, struct span spelling, struct span name)
{
    size_t shorter = MIN(it->wrong.len, spelling.len), longer = MAX(it->wrong.len, spelling.len);
    if (shorter < MIN_NAME_BYTES || longer > MAX_NAME_BYTES)
        return;
    size_t distance = distance_between(it->wrong, spelling);
    /*
     * Only a close name is suggested. Calling a distant one could have an effect that nobody
     * wanted.
     */
    bool is_near = distance * 3 <= MAX(last_part_len(it->wrong), last_part_len(spelling)) + 1 ||
                   (distance == longer - shorter && distance <= last_part_len(name) * 2 &&
                    strncasecmp(it->wrong.data, spelling.data, shorter) == 0 &&
                    memchr(name.data, '.', name.len));
    if (is_near && (!it->best.len || distance < it->distance))
        *it = (struct nearest){ it->wrong, name, distance };
}
