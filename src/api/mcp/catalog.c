/* The tools that a client sees. Their words are written for a model. */
#include "api/mcp/tools.h"
#include "base/json.h"

#define STRING(name, words) "\"" name "\":{\"type\":\"string\",\"description\":\"" words "\"}"
#define SECONDS(name, min, max, words)                                                             \
    "\"" name "\":{\"type\":\"integer\",\"minimum\":" #min ",\"maximum\":" #max                    \
    ",\"description\":\"" words "\"}"
#define PATH STRING("path", "Absolute, or relative to where commands start")
#define SANDBOX_NAME                                                                               \
    STRING("sandbox", "A name of your choice, for a sandbox apart from the usual one. Give the "   \
                      "same in each call.")

enum need {
    NOTHING,
    SANDBOXES,
    MANY_FUNCTIONS
};

static const struct catalog_entry {
    const char *name;
    tool_fn *run;
    enum need need;
    bool only_reads;
    const char *keys, *named_keys, *required, *properties, *description;
} entries[] = {
    { "run_script", tool_run_script, NOTHING, false, "source", NULL, "\"source\"",
      STRING("source", "The program"),
      "Runs JavaScript or TypeScript in an isolated engine, and gives its returned value and its "
      "console output. The program is the body of an async function: use await, and return the "
      "result. It has ES2025, Intl, URL and timers, but no imports, network or files, and keeps "
      "nothing between runs. Integers beyond 2^53 are BigInts, so write such an id with an n: "
      "1234567890123456789n. Do a whole task in one program, with loops and Promise.all, and "
      "return only what you need." },
    { "search_functions", tool_search, MANY_FUNCTIONS, true, "query", NULL, "\"query\"",
      STRING("query", "Words for what you want to do, or the name of a function or a group"),
      "Finds the functions that run_script's programs can call, and gives their TypeScript "
      "declarations." },
    { "exec", tool_exec, SANDBOXES, false, "command timeout_seconds",
      "command timeout_seconds sandbox", "\"command\"",
      STRING("command", "A shell command line") "," SECONDS(
          "timeout_seconds", 1, 3600, "It is killed after this. Default 300."),
      "Runs a shell command in your sandbox: a Linux microVM, in " GUEST_WORKSPACE ". Files last "
      "between calls, but the shell's folder and variables do not. The network reaches only what "
      "the operator allows. Long output is cut in the middle." },
    { "read_file", tool_read_file, SANDBOXES, true, "path", "path sandbox", "\"path\"", PATH,
      "Reads a file in your sandbox. A PNG or a JPEG comes back as an image. A long text is cut in "
      "the middle: use exec to see a part of it." },
    { "write_file", tool_write_file, SANDBOXES, false, "path content encoding",
      "path content encoding sandbox", "\"path\",\"content\"",
      PATH "," STRING(
          "content",
          "All of the file") ",\"encoding\":{\"type\":\"string\",\"enum\":[\"utf-8\",\"base64\"]}",
      "Creates or replaces a file in your sandbox, and makes its folders." },
    { "poll", tool_poll, NOTHING, false, "handle wait_seconds", NULL, "\"handle\"",
      STRING("handle", "As it was given") "," SECONDS("wait_seconds", 0, 45,
                                                      "How long to wait for it. Default 20."),
      "Gets the result of work that gave a handle, because it waits for a person's approval or is "
      "still running. It cannot approve anything." },
};

static bool is_offered(const struct mcp_client *client, const struct catalog_entry *entry)
{
    return entry->need == NOTHING ||
           (entry->need == SANDBOXES ? client->has_sandboxes : functions_need_search(client));
}

static bool takes_name(const struct mcp_client *client, const struct catalog_entry *entry)
{
    return client->names_sandboxes && entry->named_keys;
}

void catalog_add_tools(const struct mcp_client *client, struct buf *out)
{
    for (const struct catalog_entry *it = entries; it < entries + ARRAY_LEN(entries); it++) {
        auto_buf struct buf description = { 0 };
        if (!is_offered(client, it))
            continue;
        buf_add_str(&description, it->description);
        if (it->run == tool_run_script)
            functions_describe(client, &description);
        json_add_separator(out);
        buf_printf(out, "{\"name\":\"%s\"", it->name);
        json_add_span_member(out, "description", buf_span(&description));
        buf_printf(out,
                   ",\"inputSchema\":{\"type\":\"object\",\"properties\":{%s%s},\"required\":[%s],"
                   "\"additionalProperties\":false},\"annotations\":{\"readOnlyHint\":%s}}",
                   it->properties, takes_name(client, it) ? "," SANDBOX_NAME : "", it->required,
                   it->only_reads ? "true" : "false");
        out->failed |= description.failed;
    }
}

tool_fn *catalog_find(const struct mcp_client *client, const char *name, const char **keys)
{
    for (const struct catalog_entry *it = entries; it < entries + ARRAY_LEN(entries); it++) {
        if (strcmp(it->name, name) == 0 && is_offered(client, it)) {
            *keys = takes_name(client, it) ? it->named_keys : it->keys;
            return it->run;
        }
    }
    return NULL;
}
