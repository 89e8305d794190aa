/*
 * One message on each line. The thread that reads a tool's call also serves it, and hands the
 * reading to another, so that the call waits for no thread to wake.
 */
#include "base/io.h"
#include "base/json.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "cli/mcp/local.h"
#include "protocol/mcp.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>

enum {
    READ_BYTES = 64 * 1024,
    MAX_CALLS = 64
};

/* Only the thread that is reading uses these. */
static struct mcp_client client;
static struct buf input;
static size_t taken_bytes, searched_bytes;

static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint user_count = 1; /* The reader, and each call. */
static sem_t finished;

static void write_line(const struct buf *json)
{
    auto_buf struct buf line = { 0 };
    json_add_visible(&line, buf_span(json));
    buf_add_char(&line, '\n');
    pthread_mutex_lock(&writing);
    if (json->len && !json->failed && !line.failed)
        io_write(STDOUT_FILENO, buf_span(&line));
    pthread_mutex_unlock(&writing);
}

int stdio_send(struct mcp_call *call, const struct buf *json)
{
    write_line(json);
    return json->failed ? fail_memory(&call->err) : 0;
}

int stdio_wait(struct mcp_call *call, int fd, int timeout_ms)
{
    struct pollfd fds[] = { { fd, POLLIN }, { STDOUT_FILENO } };
    poll(fds, ARRAY_LEN(fds), timeout_ms);
    return fds[1].revents ? fail(&call->err, ERR_CALLER_GONE, "the client has gone")
                          : fds[0].revents != 0;
}

static ssize_t read_input(char *room)
{
    for (;;) {
        ssize_t count = read(STDIN_FILENO, room, READ_BYTES);
        if (count >= 0 || (errno != EINTR && errno != EAGAIN))
            return count;
        if (errno == EAGAIN && io_wait(STDIN_FILENO, POLLIN, NEVER) < 0)
            return -1;
    }
}

static bool read_more(void)
{
    buf_drop_front(&input, taken_bytes);
    searched_bytes = input.len;
    taken_bytes = 0;
    char *room = buf_reserve(&input, READ_BYTES);
    ssize_t count = room ? read_input(room) : -1;
    buf_commit(&input, (size_t)MAX(count, 0));
    return count > 0;
}

/* Returns 1, 0 at the end, or -EMSGSIZE for a line that it has skipped. */
static int read_line(struct buf *out)
{
    const char *end;
    bool is_long = false;
    for (;;) {
        end = memchr(buf_span(&input).data + searched_bytes, '\n', input.len - searched_bytes);
        if (end)
            break;
        is_long |= input.len - taken_bytes > MAX_MCP_BYTES;
        if (is_long)
            taken_bytes = input.len;
        if (!read_more())
            break;
    }
    size_t start = taken_bytes;
    searched_bytes = taken_bytes = end ? (size_t)(end - input.data) + 1 : input.len;
    if (is_long || taken_bytes - start > MAX_MCP_BYTES + 1)
        return -EMSGSIZE;
    buf_add(out, buf_span(&input).data + start, taken_bytes - start);
    return taken_bytes > start;
}

static void read_messages(struct work *work);

static bool hand_reading_on(void)
{
    static struct work work = { .run = read_messages };
    if (++user_count <= MAX_CALLS + 1 && thread_pool_run(&work))
        return true;
    user_count--;
    return false;
}

/* Returns whether this thread is still the reader. */
static bool serve_line(void)
{
    auto_buf struct buf line = { 0 };
    auto_with(mcp_end) struct mcp_call call = { client };
    int rc = read_line(&line);
    bool reads_on = rc != 0;
    if (rc == 0) {
        mcp_drop_questions();
    } else if (rc < 0) {
        mcp_refuse(&call, MCP_INVALID_REQUEST, "a message has at most %d bytes", MAX_MCP_BYTES);
    } else if (!text_trim(buf_span(&line)).len) {
        return true;
    } else if (!mcp_begin(&call, buf_span(&line))) {
        if (strcmp(call.method, "initialize") == 0 && !call.error)
            client = call.client;
    } else if (hand_reading_on()) {
        reads_on = false;
        mcp_work(&call);
    } else {
        mcp_refuse(&call, MCP_INTERNAL_ERROR, "%d calls are under way, which is the limit",
                   MAX_CALLS);
    }
    write_line(&call.response);
    return reads_on;
}

static void read_messages(struct work *work)
{
    while (serve_line())
        ;
    if (--user_count == 0)
        sem_post(&finished);
}

void stdio_serve(const struct mcp_client *given)
{
    client = *given;
    sem_init(&finished, 0, 0);
    read_messages(NULL);
    while (sem_wait(&finished) < 0)
        ;
    buf_free(&input);
}
