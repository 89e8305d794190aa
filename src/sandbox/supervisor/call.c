#include "sandbox/supervisor/call.h"

#include "channel/message.h"

#include <signal.h>

enum state {
    ASKED = 1 << 0,
    STARTING = 1 << 1,
    RUNNING = 1 << 2,
    CONNECTING = 1 << 3,
    CONNECTED = 1 << 4,
    HALF_CLOSED = 1 << 5,
    ANY = (1 << 6) - 1,
    OVER = 0
};

struct agent_call {
    struct stream *stream;
    struct evbuffer *input;
    enum state state;
    bool is_delivering;
    void (*on_reply)(void *owner, const struct reply *reply);
    void (*on_room)(void *owner);
    void *owner;
};

static uint64_t last_request_id = UINT32_MAX;

static bool decode_nothing(struct reader *in, struct reply *out)
{
    return reader_done(in);
}

static bool decode_output(struct reader *in, struct reply *out)
{
    out->bytes = in->rest;
    return out->bytes.len > 0;
}

static bool decode_failure(struct reader *in, struct reply *out)
{
    return read_u8(in, &out->kind) && out->kind >= FAILURE_OURS && out->kind <= FAILURE_NOT_FOUND &&
           decode_output(in, out) && out->bytes.len <= MAX_REASON_BYTES;
}

static bool decode_exit(struct reader *in, struct reply *out)
{
    return read_u8(in, &out->kind) && read_u8(in, &out->value) && reader_done(in) &&
           out->kind < ENDING_TIMED_OUT &&
           (out->kind == ENDING_EXITED || (out->value > 0 && out->value < NSIG));
}

static const struct agent_rule {
    enum reply_type type;
    unsigned from;
    enum state to;
    bool (*decode)(struct reader *in, struct reply *out);
} rules[] = {
    { REPLY_DONE, ASKED | HALF_CLOSED, OVER, decode_nothing },
    { REPLY_RESULT, ASKED, OVER, decode_output },
    { REPLY_FAILED, ANY, OVER, decode_failure },
    { REPLY_STARTED, STARTING, RUNNING, decode_nothing },
    { REPLY_STDOUT, RUNNING, RUNNING, decode_output },
    { REPLY_STDERR, RUNNING, RUNNING, decode_output },
    { REPLY_EXIT, RUNNING, OVER, decode_exit },
    { REPLY_STARTED, CONNECTING, CONNECTED, decode_nothing },
    { REPLY_STDOUT, CONNECTED, CONNECTED, decode_output },
    { REPLY_STDOUT_END, CONNECTED, HALF_CLOSED, decode_nothing },
};

static bool deliver(struct agent_call *call, const struct message *message)
{
    for (const struct agent_rule *rule = rules; rule < rules + ARRAY_LEN(rules); rule++) {
        if (rule->type != message->type || !(rule->from & call->state))
            continue;
        struct reply reply = { rule->type, rule->to == OVER, .bytes = span_of("") };
        if (!rule->decode(&(struct reader){ message->body }, &reply))
            return false;
        call->state = rule->to;
        call->on_reply(call->owner, &reply);
        return true;
    }
    return false;
}

void call_close(struct agent_call *call)
{
    if (!call)
        return;
    call->state = OVER;
    if (call->is_delivering)
        return;
    stream_close(call->stream);
    bytes_free(&call->input);
    free(call);
}

static void on_data(void *owner, struct span bytes)
{
    struct agent_call *call = owner;
    struct message message;
    int rc = evbuffer_add(call->input, bytes.data, bytes.len);
    call->is_delivering = true;
    while (rc == 0 && call->state != OVER &&
           (rc = message_peek(call->input, MAX_OUTPUT_BYTES, &message)) > 0) {
        rc = deliver(call, &message) ? 0 : -1;
        message_drop(call->input, &message);
    }
    call->is_delivering = false;
    if (rc < 0)
        stream_refuse(call->stream, "a reply that is malformed or out of turn");
    else if (call->state == OVER)
        call_close(call);
}

static void on_end(void *owner)
{
    const struct agent_call *call = owner;
    stream_refuse(call->stream, "a stream ended before its last reply");
}

static void on_room(void *owner)
{
    const struct agent_call *call = owner;
    if (call->on_room)
        call->on_room(call->owner);
}

static void on_close(void *owner)
{
    struct agent_call *call = owner;
    call->is_delivering = true;
    call->on_reply(call->owner, &(struct reply){ REPLY_FAILED, true, FAILURE_OURS, 0,
                                                 span_of("the guest dropped the request") });
    call->is_delivering = false;
    call_close(call);
}

static const struct stream_handler handler = { on_data, on_end, on_room, on_close };

static enum state first_state(enum request_type type)
{
    if (type == REQUEST_START)
        return STARTING;
    return type == REQUEST_CONNECT ? CONNECTING : ASKED;
}

/* See protocol/agent.h. */
static uint64_t choose_stream_id(enum request_type type, struct span body)
{
    uint32_t command_id;
    if (type == REQUEST_START && read_u32(&(struct reader){ body }, &command_id))
        return command_id;
    return type == REQUEST_CONNECT ? 0 : ++last_request_id;
}

struct agent_call *call_open(struct channel *channel, enum request_type type, struct span body,
                             void (*on_reply)(void *owner, const struct reply *reply),
                             void (*on_more_room)(void *owner), void *owner)
{
    struct agent_call *call = malloc(sizeof(*call));
    if (!call)
        return NULL;
    *call = (struct agent_call){
        .stream = channel_open_with_id(channel, choose_stream_id(type, body)),
        .input = evbuffer_new(),
        .state = first_state(type),
        .on_reply = on_reply,
        .on_room = on_more_room,
        .owner = owner,
    };
    if (!call->stream || !call->input ||
        !message_add(stream_output(call->stream), (uint8_t)type, body)) {
        call_close(call);
        return NULL;
    }
    stream_own(call->stream, &handler, call);
    return call;
}

struct stream *call_stream(const struct agent_call *call)
{
    return call->stream;
}

void calls_encode(struct buf *out)
{
    buf_add_u64(out, last_request_id);
}

bool calls_decode(struct reader *in)
{
    return read_u64(in, &last_request_id);
}

void call_encode(const struct agent_call *call, struct buf *out)
{
    buf_add_u8(out, (uint8_t)call->state);
    bytes_encode(call->input, out);
    stream_encode(call->stream, out);
}

struct agent_call *call_decode(struct channel *channel, struct reader *in,
                               void (*on_reply)(void *owner, const struct reply *reply),
                               void (*on_more_room)(void *owner), void *owner)
{
    uint8_t state;
    struct agent_call *call = read_u8(in, &state) ? malloc(sizeof(*call)) : NULL;
    if (!call)
        return NULL;

    *call =
        (struct agent_call){ NULL, evbuffer_new(), state, false, on_reply, on_more_room, owner };
    if (!call->input || !bytes_decode(in, call->input) ||
        !(call->stream = stream_decode(channel, in))) {
        call_close(call);
        return NULL;
    }
    stream_own(call->stream, &handler, call);
    return call;
}
