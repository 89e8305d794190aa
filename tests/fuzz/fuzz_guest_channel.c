/*
 * The host's side of the channel. The input is steps, each a u8 action, a u8 length and that many
 * bytes, so that it reaches both the frames and, through well-formed frames, the replies.
 */
#include "fuzz/fuzz.h"
#include "support/fake_guest.h"

enum action {
    SEND_RAW,
    SEND_ON_STREAM,
    END_STREAM,
    RESET_STREAM,
    PAUSE_CALL,
    CLOSE_CALL,
    ACTION_COUNT
};

enum {
    /* In place of an action. */
    RECONNECT = 0xff
};

/* `bytes` are the first of the new connection. */
static int reconnect(struct fake_guest *fake, struct span bytes)
{
    struct evbuffer *output;
    fake_guest_reconnect(fake);
    if (channel_output(fake->host, &output, &fake->err) < 0 ||
        channel_receive(fake->host, bytes, &fake->err) < 0)
        return -1;
    return fake_guest_settle(fake);
}

static int act(struct fake_guest *fake, uint8_t choice, struct span bytes)
{
    if (choice == RECONNECT)
        return reconnect(fake, bytes);
    enum action action = choice % ACTION_COUNT;
    size_t index = (size_t)choice / ACTION_COUNT % FAKE_CALL_COUNT;
    struct stream *stream = fake->streams[index];
    struct agent_call **call = &fake->owners[index].call;
    if (action == SEND_RAW && channel_receive(fake->host, bytes, &fake->err) < 0)
        return -1;
    if (action == SEND_ON_STREAM && stream)
        evbuffer_add(stream_output(stream), bytes.data, bytes.len);
    if (action == END_STREAM && stream)
        stream_end(stream);
    if (action == RESET_STREAM)
        stream_close(take_pointer(&fake->streams[index]));
    if (action == PAUSE_CALL && *call)
        stream_pause(call_stream(*call), bytes.len % 2);
    if (action == CLOSE_CALL)
        call_close(take_pointer(call));
    return fake_guest_settle(fake);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = { { (const char *)data, size } };
    struct fake_guest fake;
    fake_guest_open(&fake);
    uint8_t choice, len;
    for (struct span bytes;
         read_u8(&in, &choice) && read_u8(&in, &len) && read_span(&in, len, &bytes);)
        if (act(&fake, choice, bytes) < 0)
            break;
    fake_guest_close(&fake);
    return 0;
}
