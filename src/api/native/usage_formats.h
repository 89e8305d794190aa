/* A usage report as a table, as JSON and as CSV. The command prints the same as the API. */
#pragma once

#include "service/tenants/usage.h"

/* The columns of a line. Every one but the first three is a number. */
enum {
    USAGE_TEXT_COLUMN_COUNT = 3,
    USAGE_COLUMN_COUNT = 11
};

extern const char *const usage_columns[USAGE_COLUMN_COUNT];

struct usage_cells {
    char texts[USAGE_COLUMN_COUNT][NAME_SIZE];
};

struct usage_cells usage_line_cells(const struct usage_line *line);

/* {"usage": […]}, and RFC 4180's CSV with a line of headings. */
void usage_add_json(struct buf *out, const struct buf *lines);
void usage_add_csv(struct buf *out, const struct buf *lines);
