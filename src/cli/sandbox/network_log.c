/* `cordon sandbox network`, and the summary after a machine that was no sandbox's. */
#include "sandbox/network_log.h"
#include "cli/sandbox/commands.h"
#include "cli/table.h"

enum {
    MAX_SUMMARY_LINES = 10
};

static const char *field(const json_t *entry, enum log_field which)
{
    return json_string_value(json_object_get(entry, log_keys[which])) ?: "";
}

static uint64_t number(const json_t *entry, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(entry, key));
}

static void add_subject(struct buf *out, const json_t *entry)
{
    struct host host = { 0 };
    snprintf(host.text, sizeof(host.text), "%s", field(entry, LOG_HOST));
    if (field(entry, LOG_PATH)[0])
        buf_printf(out, "%s ", field(entry, LOG_METHOD));
    buf_printf(out, "%s%.100s", authority_of(&host, (uint16_t)number(entry, "port")).text,
               field(entry, LOG_PATH));
}

static void add_row(const json_t *entry, void *data)
{
    struct table *table = data;
    auto_buf struct buf subject = { 0 };
    add_subject(&subject, entry);
    table_row(table);
    table_time(table, "TIME", "timeMs", number(entry, "timeMs"));
    table_text(table, "VERDICT", NULL, field(entry, LOG_VERDICT));
    table_text(table, "KIND", NULL, field(entry, LOG_KIND));
    table_text(table, "TO", NULL, buf_span(&subject).data);
    table_text(table, "RULE", NULL, field(entry, LOG_RULE));
    table_text(table, "REASON", NULL, field(entry, LOG_REASON));
    for (enum log_field i = 0; i < LOG_FIELD_COUNT; i++)
        table_text(table, NULL, log_keys[i], field(entry, i));
    if (number(entry, "port"))
        table_count(table, NULL, "port", number(entry, "port"));
    if (number(entry, "number"))
        table_count(table, NULL, "number", number(entry, "number"));
    for (size_t i = 0; i < ARRAY_LEN(log_omitted_keys); i++)
        if (json_object_get(entry, log_omitted_keys[i]))
            table_count(table, NULL, log_omitted_keys[i], number(entry, log_omitted_keys[i]));
}

static int list(struct service *service, struct options *options, struct error *err)
{
    struct table table = table_new(options->json ? "decisions" : NULL);
    int rc = sandboxes_read_network_log(service, cli_caller(), options->operands.words[0],
                                        (struct log_query){ 0 }, add_row, &table, err);
    if (rc < 0) {
        buf_free(&table.cells);
        return rc;
    }
    return table_print(&table, "it has not tried to use the network");
}

const struct action sandbox_network_action = {
    "network",
    "List what its gateway has allowed and refused",
    { "sandbox network", "NAME [OPTION]...", { json_flags }, 1, 1 },
    list
};

struct summary {
    struct buf lines[MAX_SUMMARY_LINES];
    bool has_more;
};

/* People paste it into a shell, and it comes from a process that a guest may have taken over. */
static void add_hint(struct buf *line, const char *hint)
{
    static const char plain[] = "-._:0123456789abcdefghijklmnopqrstuvwxyz[]";
    if (hint[0] && !hint[strspn(hint, plain)])
        buf_printf(line, strchr(hint, '[') ? " (--allow '%s')" : " (--allow %s)", hint);
}

static void note_entry(const json_t *entry, void *data)
{
    struct summary *summary = data;
    struct span verdict = span_of(field(entry, LOG_VERDICT));
    /* Programs ask for records that they can do without. */
    bool is_noise = strcmp(field(entry, LOG_KIND), "dns") == 0 && !field(entry, LOG_HINT)[0] &&
                    !span_starts(span_of(field(entry, LOG_RULE)), "limits");
    if (is_noise || (!span_is(verdict, "deny") && !span_is(verdict, "fail")))
        return;
    auto_buf struct buf line = { 0 };
    if (field(entry, LOG_HOST)[0]) {
        buf_add_str(&line, span_is(verdict, "deny") ? "blocked " : "failed at ");
        add_subject(&line, entry);
        buf_add_str(&line, ": ");
    }
    buf_add_str(&line, field(entry, LOG_REASON));
    if (field(entry, LOG_HINT)[0])
        add_hint(&line, field(entry, LOG_HINT));
    else if (field(entry, LOG_RULE)[0])
        buf_printf(&line, " (policy: %s)", field(entry, LOG_RULE));
    for (size_t i = 0; i < MAX_SUMMARY_LINES; i++) {
        if (!summary->lines[i].len)
            buf_add_span(&summary->lines[i], buf_span(&line));
        if (span_equal(buf_span(&summary->lines[i]), buf_span(&line)))
            return;
    }
    summary->has_more = true;
}

static void say_summary(struct summary *summary)
{
    for (size_t i = 0; i < MAX_SUMMARY_LINES; i++) {
        if (summary->lines[i].len)
            notify(summary->lines[i].data);
        buf_free(&summary->lines[i]);
    }
}

void summarise_blocked(struct service *service, const char *machine)
{
    struct log_name name = network_log_name("", machine);
    struct summary summary = { 0 };
    struct error err;
    if (machines_read_network_log(service, cli_caller(), machine, note_entry, &summary, &err) < 0)
        notify(err.message);
    say_summary(&summary);
    if (summary.has_more)
        say("cordon: there is more in %s/logs/%s\n", service_home(service), name.text);
}

void summarise_blocked_in_sandbox(struct service *service, const char *name)
{
    struct summary summary = { 0 };
    struct error err;
    int rc = sandboxes_read_network_log(service, cli_caller(), name, (struct log_query){ 0 },
                                        note_entry, &summary, &err);
    if (rc < 0 && rc != ERR_NOT_FOUND)
        notify(err.message);
    say_summary(&summary);
    if (summary.has_more)
        notify("more than that was blocked");
}
