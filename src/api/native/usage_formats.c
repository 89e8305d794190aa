#include "api/native/usage_formats.h"

#include "base/json.h"
#include "base/time.h"

#include <inttypes.h>

#define GIB_HOUR_IN_MIB_MS (1024.0 * HOUR_MS)
#define GIB_HOUR_IN_BYTE_MS (1024.0 * 1024 * GIB_HOUR_IN_MIB_MS)

const char *const usage_columns[USAGE_COLUMN_COUNT] = {
    "tenant",           "from",        "to",           "runs",
    "sessions",         "executions",  "activeCpuMs",  "memoryGibHours",
    "snapshotGibHours", "egressBytes", "ingressBytes",
};

struct usage_cells usage_line_cells(const struct usage_line *line)
{
    const struct usage_amounts *amounts = &line->amounts;
    struct usage_cells cells;
    char(*cell)[NAME_SIZE] = cells.texts;
    snprintf(*cell++, NAME_SIZE, "%s", line->tenant);
    usage_format_time(*cell++, line->period.from_ms);
    usage_format_time(*cell++, line->period.to_ms);
    snprintf(*cell++, NAME_SIZE, "%" PRIu64, amounts->runs);
    snprintf(*cell++, NAME_SIZE, "%" PRIu64, amounts->sessions);
    snprintf(*cell++, NAME_SIZE, "%" PRIu64, amounts->executions);
    snprintf(*cell++, NAME_SIZE, "%.3f", (double)amounts->cpu_us / 1000);
    snprintf(*cell++, NAME_SIZE, "%.9f", (double)amounts->memory_mib_ms / GIB_HOUR_IN_MIB_MS);
    snprintf(*cell++, NAME_SIZE, "%.9f", line->snapshot_byte_ms / GIB_HOUR_IN_BYTE_MS);
    snprintf(*cell++, NAME_SIZE, "%" PRIu64, amounts->egress_bytes);
    snprintf(*cell, NAME_SIZE, "%" PRIu64, amounts->ingress_bytes);
    return cells;
}

void usage_add_json(struct buf *out, const struct buf *lines)
{
    buf_add_str(out, "{\"usage\":[");
    buf_each(lines, const struct usage_line, line) {
        struct usage_cells cells = usage_line_cells(line);
        json_add_separator(out);
        buf_add_char(out, '{');
        for (size_t i = 0; i < USAGE_TEXT_COLUMN_COUNT; i++)
            json_add_text_member(out, usage_columns[i], cells.texts[i]);
        for (size_t i = USAGE_TEXT_COLUMN_COUNT; i < USAGE_COLUMN_COUNT; i++)
            json_add_raw_member(out, usage_columns[i], span_of(cells.texts[i]));
        buf_add_char(out, '}');
    }
    buf_add_str(out, "]}");
}

static const char *ending_of_column(size_t column)
{
    return column + 1 < USAGE_COLUMN_COUNT ? "," : "\r\n";
}

/* name_check() lets no tenant's name have a comma or a quote, or start as a formula does. */
void usage_add_csv(struct buf *out, const struct buf *lines)
{
    for (size_t i = 0; i < USAGE_COLUMN_COUNT; i++)
        buf_printf(out, "%s%s", usage_columns[i], ending_of_column(i));
    buf_each(lines, const struct usage_line, line) {
        struct usage_cells cells = usage_line_cells(line);
        for (size_t i = 0; i < USAGE_COLUMN_COUNT; i++)
            buf_printf(out, "%s%s", cells.texts[i], ending_of_column(i));
    }
}
