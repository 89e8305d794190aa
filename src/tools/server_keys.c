/*
 * The keys of a server's entry: Cordon's own, and other clients' words for them. A mistake leaves
 * out that server. Keys that say who may call what are guards, and an odd value of one is read only
 * in a way that cannot offer more than its author meant.
 */
#include "tools/server_keys.h"

#include "base/text.h"
#include "tools/endpoint.h"

/* They say how a client shows or debugs a server, or what it spares its own user. */
#define CLIENTS_KEYS "$schema dev gallery icon id name source title trust version watchPaths"

/* A row whose key is another client's word has Cordon's own key for its detail. */
static const char *own_key(const struct member *member)
{
    return member->detail ?: member->key;
}

/* Cordon's own key wins. */
static int read_other_text(const struct field *value, const struct member *member, void *place,
                           struct error *err)
{
    auto_free char *unused = NULL;
    return member_read_copy(value, &(struct member){ .max = SIZE_MAX },
                            *(char **)place ? &unused : place, err);
}

/* Adds a string's text, or any other value as the file has it. */
static void add_text(struct buf *out, const struct field *value)
{
    if (!field_bytes(value, out))
        buf_add_span(out, value->json);
}

static void add_item(struct buf *items, struct span name, const struct field *value, bool is_text)
{
    auto_buf struct buf text = { 0 };
    add_text(&text, value);
    if (!buf_reserve(items, sizeof(struct entry_item)))
        return;
    struct entry_item item = { span_copy(name), is_text ? span_copy(buf_span(&text)) : NULL,
                               value->json };
    buf_add(items, &item, sizeof(item));
    items->failed |= text.failed || !item.name || (is_text && !item.text);
}

static bool is_list_of_strings(const struct field *list)
{
    for (struct field rest = *list, item; field_next_item(&rest, &item);)
        if (!field_is_string(&item))
            return false;
    return field_is_array(list);
}

static int read_arguments(const struct field *value, const struct member *member, void *place,
                          struct error *err)
{
    if (!is_list_of_strings(value))
        return field_refuse(value, err, "must be a list of strings");
    for (struct field rest = *value, item; field_next_item(&rest, &item);)
        add_item(place, span_of(member->key), &item, true);
    return 0;
}

/* A number or a flag becomes the text that the file has for it, and null sets nothing. */
static int read_variables(const struct field *value, const struct member *member, void *place,
                          struct error *err)
{
    auto_buf struct buf name = { 0 };
    bool is_valid = field_is_object(value);
    for (struct field rest = *value, item; is_valid && field_next_member(&rest, &name, &item);) {
        if (!field_is_set(&item))
            continue;
        is_valid = name.len && !strchr(name.data, '=') && !field_is_object(&item) &&
                   !field_is_array(&item);
        add_item(place, buf_span(&name), &item, true);
    }
    if (name.failed)
        return fail_memory(err);
    return is_valid ? 0 : field_refuse(value, err, "must be an object of strings");
}

static int read_headers(const struct field *value, const struct member *member, void *place,
                        struct error *err)
{
    auto_buf struct buf name = { 0 };
    for (struct field rest = *value, item; field_next_member(&rest, &name, &item);)
        add_item(place, buf_span(&name), &item, field_is_string(&item));
    return name.failed ? fail_memory(err) : field_check_object(value, NULL, err);
}

/* It may be in quotes. Some clients count their "timeout" in milliseconds. */
static int read_timeout(const struct field *value, const struct member *member, void *place,
                        struct error *err)
{
    auto_buf struct buf text = { 0 };
    uint64_t quoted = 0, *out = place;
    double seconds;
    if (!field_real(value, &seconds)) {
        add_text(&text, value);
        seconds = span_to_number(buf_span(&text), INT32_MAX, &quoted) ? (double)quoted : 0;
    }
    bool is_own = !member->detail;
    if (!is_own && seconds >= 1000)
        seconds /= 1000;

    bool is_in_range = seconds > 0 && seconds <= MAX_TOOL_TIMEOUT_SECONDS;
    bool has_fraction = is_in_range && seconds > (double)(uint64_t)seconds;
    if (!is_in_range || (is_own && has_fraction))
        return field_refuse(value, err, "must be a whole number from 1 to %d",
                            MAX_TOOL_TIMEOUT_SECONDS);
    if (is_own || !*out)
        *out = (uint64_t)seconds + has_fraction;
    return 0;
}

static int read_jail_flag(const struct field *value, const struct member *member, void *place,
                          struct error *err)
{
    if (span_is(value->json, "false"))
        return 0;
    return field_refuse(value, err, "must be false, because Cordon runs a server outside any jail");
}

/* For "true" or "false", which may be in quotes, and then in any case. */
static bool says(const struct field *value, const char *word)
{
    auto_buf struct buf text = { 0 };
    add_text(&text, value);
    return span_is_caseless(buf_span(&text), word);
}

static int read_flag(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    *(bool *)place = says(value, "true");
    if (*(bool *)place || says(value, "false"))
        return 0;
    return field_refuse(value, err, "must be true or false");
}

/* Under two keys, an empty list gives way to the other. Any other two must agree. */
static int keep_names(const struct field *value, const struct member *member, struct buf *names,
                      struct name_list *list, struct error *err)
{
    if (names->failed)
        return fail_memory(err);
    if (list->names.len && names->len && !span_equal(buf_span(&list->names), buf_span(names))) {
        auto_buf struct buf key = { 0 };
        struct tools_parser p = parser_at(value, &key);
        return parser_refuse(&p, "\"%s\" has \"%s\" twice, under two names", p.keys[1],
                             own_key(member));
    }
    list->is_given = true;
    if (!list->names.len)
        buf_add_span(&list->names, buf_span(names));
    return list->names.failed ? fail_memory(err) : 0;
}

static int read_list(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    if (!is_list_of_strings(value))
        return field_refuse(value, err, "must be a list of names%s",
                            strcmp(member->key, "tenants") == 0 ? "" : " or patterns");
    auto_buf struct buf names = { 0 };
    int rc = member_read_strings(value, &(struct member){ .max = SIZE_MAX }, &names, err);
    return rc < 0 ? rc : keep_names(value, member, &names, place, err);
}

/* Not for excludeTools, where a misread name would exclude nothing. */
static int read_name_or_list(const struct field *value, const struct member *member, void *place,
                             struct error *err)
{
    auto_buf struct buf name = { 0 };
    if (!field_bytes(value, &name) || !name.len || strpbrk(name.data, ", "))
        return read_list(value, member, place, err);
    buf_add_char(&name, '\0');
    return keep_names(value, member, &name, place, err);
}

/* Clients differ in what `true` covers, so it spares no tool its approval. */
static int read_approved(const struct field *value, const struct member *member, void *place,
                         struct error *err)
{
    if (says(value, "true")) {
        field_refuse(value, err,
                     "is not a list, so its tools need approval; [\"*\"] spares them all");
        tools_warn(parser_of(value)->tools, err->message);
        return 0;
    }
    return says(value, "false") ? 0 : read_name_or_list(value, member, place, err);
}

static member_reader read_unknown;

#define AT(field) offsetof(struct server_entry, field)

/* A null is as good as no key, except where that would offer the tools to more callers. */
static const struct member members[] = {
    { "command", COPY_AT(struct server_entry, command, SIZE_MAX) },
    { "args", read_arguments, AT(arguments) },
    { "env", read_variables, AT(variables) },
    { "envFile", COPY_AT(struct server_entry, env_file, SIZE_MAX) },
    { "cwd", COPY_AT(struct server_entry, folder, SIZE_MAX) },
    { "url", COPY_AT(struct server_entry, url, SIZE_MAX) },
    { "headers", read_headers, AT(headers) },
    { "type", COPY_AT(struct server_entry, type, SIZE_MAX) },
    { "description", COPY_AT(struct server_entry, description, SIZE_MAX) },
    { "timeoutSeconds", read_timeout, AT(timeout_seconds) },
    { "sandboxEnabled", read_jail_flag },
    { "disabled", read_flag, AT(switch_value) },
    { "enabled", read_flag, AT(switch_value) },
    { "autoApprove", read_approved, AT(guards.auto_approved_tools) },
    { "includeTools", read_name_or_list, AT(guards.included_tools), .takes_null = true },
    { "excludeTools", read_list, AT(guards.excluded_tools) },
    { "trustReadOnlyHints", read_flag, AT(guards.trusts_read_only_hints) },
    { "tenants", read_name_or_list, AT(guards.tenants), .takes_null = true },

    { "alwaysAllow", read_approved, AT(guards.auto_approved_tools), .detail = "autoApprove" },
    { "disabledTools", read_list, AT(guards.excluded_tools), .detail = "excludeTools" },
    { "tools", read_name_or_list, AT(guards.included_tools), .detail = "includeTools",
      .takes_null = true },
    { "httpUrl", read_other_text, AT(url), .detail = "url" },
    { "serverUrl", read_other_text, AT(url), .detail = "url" },
    { "timeout", read_timeout, AT(timeout_seconds), .detail = "timeoutSeconds" },
    { "transport", read_other_text, AT(type), .detail = "type" },
    { "transportType", read_other_text, AT(type), .detail = "type" },
    { NULL, read_unknown },
};

/* The key that an unknown one was meant to be, or NULL. */
static const char *find_meant(const char *key)
{
    if (strcasestr(key, "tenant"))
        return "tenants";
    if (strcasestr(key, "approv") || key_is_misspelling(key, "approval"))
        return "autoApprove";
    for (const struct member *member = members; member->key; member++)
        if (key_is_misspelling(key, member->key))
            return own_key(member);
    return NULL;
}

static int read_unknown(const struct field *value, const struct member *member, void *place,
                        struct error *err)
{
    auto_buf struct buf key = { 0 };
    struct tools_parser p = parser_at(value, &key);
    if (key.failed)
        return fail_memory(err);
    if (text_among(buf_span(&key), CLIENTS_KEYS))
        return 0;

    const char *meant = find_meant(p.keys[2]);
    if (meant)
        return parser_refuse(&p, "unknown key \"%.100s\" in \"%s\"; did you mean \"%s\"?",
                             p.keys[2], p.keys[1], meant);
    parser_refuse(&p, "the unknown key \"%.100s\" in \"%s\" is ignored", p.keys[2], p.keys[1]);
    tools_warn(p.tools, err->message);
    return 0;
}

bool server_is_disabled(const struct field *entry)
{
    return says(MEMBER(entry, "disabled"), "true") || says(MEMBER(entry, "enabled"), "false");
}

int server_entry_read(const struct tools_parser *p, struct server_entry *out)
{
    struct entry_dialect dialect = { { .refuse = parser_refuse_member }, p };
    struct field entry = { p->entry.json, .dialect = &dialect.dialect };
    /* Anything else has no command and no URL, and is refused for that. */
    int rc = field_is_object(&entry) ? members_read(&entry, members, out, p->err) : 0;
    if (out->arguments.failed || out->variables.failed || out->headers.failed)
        return fail_memory(p->err);
    return rc;
}

void server_entry_free(struct server_entry *entry)
{
    char *texts[] = { entry->command, entry->folder, entry->env_file,
                      entry->url,     entry->type,   entry->description };
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        free(texts[i]);

    struct buf *lists[] = { &entry->arguments, &entry->variables, &entry->headers };
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        buf_each(lists[i], struct entry_item, item) {
            free(item->name);
            free(item->text);
        }
        buf_free(lists[i]);
    }
    server_guards_free(&entry->guards);
}
