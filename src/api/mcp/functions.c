/* Telling a model of the host functions: all at once if they are few, or else as it searches. */
#include "api/mcp/tools.h"
#include "base/text.h"
#include "tools/tools.h"

enum {
    /* The description is in the model's context for every turn. */
    MAX_LISTED_COUNT = 30,
    MAX_LISTED_BYTES = 16 * 1024,
    MAX_GROUPS_BYTES = 2048,
    MAX_QUERY_BYTES = 200,
    MAX_FOUND_COUNT = 10,
    MAX_OTHER_NAMES = 100
};

enum score {
    IN_DESCRIPTION = 1,
    IN_NAME = 3,
    IS_NAME = 100
};

static size_t count_of(const struct mcp_client *client)
{
    return client->functions.len / sizeof(struct cordon_function);
}

static const struct declared *declared_at(const struct mcp_client *client, size_t i)
{
    const struct cordon_function *functions = (const void *)client->functions.data;
    return &((const struct tool *)functions[i].data)->declared;
}

static void declare(const struct buf *list, struct buf *out)
{
    declarations_add(out, buf_items(list, struct declared), buf_count(list, struct declared));
    out->failed |= list->failed;
}

/* False if they are too many. */
static bool declare_all(const struct mcp_client *client, struct buf *out)
{
    auto_buf struct buf list = { 0 };
    if (count_of(client) > MAX_LISTED_COUNT)
        return false;
    for (size_t i = 0; i < count_of(client); i++)
        buf_add(&list, declared_at(client, i), sizeof(struct declared));
    declare(&list, out);
    return out->len <= MAX_LISTED_BYTES;
}

bool functions_need_search(const struct mcp_client *client)
{
    auto_buf struct buf text = { 0 };
    return !declare_all(client, &text);
}

static void add_groups(const struct mcp_client *client, struct buf *out)
{
    auto_buf struct buf groups = { 0 };
    for (size_t i = 0; i < count_of(client) && groups.len < MAX_GROUPS_BYTES; i++) {
        const char *name = declared_at(client, i)->name;
        struct span group = { name, strcspn(name, ".") };
        if (!text_among(group, buf_span(&groups).data))
            buf_printf(&groups, "%s%.*s", i ? " " : "", SPAN_ARGS(group));
    }
    buf_printf(out, "%s%s", buf_span(&groups).data, groups.len < MAX_GROUPS_BYTES ? "" : " …");
}

void functions_describe(const struct mcp_client *client, struct buf *out)
{
    auto_buf struct buf text = { 0 };
    if (client->absent)
        buf_printf(out, "\n\nThese MCP servers did not start, so their functions are missing:%s.",
                   client->absent);
    if (!count_of(client))
        return;
    buf_add_str(out, "\n\nA call that needs approval pauses the program until a person decides, "
                     "and throws if it is denied. ");
    if (declare_all(client, &text)) {
        buf_printf(out, "It can call these functions:\n\n%s", buf_span(&text).data);
    } else {
        buf_printf(out,
                   "It can call %zu functions. Find their declarations with search_functions "
                   "first. Their groups are: ",
                   count_of(client));
        add_groups(client, out);
    }
    out->failed |= text.failed;
}

struct function_match {
    const struct declared *function;
    unsigned score;
    size_t index;
};

static unsigned score_of(const struct declared *function, const char *query)
{
    unsigned score = 0;
    for (const char *rest = query; *(rest += strspn(rest, " ,;\t\n"));) {
        char word[MAX_QUERY_BYTES + 1] = "";
        size_t len = strcspn(rest, " ,;\t\n");
        memcpy(word, rest, len);
        rest += len;
        score += strcasecmp(function->name, word) == 0 ? IS_NAME : 0;
        /* So that "orders" finds "order". */
        if (len > 3 && word[len - 1] == 's')
            word[len - 1] = '\0';
        score += strcasestr(function->name, word) ? IN_NAME : 0;
        if (function->description.len && strcasestr(function->description.data, word))
            score += IN_DESCRIPTION;
    }
    return score;
}

static int compare_matches(const void *left, const void *right)
{
    const struct function_match *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : (a->index > b->index) - (a->index < b->index);
}

static void show_matches(const struct buf *matches, struct buf *out)
{
    auto_buf struct buf best = { .failed = matches->failed };
    const struct function_match *all = buf_items(matches, struct function_match);
    size_t count = buf_count(matches, struct function_match),
           shown = MIN(count, (size_t)MAX_FOUND_COUNT);
    for (size_t i = 0; i < shown; i++)
        buf_add(&best, all[i].function, sizeof(struct declared));
    declare(&best, out);
    for (size_t i = shown; i < MIN(count, shown + MAX_OTHER_NAMES); i++)
        buf_printf(out, "%s%s",
                   i > shown ? ", " : "// Search for these by name: ", all[i].function->name);
    if (count > shown + MAX_OTHER_NAMES)
        buf_printf(out, ", and %zu more", count - shown - MAX_OTHER_NAMES);
}

int tool_search(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    const struct mcp_client *client = &call->client;
    auto_buf struct buf matches = { 0 };
    auto_buf struct buf text = { 0 };
    static const struct member members[] = {
        { "query", member_read_chars, .max = MAX_QUERY_BYTES, .is_required = true },
        { 0 },
    };
    char query[MAX_QUERY_BYTES + 1] = "";
    int rc = members_read_known(arguments, members, query, &call->err);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < count_of(client); i++) {
        struct function_match match = { declared_at(client, i),
                                        score_of(declared_at(client, i), query), i };
        if (match.score || !query[0])
            buf_add(&matches, &match, sizeof(match));
    }
    if (matches.len) {
        qsort(matches.data, buf_count(&matches, struct function_match),
              sizeof(struct function_match), compare_matches);
        show_matches(&matches, &text);
    } else {
        buf_add_str(&text, "No function matches. The groups are: ");
        add_groups(client, &text);
    }
    result_add_buf(out, &text);
    return 0;
}
