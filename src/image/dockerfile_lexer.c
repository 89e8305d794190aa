#include "image/dockerfile_lexer.h"

#include "base/text.h"

#include <ctype.h>

static struct span take_line(struct dockerfile_lexer *lexer)
{
    struct span line;
    span_cut(&lexer->rest, '\n', &line);
    lexer->line++;
    return line;
}

struct dockerfile_lexer dockerfile_lexer_new(struct span text)
{
    struct dockerfile_lexer lexer = { text, 1, '\\' };
    /* The directives end at the first line that is not "# NAME=VALUE". */
    for (struct dockerfile_lexer ahead = lexer; ahead.rest.len;) {
        struct span value = text_trim(take_line(&ahead)), name;
        if (!span_starts(value, "#") || !span_cut(&value, '=', &name))
            break;
        if (span_is_caseless(text_trim(span_skip(name, 1)), "escape") &&
            span_is(text_trim(value), "`"))
            lexer.escape = '`';
    }
    return lexer;
}

/* A quote that an earlier line has left open is in `quote`. */
static void split_line(struct span line, char escape, char *quote, struct buf *words)
{
    struct span word = { line.data, 0 };
    for (size_t i = 0; i <= line.len; i++) {
        if (i == line.len || (!*quote && isspace((uint8_t)line.data[i]))) {
            word.len = (size_t)(line.data + i - word.data);
            if (word.len)
                buf_add(words, &word, sizeof(word));
            word.data = line.data + MIN(i + 1, line.len);
            continue;
        }

        char c = line.data[i];
        if (c == escape && *quote != '\'' && i + 1 < line.len)
            i++;
        else if (c == *quote)
            *quote = '\0';
        else if (!*quote && (c == '"' || c == '\''))
            *quote = c;
    }
}

/* A word such as <<EOF, 3<<-"EOF" or <<'EOF'. */
static bool read_here_marker(struct span word, struct span *name, bool *strips_tabs)
{
    while (word.len && isdigit((uint8_t)word.data[0]))
        word = span_skip(word, 1);
    if (!span_starts(word, "<<"))
        return false;

    *strips_tabs = span_starts(word, "<<-");
    *name = span_skip(word, *strips_tabs ? 3 : 2);
    *name = span_skip(*name, span_starts(*name, "\\"));
    if (name->len >= 2 && strchr("\"'", name->data[0]))
        *name = (struct span){ name->data + 1, name->len - 2 };
    return name->len && !memchr(name->data, '<', name->len);
}

/* Returns the name that ends it. */
static struct span skip_here_document(struct dockerfile_lexer *lexer, struct span name,
                                      bool strips_tabs)
{
    while (lexer->rest.len) {
        struct span line = take_line(lexer);
        while (strips_tabs && span_starts(line, "\t"))
            line = span_skip(line, 1);
        if (span_equal(line, name))
            return line;
    }
    lexer->is_cut_short = true;
    return lexer->rest;
}

static bool can_have_here_documents(struct span keyword)
{
    return span_is_caseless(keyword, "RUN") || span_is_caseless(keyword, "COPY") ||
           span_is_caseless(keyword, "ADD") || span_is_caseless(keyword, "ONBUILD");
}

static void skip_here_documents(struct dockerfile_lexer *lexer, const struct buf *words)
{
    struct span before = lexer->rest;
    lexer->here_documents = lexer->first_marker = lexer->first_end = span_of("");
    if (!words->len || !can_have_here_documents(*buf_items(words, struct span)))
        return;

    buf_each(words, const struct span, word) {
        struct span name;
        bool strips_tabs;
        if (!read_here_marker(*word, &name, &strips_tabs))
            continue;

        struct span end = skip_here_document(lexer, name, strips_tabs);
        if (!lexer->first_marker.len) {
            lexer->first_marker = name;
            lexer->first_end = end;
        }
    }
    lexer->here_documents = (struct span){ before.data, before.len - lexer->rest.len };
}

static bool is_passed_over(struct span line)
{
    line = text_trim(line);
    return !line.len || line.data[0] == '#';
}

struct span dockerfile_skip_break(struct span rest, char escape)
{
    if (!rest.len || rest.data[0] != escape)
        return rest;

    struct span after = span_skip(rest, 1), line;
    if (!span_cut(&after, '\n', &line) || text_trim(line).len)
        return rest;
    for (struct span ahead = after; span_cut(&ahead, '\n', &line) && is_passed_over(line);)
        after = ahead;
    return after;
}

/* Makes one word of the one at `index` and the one before it. */
static void join_words(struct buf *words, size_t index)
{
    struct span *all = buf_items(words, struct span);
    size_t count = buf_count(words, struct span);
    all[index - 1].len = (size_t)(all[index].data + all[index].len - all[index - 1].data);
    memmove(all + index, all + index + 1, (count - index - 1) * sizeof(*all));
    buf_truncate(words, words->len - sizeof(*all));
}

size_t dockerfile_next_instruction(struct dockerfile_lexer *lexer, struct buf *words)
{
    size_t first_line = 0;
    char quote = '\0';
    bool is_within_word = false;
    buf_truncate(words, 0);
    while (lexer->rest.len) {
        size_t number = lexer->line;
        struct span whole = take_line(lexer), line = text_trim(whole);
        if (is_passed_over(line))
            continue;

        first_line = first_line ?: number;
        bool goes_on = line.data[line.len - 1] == lexer->escape;
        line.len -= goes_on;
        size_t count_before = buf_count(words, struct span);
        split_line(line, lexer->escape, &quote, words);
        bool has_words = buf_count(words, struct span) > count_before;
        if (is_within_word && has_words && line.data == whole.data)
            join_words(words, count_before);
        is_within_word = has_words && !isspace((uint8_t)line.data[line.len - 1]);
        if (!goes_on && words->len)
            break;
    }
    skip_here_documents(lexer, words);
    return words->len ? first_line : 0;
}
