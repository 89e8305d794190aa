#include "base/log.h"

#include "base/io.h"
#include "base/json.h"
#include "base/time.h"

#include <pthread.h>

struct buf log_begin(const char *level, const char *event)
{
    struct buf line = { 0 };
    buf_add_char(&line, '{');
    json_add_count_member(&line, "timeMs", wall_ms());
    json_add_text_member(&line, "level", level);
    json_add_text_member(&line, "event", event);
    return line;
}

void log_write(struct buf *line)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    auto_buf struct buf visible = { 0 };
    buf_add_char(line, '}');
    json_add_visible(&visible, buf_span(line));
    buf_add_char(&visible, '\n');
    pthread_mutex_lock(&lock);
    if (!line->failed && !visible.failed)
        io_write(STDERR_FILENO, buf_span(&visible));
    pthread_mutex_unlock(&lock);
    buf_free(line);
}

void log_message(const char *level, const char *event, const char *subject, const char *message)
{
    struct buf line = log_begin(level, event);
    json_add_text_member(&line, "subject", subject);
    json_add_text_member(&line, "message", message);
    log_write(&line);
}
