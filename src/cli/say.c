/* What all commands use to speak with a person. */
#include "base/text.h"
#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>

void say(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);
    if (len < 0)
        return;
    auto_buf struct buf visible = { 0 };
    text_add_visible(&visible, (struct span){ text, (size_t)len }, true);
    fputs(buf_span(&visible).data, stderr);
    free(text);
}

void say_warnings(const struct buf *lines)
{
    for (struct span rest = buf_span(lines), line; span_cut(&rest, '\n', &line);)
        say("cordon: %.*s\n", SPAN_ARGS(line));
}

int complain(const char *message, int exit_code)
{
    say("cordon: %s\n", message);
    return exit_code;
}

bool answer_means(struct span answer, const char *word)
{
    return answer.len && answer.len <= strlen(word) &&
           strncasecmp(answer.data, word, answer.len) == 0;
}
