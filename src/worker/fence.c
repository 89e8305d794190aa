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

/* The closing marks: a line of their own, or else the end of the last line. */
static struct span find_closing(struct span code, char mark, size_t min_count)
{
    for (struct span rest = code, line; rest.len;) {
        span_cut(&rest, '\n', &line);
        line = text_trim(line);
        if (line.len >= min_count && count_leading(line, mark) == line.len)
            return line;
    }
    if (count_trailing(code, mark) >= min_count)
        return span_skip(code, code.len - min_count);
    return (struct span){ 0 };
}

struct fence fence_remove(char *text, size_t len)
{
    struct fence fence = { 0 };
    struct span rest = text_trim((struct span){ text, len });
    if (!span_starts(rest, "```") && !span_starts(rest, "~~~"))
        return fence;

    struct span opening;
    char mark = rest.data[0];
    span_cut(&rest, '\n', &opening);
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
    if (span_starts(rest, "#!"))
        memset(text + (rest.data - text), '/', strlen("#!"));
    return fence;
}
