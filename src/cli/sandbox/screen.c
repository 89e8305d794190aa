#include "base/io.h"
#include "base/text.h"
#include "cli/sandbox/attach.h"

#include <errno.h>
#include <inttypes.h>

/* How many bytes at the end are a character whose rest is still to come. */
static size_t unfinished_len(struct span text)
{
    for (size_t len = 1; len <= MIN(text.len, (size_t)3); len++) {
        uint8_t byte = (uint8_t)text.data[text.len - len];
        if (byte >= 0xc0)
            return len < (byte >= 0xf0 ? 4u : byte >= 0xe0 ? 3u : 2u) ? len : 0;
        if (byte < 0x80)
            break;
    }
    return 0;
}

/* A carriage return stays, for progress bars: it can overwrite only the guest's own line. */
static int write_visibly(int fd, struct span text)
{
    auto_buf struct buf visible = { 0 };
    for (const char *stop; (stop = memchr(text.data, '\r', text.len));) {
        text_add_visible(&visible, (struct span){ text.data, (size_t)(stop - text.data) }, true);
        buf_add_char(&visible, '\r');
        text = span_skip(text, (size_t)(stop - text.data) + 1);
    }
    text_add_visible(&visible, text, true);
    return visible.failed ? -ENOMEM : io_write(fd, buf_span(&visible));
}

static int write_as_text(int fd, struct buf *text, struct span bytes)
{
    buf_add_span(text, bytes);
    size_t len = text->len - unfinished_len(buf_span(text));
    int rc = text->failed ? -ENOMEM : write_visibly(fd, (struct span){ buf_span(text).data, len });
    buf_drop_front(text, len);
    return rc;
}

int screen_show(struct session *session, enum answer type, struct span bytes, struct error *err)
{
    struct screen *screen = session->data;
    uint64_t missing;
    if (type == ANSWER_CUT) {
        if (read_u64(&(struct reader){ bytes }, &missing))
            say("cordon: the output is cut here: %" PRIu64 " bytes were not kept\n", missing);
        return 0;
    }
    bool is_error = type == ANSWER_STDERR || screen->only_stderr;
    int fd = is_error ? STDERR_FILENO : STDOUT_FILENO;
    int rc = !screen->is_raw && isatty(fd) ? write_as_text(fd, &screen->unfinished[is_error], bytes)
                                           : io_write(fd, bytes);
    if (rc < 0)
        return fail_errno(err, rc == -EPIPE ? -ESHUTDOWN : rc, "cannot write the command's output");
    return 0;
}

void screen_free(struct screen *screen)
{
    for (int i = 0; i < 2; i++) {
        write_visibly(i ? STDERR_FILENO : STDOUT_FILENO, buf_span(&screen->unfinished[i]));
        buf_free(&screen->unfinished[i]);
    }
}
