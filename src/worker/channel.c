#include "worker/channel.h"

enum {
    FLUSH_BYTES = 64 * 1024,
    READ_BYTES = 1024
};

static bool is_metered;
static struct buf outgoing, incoming;
static size_t body_start, taken_bytes;
static bool logs_are_muted;

struct buf *channel_begin(enum message_type type)
{
    body_start = frame_begin(&outgoing, type);
    return &outgoing;
}

void channel_end(void)
{
    frame_end(&outgoing, body_start);
    require_memory(!outgoing.failed);
    if (logs_are_muted && outgoing.data[body_start - 1] == MSG_LOG)
        buf_truncate(&outgoing, body_start - FRAME_HEADER_BYTES);
    if (outgoing.len > FLUSH_BYTES)
        channel_flush();
}

void channel_mute_logs(bool muted)
{
    logs_are_muted = muted;
}

static void write_all(struct span bytes)
{
    while (bytes.len) {
        ssize_t written = write(WIRE_FD, bytes.data, bytes.len);
        require(written > 0);
        bytes = span_skip(bytes, (size_t)written);
    }
}

void channel_flush(void)
{
    write_all(buf_span(&outgoing));
    buf_truncate(&outgoing, 0);
}

static void read_until(size_t len)
{
    while (incoming.len < len) {
        size_t wanted = MAX(len - incoming.len, (size_t)READ_BYTES);
        char *end = buf_reserve(&incoming, wanted);
        require_memory(end);
        ssize_t count = read(WIRE_FD, end, wanted);
        require(count > 0);
        buf_commit(&incoming, (size_t)count);
    }
}

enum message_type channel_receive(struct reader *body)
{
    /* The greeting travels with the first turn's output, which saves waking the host for it. */
    if (taken_bytes)
        channel_flush();
    buf_drop_front(&incoming, taken_bytes);
    read_until(FRAME_HEADER_BYTES);

    struct reader header = { buf_span(&incoming) };
    uint32_t len;
    uint8_t type;
    require(read_u32(&header, &len) && read_u8(&header, &type));
    taken_bytes = FRAME_HEADER_BYTES + (size_t)len;
    read_until(taken_bytes);
    body->rest = (struct span){ incoming.data + FRAME_HEADER_BYTES, len };
    return type;
}

void channel_set_metered(bool metered)
{
    is_metered = metered;
}

/* A host that meters reads this process's CPU time before it kills it, and cannot after an exit. */
static _Noreturn void end_process(void)
{
    char ignored[READ_BYTES];
    while (is_metered && read(WIRE_FD, ignored, sizeof(ignored)) > 0)
        ;
    _exit(0);
}

void channel_exit(void)
{
    channel_flush();
    end_process();
}

void channel_out_of_memory(void)
{
    static const char frame[FRAME_HEADER_BYTES] = { [4] = MSG_OUT_OF_MEMORY };
    write_all((struct span){ frame, sizeof(frame) });
    end_process();
}
