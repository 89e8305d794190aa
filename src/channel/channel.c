#include "channel/channel.h"

#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <sys/queue.h>

enum {
    FRAME_HEADER_BYTES = 9,
    /* Large, because each frame costs an emulated guest far more than its bytes do. */
    MAX_FRAME_BYTES = 256 * 1024,
    FULL_BYTES = 256 * 1024,
    /* A peer that opens streams and reads nothing would otherwise make both grow for ever. */
    MAX_STREAMS = 8192,
    MAX_QUEUED_FRAMES = 4 * MAX_STREAMS
};

struct stream {
    struct channel *channel;
    LIST_ENTRY(stream) link;
    int32_t id;
    const struct stream_handler *handler;
    void *owner;
    struct evbuffer *output;
    size_t unacknowledged_bytes;
    bool paused, ended, closed;
};

struct channel {
    nghttp2_session *session;
    struct evbuffer *output;
    LIST_HEAD(, stream) streams;
    size_t stream_count;
    void (*on_stream)(struct stream *stream);
    void (*wake)(void *data);
    void *wake_data;
    const char *fault;
};

static const struct stream_handler no_handler;

static void wake(struct channel *channel)
{
    if (channel->wake)
        channel->wake(channel->wake_data);
}

static void notify(struct stream *stream, void (*callback)(void *owner))
{
    if (callback)
        callback(stream->owner);
}

static void resume_output(struct stream *stream)
{
    nghttp2_session_resume_data(stream->channel->session, stream->id);
    wake(stream->channel);
}

static void on_output_changed(struct evbuffer *output, const struct evbuffer_cb_info *change,
                              void *stream)
{
    if (change->n_added)
        resume_output(stream);
}

static struct stream *stream_new(struct channel *channel)
{
    struct stream *stream = malloc(sizeof(*stream));
    struct evbuffer *output = stream ? evbuffer_new() : NULL;
    if (!output || !evbuffer_add_cb(output, on_output_changed, stream)) {
        if (output)
            evbuffer_free(output);
        free(stream);
        return NULL;
    }
    *stream = (struct stream){ .channel = channel, .handler = &no_handler, .output = output };
    LIST_INSERT_HEAD(&channel->streams, stream, link);
    channel->stream_count++;
    return stream;
}

static void stream_free(struct stream *stream)
{
    stream->closed = true;
    notify(stream, stream->handler->on_close);
    LIST_REMOVE(stream, link);
    stream->channel->stream_count--;
    evbuffer_free(stream->output);
    free(stream);
}

static int refuse(struct channel *channel, const char *fault)
{
    channel->fault = channel->fault ?: fault;
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static ssize_t choose_frame_size(nghttp2_session *session, uint8_t type, int32_t id,
                                 int32_t channel_window, int32_t stream_window, uint32_t max_bytes,
                                 void *channel)
{
    return MAX_FRAME_BYTES; /* nghttp2 cuts this down to the windows and the peer's limit. */
}

static ssize_t offer_data(nghttp2_session *session, int32_t id, uint8_t *unused, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *channel)
{
    const struct stream *stream = source->ptr;
    size_t waiting = evbuffer_get_length(stream->output);
    if (!waiting && !stream->ended)
        return NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (stream->ended && waiting <= room)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)MIN(waiting, room);
}

/* A few bytes are copied, because moving their buffer would hold far more memory than they count
 * for. */
static bool move_bytes(struct evbuffer *from, struct evbuffer *to, size_t len)
{
    char few[4096];
    if (len > sizeof(few))
        return evbuffer_remove_buffer(from, to, len) == (int)len;
    return evbuffer_remove(from, few, len) == (int)len && evbuffer_add(to, few, len) == 0;
}

static int send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                     size_t len, nghttp2_data_source *source, void *data)
{
    struct channel *channel = data;
    struct stream *stream = source->ptr;
    if (evbuffer_add(channel->output, header, FRAME_HEADER_BYTES) < 0 ||
        !move_bytes(stream->output, channel->output, len))
        return refuse(channel, "out of memory");
    if (!stream_is_full(stream))
        notify(stream, stream->handler->on_room);
    return evbuffer_get_length(channel->output) < FULL_BYTES ? 0 : NGHTTP2_ERR_PAUSE;
}

static nghttp2_data_provider provider_of(struct stream *stream)
{
    return (nghttp2_data_provider){ .source.ptr = stream, .read_callback = offer_data };
}

/* A stream opens with headers, so each side sends one that says nothing. */
static const nghttp2_nv header = { (uint8_t *)"s", (uint8_t *)"", 1, 0, 0 };

static int accept_stream(struct channel *channel, int32_t id)
{
    if (channel->stream_count >= MAX_STREAMS)
        return refuse(channel, "too many streams");
    struct stream *stream = stream_new(channel);
    if (!stream)
        return refuse(channel, "out of memory");
    stream->id = id;
    nghttp2_data_provider provider = provider_of(stream);
    if (nghttp2_session_set_stream_user_data(channel->session, id, stream) != 0 ||
        nghttp2_submit_response(channel->session, id, &header, 1, &provider) != 0)
        return refuse(channel, "a stream could not be accepted");
    channel->on_stream(stream);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    struct channel *channel = data;
    uint8_t type = frame->hd.type;
    if (type == NGHTTP2_GOAWAY)
        return refuse(channel, "the peer gave up");
    if (type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST &&
        accept_stream(channel, frame->hd.stream_id) != 0)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    struct stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (stream && (type == NGHTTP2_DATA || type == NGHTTP2_HEADERS) &&
        frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        notify(stream, stream->handler->on_end);
    return 0;
}

static void acknowledge(struct stream *stream)
{
    if (stream->paused || !stream->unacknowledged_bytes)
        return;
    if (nghttp2_session_consume_stream(stream->channel->session, stream->id,
                                       stream->unacknowledged_bytes) != 0)
        refuse(stream->channel, "out of memory");
    stream->unacknowledged_bytes = 0;
    wake(stream->channel);
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t len, void *channel)
{
    /* The connection's window never closes, so that a paused stream holds up no other. */
    if (nghttp2_session_consume_connection(session, len) != 0)
        return refuse(channel, "out of memory");
    struct stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (!stream)
        return 0;
    if ((stream->unacknowledged_bytes += len) > STREAM_WINDOW_BYTES)
        return refuse(channel, "more data than the window allows");
    if (stream->channel->fault)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (stream->handler->on_data)
        stream->handler->on_data(stream->owner, (struct span){ (const char *)bytes, len });
    acknowledge(stream);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *channel)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (stream)
        stream_free(stream);
    return 0;
}

static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int code,
                            void *channel)
{
    return refuse(channel, nghttp2_strerror(code));
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *channel)
{
    return frame->hd.type == NGHTTP2_GOAWAY ? refuse(channel, "a malformed frame") : 0;
}

static int session_new(struct channel *channel)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    int rc = nghttp2_session_callbacks_new(&callbacks) ?: nghttp2_option_new(&options);
    if (rc == 0) {
        nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks,
                                                                       choose_frame_size);
        nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
        nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
        nghttp2_option_set_no_http_messaging(options, 1);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        /* A reset is how every stream ends here, and not the attack that this limit is for. */
        nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);
        rc = (channel->on_stream ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            &channel->session, callbacks, channel, options);
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return rc;
}

struct channel *channel_new(void (*on_stream)(struct stream *stream))
{
    static const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW_BYTES },
        { NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_FRAME_BYTES },
    };
    struct channel *channel = calloc(1, sizeof(*channel));
    if (!channel)
        return NULL;
    channel->on_stream = on_stream;
    if (!(channel->output = evbuffer_new()) || session_new(channel) != 0 ||
        nghttp2_submit_settings(channel->session, 0, settings, ARRAY_LEN(settings)) != 0 ||
        nghttp2_session_set_local_window_size(channel->session, 0, 0, NGHTTP2_MAX_WINDOW_SIZE)) {
        channel_free(channel);
        return NULL;
    }
    return channel;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    channel->wake = NULL;
    refuse(channel, "it is closed");
    for (struct stream *stream = LIST_FIRST(&channel->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        stream_free(stream);
    }
    nghttp2_session_del(channel->session);
    if (channel->output)
        evbuffer_free(channel->output);
    free(channel);
}

void channel_set_waker(struct channel *channel, void (*waker)(void *data), void *data)
{
    channel->wake = waker;
    channel->wake_data = data;
    wake(channel);
}

static int check(struct channel *channel, ssize_t result, struct error *err)
{
    if (result < 0)
        refuse(channel, nghttp2_strerror((int)result));
    return channel->fault ? fail(err, -EPROTO, "%s", channel->fault) : 0;
}

int channel_receive(struct channel *channel, struct span bytes, struct error *err)
{
    ssize_t result =
        nghttp2_session_mem_recv(channel->session, (const uint8_t *)bytes.data, bytes.len);
    if (nghttp2_session_get_outbound_queue_size(channel->session) > MAX_QUEUED_FRAMES)
        refuse(channel, "it reads none of its answers");
    wake(channel);
    return check(channel, result, err);
}

int channel_output(struct channel *channel, struct evbuffer **output, struct error *err)
{
    /* Past this, replies wait in nghttp2, which ends a session that asks for too many. */
    ssize_t len = 0;
    const uint8_t *bytes;
    while (!channel->fault && evbuffer_get_length(channel->output) < FULL_BYTES &&
           (len = nghttp2_session_mem_send(channel->session, &bytes)) > 0)
        if (evbuffer_add(channel->output, bytes, (size_t)len) < 0)
            refuse(channel, "out of memory");
    *output = channel->output;
    return check(channel, len, err);
}

struct stream *channel_open(struct channel *channel)
{
    struct stream *stream = channel->fault ? NULL : stream_new(channel);
    if (!stream)
        return NULL;
    nghttp2_data_provider provider = provider_of(stream);
    stream->id = nghttp2_submit_request(channel->session, NULL, &header, 1, &provider, stream);
    if (stream->id < 0) {
        stream_free(stream);
        return NULL;
    }
    wake(channel);
    return stream;
}

void stream_own(struct stream *stream, const struct stream_handler *handler, void *owner)
{
    stream->handler = handler;
    stream->owner = owner;
}

struct evbuffer *stream_output(struct stream *stream)
{
    return stream->output;
}

bool stream_is_full(const struct stream *stream)
{
    return evbuffer_get_length(stream->output) >= FULL_BYTES;
}

void stream_end(struct stream *stream)
{
    stream->ended = true;
    resume_output(stream);
}

void stream_pause(struct stream *stream, bool paused)
{
    stream->paused = paused;
    acknowledge(stream);
}

void stream_refuse(struct stream *stream, const char *fault)
{
    refuse(stream->channel, fault);
    wake(stream->channel);
}

void stream_close(struct stream *stream)
{
    if (!stream || stream->closed)
        return;
    stream->closed = true;
    stream->handler = &no_handler;
    stream->paused = false;
    if (nghttp2_submit_rst_stream(stream->channel->session, 0, stream->id, NGHTTP2_CANCEL) != 0)
        refuse(stream->channel, "out of memory");
    wake(stream->channel);
}
