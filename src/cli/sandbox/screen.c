/* Writing a guest's output, so that it cannot steer a terminal. */
#include "base/io.h"
#include "base/text.h"
#include "cli/sandbox/attach.h"

#include <inttypes.h>

/* A carriage return stays, for progress bars: it can overwrite only the guest's own line. */
static int write_visibly(int fd, struct span text)
{
    auto_buf struct buf visible = { 0 };
    struct span part;
    while (span_cut(&text, '\r', &part)) {
        text_add_visible(&visible, part, true);
        buf_add_char(&visible, '\r');
    }
    text_add_visible(&visible, part, true);
    return visible.failed ? -ENOMEM : io_write(fd, buf_span(&visible));
}

static int write_as_text(int fd, struct buf *text, struct span bytes)
{
    buf_add_span(text, bytes);
    size_t len = text->len - utf8_unfinished_bytes(buf_span(text));
    int rc = text->failed ? -ENOMEM : write_visibly(fd, (struct span){ buf_span(text).data, len });
    buf_drop_front(text, len);
    return rc;
}

int screen_show(void *data, const struct exec_event *event, struct error *err)
{
    struct screen *screen = data;
    struct span bytes = event->bytes;
    if (event->type == EXEC_GAP)
        say("cordon: the output is cut here: %" PRIu64 " bytes were not kept\n",
            event->missing_bytes);
    if (event->type != EXEC_STDOUT && event->type != EXEC_STDERR)
        return 0;

    bool is_error = event->type == EXEC_STDERR || screen->only_stderr;
    int fd = is_error ? STDERR_FILENO : STDOUT_FILENO;
    int rc = !screen->is_raw && isatty(fd) ? write_as_text(fd, &screen->unfinished[is_error], bytes)
                                           : io_write(fd, bytes);
    if (rc == -EPIPE)
        return fail(err, ERR_CALLER_GONE, "nobody reads the command's output");
    return rc < 0 ? fail_errno(err, rc, "cannot write the command's output") : 0;
}

void screen_free(struct screen *screen)
{
    for (int i = 0; i < 2; i++) {
        write_visibly(i ? STDERR_FILENO : STDOUT_FILENO, buf_span(&screen->unfinished[i]));
        buf_free(&screen->unfinished[i]);
    }
}
