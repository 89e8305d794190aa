#include "worker/fence.h"

#include "base/text.h"

static size_t count_leading(struct span text, char mark)
{
    size_t count = 0;
    while (count < text.len && text.data[count] == mark)
        count++;
    return count;
}

static size_t count_trailing(struct span text, char mark)
{
    size_t count = 0;
    while (count < text.len && text.data[text.len - 1 - count] == mark)
        count++;
    return count;
}

/* A line may end with LF, CRLF or CR. After CRLF, an empty line comes next. */
static struct span cut_line(struct span *rest)
{
    size_t len = 0;
    while (len < rest->len && rest->data[len] != '\n' && rest->data[len] != '\r')
        len++;
    struct span line = { rest->data, len };
    *rest = span_skip(*rest, MIN(len + 1, rest->len));
    return line;
}

/* The closing marks: a line of their own, or else the end of the last line. */
static struct span find_closing(struct span code, char mark, size_t min_count)
{
    for (struct span rest = code; rest.len;) {
        struct span line = text_trim(cut_line(&rest));
        if (line.len >= min_count && count_leading(line, mark) == line.len)
            return line;
    }
    if (count_trailing(code, mark) >= min_count)
        return span_skip(code, code.len - min_count);
    return (struct span){ 0 };
}

bool fence_follows_text(struct span source)
{
    struct span rest = text_trim(source);
    for (cut_line(&rest); rest.len;) {
        if (span_starts(cut_line(&rest), "```"))
            return true;
    }
    return false;
}

struct fence fence_remove(char *text, size_t len)
{
    struct fence fence = { 0 };
    struct span rest = text_trim((struct span){ text, len });
    if (!span_starts(rest, "```") && !span_starts(rest, "~~~"))
        return fence;

    char mark = rest.data[0];
    struct span opening = cut_line(&rest);
    size_t mark_count = count_leading(opening, mark);
    struct span closing = find_closing(rest, mark, mark_count);
    if (!closing.len) {
        /* Three tildes are an operator too. Without its end, a script may have been cut short. */
        fence.problem = mark == '`' ? "the Markdown fence is not closed on a later line" : NULL;
        fence.problem_offset = (size_t)(opening.data - text);
        return fence;
    }
    struct span after = span_skip(rest, (size_t)(closing.data - rest.data) + closing.len);
    if (after.len) {
        fence.problem = "text follows the Markdown fence: send one block of code and nothing else";
        fence.problem_offset = (size_t)(text_trim(after).data - text);
        return fence;
    }

    struct span tag = text_trim(span_skip(opening, mark_count));
    fence.is_typescript = span_is_caseless(tag, "ts") || span_is_caseless(tag, "typescript");
    memset(text + (opening.data - text), ' ', opening.len);
    memset(text + (closing.data - text), ' ', closing.len);
    rest = text_trim(rest);
    if (span_starts(rest, "#!"))
        memset(text + (rest.data - text), '/', strlen("#!"));
    return fence;
}
