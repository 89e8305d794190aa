/* `cordon approvals`. */
#include "service/approvals/approvals.h"
#include "base/json.h"
#include "base/text.h"
#include "base/value_check.h"
#include "cli/action.h"

enum {
    MAX_VALUE_DEPTH = 1000
};

struct approval_printer {
    bool is_json, has_failed;
    size_t count;
};

/* One at a time, since each can have a megabyte. */
static bool print_one(const struct approval *approval, void *data)
{
    struct approval_printer *printer = data;
    auto_buf struct buf json = { 0 };
    auto_buf struct buf text = { 0 };
    if (printer->count++)
        buf_add_char(&text, printer->is_json ? ',' : '\n');
    if (printer->is_json)
        approval_add_json(&json, approval);
    else
        approval_describe(approval, &text);
    json_add_visible(&text, buf_span(&json));
    printer->has_failed = json.failed || text.failed;
    return !printer->has_failed && fputs(buf_span(&text).data, stdout) >= 0;
}

static int list(struct service *service, struct options *options, struct error *err)
{
    struct approval_printer printer = { options->json };
    fputs(options->json ? "{\"approvals\":[" : "", stdout);
    struct approval_query query = { options->tenant, .only_pending = !options->all,
                                    .page.is_ascending = true };
    int rc = approvals_list(service, cli_caller(), query, print_one, &printer, err);
    if (rc < 0)
        return rc;
    if (printer.has_failed)
        return fail_memory(err);
    fputs(options->json ? "]}\n" : "", stdout);
    return printer.count || options->json ? 0 : complain("nothing is waiting for approval", 0);
}

static int decide(struct service *service, const struct options *options, bool approves,
                  struct error *err)
{
    struct decision decision = { options->operands.words[0], approves, options->note,
                                 span_of(options->value) };
    if (options->value && value_check(decision.value, MAX_VALUE_DEPTH, err) < 0)
        return fail(err, ERR_INVALID, "--value is not valid JSON: %s", err->message);

    int rc = approvals_decide(service, cli_caller(), &decision, err);
    if (rc == ERR_NOT_FOUND)
        return fail(err, rc,
                    "%s: cordon approvals ls gives the ids, and cordon resume decides for a run "
                    "that cordon run paused",
                    err->message);
    return rc;
}

static int approve(struct service *service, struct options *options, struct error *err)
{
    return decide(service, options, true, err);
}

static int deny(struct service *service, struct options *options, struct error *err)
{
    return decide(service, options, false, err);
}

static const struct flag value_flags[] = {
    { "--value", "JSON", "Answer a tool's question, or say what a lost call returned",
      OPTION(value) },
    { 0 },
};

static const struct flag list_flags[] = {
    { "--all", NULL, "Also those that have been decided, or have ended", OPTION(all) },
    { "--tenant", "NAME", "Only this tenant's", OPTION(tenant) },
    { 0 },
};

static const struct flag note_flags[] = {
    { "--note", "TEXT", "Record why. The program is told a denial's note", OPTION(note) },
    { 0 },
};

int command_approvals(char **words)
{
    static const struct action all[] = {
        { "ls",
          "Show each request or call that is waiting, whole",
          { "approvals ls", "[OPTION]...", { list_flags, json_flags } },
          list },
        { "approve",
          "Let one go ahead, exactly as it was shown",
          { "approvals approve", "ID [OPTION]...", { note_flags, value_flags }, 1, 1 },
          approve },
        { "deny",
          "Refuse one",
          { "approvals deny", "ID [OPTION]...", { note_flags }, 1, 1 },
          deny },
    };
    return actions_dispatch("approvals", (const struct action *[]){ all, all + 1, all + 2, NULL },
                            words);
}
