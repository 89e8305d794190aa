/* `cordon usage`. */
#include "api/native/usage_formats.h"

#include "cli/action.h"
#include "cli/table.h"
#include "service/tenants/tenants.h"

static const struct flag flags[] = {
    { "--tenant", "NAME", "Only this tenant's", OPTION(tenant) },
    { "--from", "DATE", "From this month, day or hour in UTC (default this month)", OPTION(from) },
    { "--to", "DATE", "Up to the start of this one (default now)", OPTION(to) },
    { "--by", "PERIOD", "One line for each hour, day or month", OPTION(by) },
    { "--csv", NULL, "Print CSV", OPTION(csv) },
    { 0 },
};

static int read_step(const char *name, enum usage_step *out, struct error *err)
{
    struct span rest = span_of(USAGE_STEP_NAMES), choice;
    for (enum usage_step step = 0; rest.len; step++) {
        span_cut(&rest, ' ', &choice);
        if (span_is(choice, name)) {
            *out = step;
            return 0;
        }
    }
    return fail(err, ERR_INVALID, "--by is hour, day or month");
}

static int print_table(const struct buf *lines)
{
    static const char *const headings[USAGE_COLUMN_COUNT] = {
        "TENANT",         "FROM",       "TO",        "RUNS",
        "SESSIONS",       "EXECUTIONS", "CPU MS",    "MEMORY GIB-H",
        "SNAPSHOT GIB-H", "EGRESS B",   "INGRESS B",
    };
    struct table table = table_new(NULL);
    buf_each(lines, const struct usage_line, line) {
        struct usage_cells cells = usage_line_cells(line);
        table_row(&table);
        for (size_t i = 0; i < USAGE_COLUMN_COUNT; i++)
            table_text(&table, headings[i], NULL, cells.texts[i]);
    }
    return table_print(&table, "there are no tenants");
}

static int print_report(const struct options *options, const struct buf *lines, struct error *err)
{
    auto_buf struct buf text = { 0 };
    if (options->csv) {
        usage_add_csv(&text, lines);
    } else if (options->json) {
        usage_add_json(&text, lines);
        buf_add_char(&text, '\n');
    } else {
        return print_table(lines);
    }
    if (text.failed)
        return fail_memory(err);
    fputs(text.data, stdout);
    return 0;
}

static int report(struct service *service, struct options *options, struct error *err)
{
    if (options->csv && options->json)
        return fail(err, ERR_INVALID, "give --csv or --json, and not both");

    struct usage_query query = { span_of(options->from), span_of(options->to) };
    int rc = options->by ? read_step(options->by, &query.step, err) : 0;
    if (rc < 0)
        return rc;

    struct caller caller = *cli_caller();
    rc = options->tenant ? tenants_act_for(service, &caller, options->tenant, err) : 0;
    if (rc < 0)
        return rc;

    auto_buf struct buf lines = { 0 };
    rc = usage_report(service, &caller, &query, &lines, err);
    if (rc < 0)
        return rc;
    return print_report(options, &lines, err);
}

int command_usage(char **words)
{
    static const struct action action = {
        .syntax = { "usage", "[OPTION]...", { flags, json_flags } },
        .run = report,
    };
    return action_run(&action, words);
}
