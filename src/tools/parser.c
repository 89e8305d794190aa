#include "tools/parser.h"

#include "base/nearest.h"
#include "base/text.h"
#include "tools/endpoint.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

/* The line of the innermost of the keys that the file has. */
static size_t line_of_key(const struct tools_parser *p)
{
    struct field place = p->scope;
    for (size_t i = 0; i < MAX_KEY_DEPTH && p->keys[i]; i++) {
        struct field member = field_of(&place, p->keys[i]);
        if (!member.json.len)
            break;
        place = member;
    }
    /* The value may start on a later line than its key. */
    struct span before = { p->text.data, (size_t)(place.json.data - p->text.data) };
    return text_line_at(p->text, text_trim_end(before).len);
}

int parser_refuse(const struct tools_parser *p, const char *format, ...)
{
    char problem[sizeof(p->err->message)];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof(problem), format, args);
    va_end(args);
    return fail(p->err, ERR_INVALID, "%s:%zu: %s", p->path, line_of_key(p), problem);
}

struct tools_parser parser_at(const struct field *member, struct buf *key)
{
    struct tools_parser p = *parser_of(member);
    field_add_key(member, key);
    p.keys[2] = buf_span(key).data;
    return p;
}

int parser_refuse_member(const struct field *member, const char *problem, struct error *err)
{
    auto_buf struct buf key = { 0 };
    struct tools_parser p = parser_at(member, &key);
    return parser_refuse(&p, "\"%s\" of \"%s\" %s", p.keys[2], p.keys[1], problem);
}

int parser_check_strictly(const struct tools_parser *p, struct span part)
{
    json_error_t syntax;
    json_auto_t *strict =
        json_loadb(part.data, part.len,
                   JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, &syntax);
    if (strict)
        return 0;
    size_t offset = (size_t)(part.data - p->text.data) + (size_t)syntax.position;
    bool has_nul = json_error_code(&syntax) == json_error_null_character;
    return fail(p->err, ERR_INVALID, "%s:%zu: not valid JSON: %s", p->path,
                text_line_at(p->text, offset),
                has_nul ? "a setting cannot hold \\u0000" : syntax.text);
}

int parser_check_endpoint(const struct tools_parser *p, struct span settings)
{
    auto_with(endpoint_free) struct endpoint endpoint = { 0 };
    if (endpoint_read(settings, &endpoint, p->err) < 0)
        return parser_refuse(p, "in \"%s\": %s", p->keys[1], p->err->message);
    return 0;
}

static bool is_program(int folder_fd, const char *path)
{
    struct stat status;
    return fstatat(folder_fd, path, &status, 0) == 0 && S_ISREG(status.st_mode) &&
           faccessat(folder_fd, path, X_OK, 0) == 0;
}

int parser_find_program(const struct tools_parser *p, int folder_fd, const char *name,
                        const char *folders, char **out)
{
    auto_buf struct buf path = { 0 };
    if (strchr(name, '/')) {
        if (!is_program(folder_fd, name))
            return parser_refuse(p, "the command \"%s\" of \"%s\" %s", name, p->keys[1],
                                 faccessat(folder_fd, name, F_OK, 0) == 0
                                     ? "is not an executable file"
                                     : "does not exist (it is relative to this file's folder)");
        buf_add_str(&path, name);
    } else {
        if (!folders)
            folders = getenv("PATH") ?: "/usr/bin:/bin";
        for (bool found = false; !found && !path.failed;) {
            folders += strspn(folders, ":");
            if (!*folders)
                return parser_refuse(p, "the command \"%s\" of \"%s\" is not in PATH", name,
                                     p->keys[1]);
            size_t len = strcspn(folders, ":");
            buf_truncate(&path, 0);
            buf_printf(&path, "%.*s/%s", (int)len, folders, name);
            found = !path.failed && is_program(folder_fd, path.data);
            folders += len;
        }
    }
    if (path.failed)
        return fail_memory(p->err);
    *out = take_pointer(&path.data);
    return 0;
}

bool key_is_misspelling(const char *key, const char *meant)
{
    struct nearest nearest = { span_of(key) };
    nearest_offer(&nearest, span_of(meant), span_of(meant));
    /* Two letters off a short word make another word, as "hooks" is to "tools". */
    return nearest.best.len && nearest.distance <= (strlen(meant) > 7 ? 2 : 1);
}
