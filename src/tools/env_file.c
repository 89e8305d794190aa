#include "tools/env_file.h"

#include "base/file.h"
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

enum {
    /* Linux allows no more in one variable, and a link gets its settings in one. */
    MAX_FILE_BYTES = 128 * 1024
};

static bool starts_with_any(struct span text, const char *characters)
{
    return text.len && text.data[0] && strchr(characters, text.data[0]);
}

static void skip_any(struct span *text, const char *characters)
{
    while (starts_with_any(*text, characters))
        *text = span_skip(*text, 1);
}

static struct span take_line(struct span *text)
{
    struct span line = { text->data, 0 };
    for (; text->len && !starts_with_any(*text, "\r\n"); *text = span_skip(*text, 1))
        line.len++;
    return line;
}

static struct span take_name(struct span *text)
{
    if (span_starts(*text, "export ") || span_starts(*text, "export\t")) {
        *text = span_skip(*text, strlen("export"));
        skip_any(text, " \t");
    }
    struct span name = { text->data, 0 };
    while (text->len && (isalnum((uint8_t)text->data[0]) || starts_with_any(*text, "_.-"))) {
        *text = span_skip(*text, 1);
        name.len++;
    }
    return name;
}

/* A comment starts at a # after a space, so that one inside a password or a URL stays. */
static void read_bare(struct span *text, struct buf *out)
{
    struct span line = take_line(text);
    for (size_t i = 1; i < line.len; i++)
        if (line.data[i] == '#' && isblank((uint8_t)line.data[i - 1]))
            line.len = i;
    buf_add_span(out, text_trim(line));
}

/* What a backslash and this character stand for between double quotes, or NUL. */
static char unescape(char c)
{
    switch (c) {
    case 'n':
        return '\n';
    case 'r':
        return '\r';
    case '"':
    case '\\':
        return c;
    default:
        return '\0';
    }
}

/* It may span lines. False if the closing quote is missing. */
static bool read_quoted(struct span *text, struct buf *out)
{
    char quote = text->data[0];
    for (size_t i = 1; i < text->len; i++) {
        char c = text->data[i];
        char next = '\0';
        if (i + 1 < text->len)
            next = text->data[i + 1];
        if (c == quote) {
            *text = span_skip(*text, i + 1);
            return true;
        }
        if (c == '\\' && quote == '"' && unescape(next)) {
            buf_add_char(out, unescape(next));
            i++;
        } else if (c != '\r' || next != '\n') {
            buf_add_char(out, c);
        }
    }
    return false;
}

/* Returns what is wrong with it, or NULL. */
static const char *read_value(struct span *text, struct buf *out)
{
    if (!span_starts(*text, "="))
        return "a line must be NAME=value, or a comment after #";
    *text = span_skip(*text, 1);
    struct span rest = *text;
    skip_any(&rest, " \t");
    if (!starts_with_any(rest, "\"'`")) {
        read_bare(text, out);
        return NULL;
    }
    if (!read_quoted(&rest, out))
        return "the value has no closing quote";
    struct span after = text_trim(take_line(&rest));
    *text = rest;
    return after.len && !span_starts(after, "#") ? "there is text after the closing quote" : NULL;
}

int env_file_parse(const char *path, struct span text, json_t *variables, struct error *err)
{
    struct span rest = text;
    for (skip_any(&rest, " \t\r\n"); rest.len; skip_any(&rest, " \t\r\n")) {
        if (span_starts(rest, "#")) {
            take_line(&rest);
            continue;
        }
        size_t offset = text.len - rest.len;
        auto_buf struct buf value = { 0 };
        struct span name = take_name(&rest);
        skip_any(&rest, " \t");
        const char *problem =
            name.len ? read_value(&rest, &value) : "a line must start with a name";
        if (problem)
            return fail(err, ERR_INVALID, "%s:%zu: %s", path, text_line_at(text, offset), problem);
        if (value.failed || json_object_setn_new(variables, name.data, name.len,
                                                 json_string(buf_span(&value).data)) < 0)
            return fail_memory(err);
    }
    return 0;
}

int env_file_load(const char *path, json_t *variables, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return fail_errno(err, -errno, "cannot read %s", path);
    /* A pipe could keep every other server waiting. */
    if (!S_ISREG(status.st_mode))
        return fail(err, ERR_INVALID, "%s is not a regular file", path);
    auto_buf struct buf text = { 0 };
    int rc = file_read_text(path, MAX_FILE_BYTES, &text, err);
    if (rc < 0)
        return rc;
    return env_file_parse(path, buf_span(&text), variables, err);
}
