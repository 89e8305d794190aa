#include "channel/channel.h"

#include "channel/message.h"

#include <nghttp2/nghttp2.h>
#include <sys/queue.h>

enum {
    FRAME_HEADER_BYTES = 9,
    /* Large, because each frame costs an emulated guest far more than its bytes do. */
    MAX_FRAME_BYTES = 256 * 1024,
    FULL_BYTES = 256 * 1024,
    /* A peer that opens streams and reads nothing would otherwise make both grow for ever. */
    MAX_STREAMS = 8192,
    MAX_QUEUED_FRAMES = 4 * MAX_STREAMS,
    /* Less than this is copied, since sharing it would hold on to buffers that are mostly empty. */
    MIN_SHARED_BYTES = 64 * 1024,
    /* From the range that HTTP/2 leaves for experiments. */
    SETTING_VERSION = 0xf0c0
};

struct stream {
    struct channel *channel;
    TAILQ_ENTRY(stream) link;
    uint64_t id;
    int32_t number; /* HTTP/2's, on this connection. Zero while it is detached. */
    const struct stream_handler *handler;
    void *owner;
    struct evbuffer *output;
    struct evbuffer *replay; /* With an id: the end of what has been sent. */
    uint64_t sent_bytes, received_bytes;
    size_t unacknowledged_bytes;
    bool paused, ended, peer_ended, closed;
    bool is_attaching; /* It sends nothing until the peer has said how much it has received. */
};

/* The one header with which each side opens a stream. */
struct stream_header {
    uint64_t id, received_bytes;
};

struct channel {
    nghttp2_session *http2;
    struct evbuffer *output;
    TAILQ_HEAD(stream_list, stream) streams; /* Oldest first. */
    size_t stream_count;
    struct stream_header header; /* Of the frame that is arriving. */
    uint32_t oldest_version, newest_version, peer_version;
    bool has_peer_settings;
    void (*on_stream)(struct stream *stream);
    void (*wake)(void *data);
    void *wake_data;
    const char *fault;
};

static const struct stream_handler no_handler;
static const char wrong_version[] = "a version that is not spoken here";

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
    if (stream->number)
        nghttp2_session_resume_data(stream->channel->http2, stream->number);
    wake(stream->channel);
}

static void on_output_changed(struct evbuffer *output, const struct evbuffer_cb_info *change,
                              void *stream)
{
    if (change->n_added)
        resume_output(stream);
}

static void stream_free(struct stream *stream)
{
    stream->closed = true;
    notify(stream, stream->handler->on_close);
    TAILQ_REMOVE(&stream->channel->streams, stream, link);
    stream->channel->stream_count--;
    bytes_free(&stream->output);
    bytes_free(&stream->replay);
    free(stream);
}

static struct stream *stream_new(struct channel *channel, uint64_t id)
{
    struct stream *stream = malloc(sizeof(*stream));
    if (!stream)
        return NULL;
    *stream = (struct stream){ .channel = channel, .id = id, .handler = &no_handler };
    TAILQ_INSERT_TAIL(&channel->streams, stream, link);
    channel->stream_count++;
    stream->output = evbuffer_new();
    stream->replay = id ? evbuffer_new() : NULL;
    if (!stream->output || (id && !stream->replay) ||
        !evbuffer_add_cb(stream->output, on_output_changed, stream)) {
        stream_free(stream);
        return NULL;
    }
    return stream;
}

static int refuse(struct channel *channel, const char *fault)
{
    channel->fault = channel->fault ?: fault;
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static ssize_t choose_frame_size(nghttp2_session *http2, uint8_t type, int32_t number,
                                 int32_t channel_window, int32_t stream_window, uint32_t max_bytes,
                                 void *channel)
{
    return MAX_FRAME_BYTES; /* nghttp2 cuts this down to the windows and the peer's limit. */
}

/* A frame that ends inside a piece of the buffer has that copied, which a guest is slow at. */
static size_t choose_frame_end(struct evbuffer *output, size_t room)
{
    struct evbuffer_iovec pieces[8];
    int count = MIN(evbuffer_peek(output, (ssize_t)room, NULL, pieces, ARRAY_LEN(pieces)),
                    (int)ARRAY_LEN(pieces));
    size_t len = 0, end = room;
    for (int i = 0; i < count && len + pieces[i].iov_len <= room; i++) {
        len += pieces[i].iov_len;
        if (pieces[i].iov_len >= MIN_SHARED_BYTES)
            end = len;
    }
    return end;
}

/* Then the peer has had over half of it, and so widens it once it has taken that in. */
static bool is_window_nearly_spent(nghttp2_session *http2, int32_t number)
{
    uint32_t whole =
        nghttp2_session_get_remote_settings(http2, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE);
    return whole == STREAM_WINDOW_BYTES &&
           nghttp2_session_get_stream_remote_window_size(http2, number) < MAX_FRAME_BYTES / 2;
}

static ssize_t offer_data(nghttp2_session *http2, int32_t number, uint8_t *unused, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *channel)
{
    const struct stream *stream = source->ptr;
    size_t waiting = evbuffer_get_length(stream->output);
    if (stream->is_attaching || (!waiting && !stream->ended))
        return NGHTTP2_ERR_DEFERRED;
    /* The window's last bytes would cut a piece too. */
    if (waiting > room && is_window_nearly_spent(http2, number))
        return NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (stream->ended && waiting <= room)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)(waiting <= room ? waiting : choose_frame_end(stream->output, room));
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

/* Large pieces are shared with the replay buffer, because a copy is slow in an emulated guest. */
static bool move_and_keep(struct stream *stream, struct evbuffer *to, size_t len)
{
    auto_bytes struct evbuffer *piece = evbuffer_new();
    if (!piece || !move_bytes(stream->output, piece, len))
        return false;
    if (len >= MIN_SHARED_BYTES) {
        if (evbuffer_add_buffer_reference(to, piece) < 0 ||
            evbuffer_add_buffer(stream->replay, piece) < 0)
            return false;
    } else if (len) {
        const void *bytes = evbuffer_pullup(piece, -1);
        if (!bytes || evbuffer_add(to, bytes, len) < 0 ||
            evbuffer_add(stream->replay, bytes, len) < 0)
            return false;
    }
    size_t kept = evbuffer_get_length(stream->replay);
    evbuffer_drain(stream->replay, kept - MIN(kept, (size_t)STREAM_WINDOW_BYTES));
    return true;
}

static int send_data(nghttp2_session *http2, nghttp2_frame *frame, const uint8_t *header,
                     size_t len, nghttp2_data_source *source, void *data)
{
    struct channel *channel = data;
    struct stream *stream = source->ptr;
    if (evbuffer_add(channel->output, header, FRAME_HEADER_BYTES) < 0)
        return refuse(channel, "out of memory");
    bool is_moved = stream->replay ? move_and_keep(stream, channel->output, len)
                                   : move_bytes(stream->output, channel->output, len);
    if (!is_moved)
        return refuse(channel, "out of memory");
    stream->sent_bytes += len;
    if (!stream_is_full(stream))
        notify(stream, stream->handler->on_room);
    return evbuffer_get_length(channel->output) < FULL_BYTES ? 0 : NGHTTP2_ERR_PAUSE;
}

/* Opens the stream on this connection, or answers the peer that has. */
static bool send_header(struct stream *stream)
{
    struct channel *channel = stream->channel;
    uint64_t value[] = { htole64(stream->id), htole64(stream->received_bytes) };
    nghttp2_nv header = { (uint8_t *)"s", (uint8_t *)value, 1, stream->id ? sizeof(value) : 0,
                          NGHTTP2_NV_FLAG_NO_INDEX };
    nghttp2_data_provider provider = { .source.ptr = stream, .read_callback = offer_data };
    if (channel->on_stream)
        return nghttp2_submit_response(channel->http2, stream->number, &header, 1, &provider) == 0;
    int32_t number = nghttp2_submit_request(channel->http2, NULL, &header, 1, &provider, stream);
    stream->number = MAX(number, 0);
    return number > 0;
}

static int on_header(nghttp2_session *http2, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t len, uint8_t flags, void *data)
{
    struct channel *channel = data;
    struct reader in = { { (const char *)value, len } };
    struct stream_header header;
    /* Without versions there are no ids, so a hostile opener cannot have its input kept. */
    if (channel->newest_version && read_u64(&in, &header.id) &&
        read_u64(&in, &header.received_bytes))
        channel->header = header;
    return 0;
}

/* Puts what the peer has not received back in front of the output. */
static int rewind_output(struct stream *stream, uint64_t received_bytes)
{
    size_t kept = evbuffer_get_length(stream->replay);
    if (received_bytes > stream->sent_bytes || stream->sent_bytes - received_bytes > kept)
        return refuse(stream->channel, "a stream was attached at an impossible offset");
    evbuffer_drain(stream->replay, kept - (size_t)(stream->sent_bytes - received_bytes));
    if (evbuffer_prepend_buffer(stream->output, stream->replay) < 0)
        return refuse(stream->channel, "out of memory");
    stream->sent_bytes = received_bytes;
    stream->is_attaching = false;
    resume_output(stream);
    return 0;
}

static struct stream *find_detached(struct channel *channel, uint64_t id)
{
    struct stream *stream;
    TAILQ_FOREACH(stream, &channel->streams, link)
        if (!stream->number && !stream->closed && stream->id == id)
            return stream;
    return NULL;
}

static int accept_stream(struct channel *channel, int32_t number, struct stream_header header)
{
    struct stream *detached = header.id ? find_detached(channel, header.id) : NULL;
    if (!detached && channel->stream_count >= MAX_STREAMS)
        return refuse(channel, "too many streams");
    struct stream *stream = detached ?: stream_new(channel, header.id);
    if (!stream)
        return refuse(channel, "out of memory");
    stream->number = number;
    if (nghttp2_session_set_stream_user_data(channel->http2, number, stream) != 0 ||
        !send_header(stream))
        return refuse(channel, "a stream could not be accepted");
    if (detached)
        return rewind_output(stream, header.received_bytes);
    /* The peer has had bytes from it, so it is one that has been closed here, and is not new. */
    if (header.received_bytes)
        stream_close(stream);
    else
        channel->on_stream(stream);
    return 0;
}

static int check_version(struct channel *channel, const nghttp2_settings *settings)
{
    if (channel->on_stream || !channel->newest_version || channel->has_peer_settings)
        return 0;
    channel->has_peer_settings = true;
    channel->peer_version = 0;
    for (size_t i = 0; i < settings->niv; i++)
        if (settings->iv[i].settings_id == SETTING_VERSION)
            channel->peer_version = settings->iv[i].value;
    if (channel->peer_version < channel->oldest_version ||
        channel->peer_version > channel->newest_version)
        return refuse(channel, wrong_version);
    return 0;
}

static int on_headers_frame(struct channel *channel, const nghttp2_headers *frame)
{
    struct stream_header header = channel->header;
    channel->header = (struct stream_header){ 0 };
    if (frame->cat == NGHTTP2_HCAT_REQUEST)
        return accept_stream(channel, frame->hd.stream_id, header);
    struct stream *stream =
        nghttp2_session_get_stream_user_data(channel->http2, frame->hd.stream_id);
    return stream && stream->is_attaching ? rewind_output(stream, header.received_bytes) : 0;
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame, void *data)
{
    struct channel *channel = data;
    uint8_t type = frame->hd.type;
    if (type == NGHTTP2_GOAWAY)
        return refuse(channel, "the peer gave up");
    if (type == NGHTTP2_SETTINGS)
        return check_version(channel, &frame->settings);
    if (type == NGHTTP2_HEADERS && on_headers_frame(channel, &frame->headers) != 0)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    struct stream *stream = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    if (stream && type == NGHTTP2_WINDOW_UPDATE)
        resume_output(stream);
    bool ends = (type == NGHTTP2_DATA || type == NGHTTP2_HEADERS) &&
                frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    /* The end is sent again on each connection. */
    if (stream && ends && !stream->peer_ended) {
        stream->peer_ended = true;
        notify(stream, stream->handler->on_end);
    }
    return 0;
}

static void acknowledge(struct stream *stream)
{
    if (stream->paused || !stream->unacknowledged_bytes)
        return;
    if (nghttp2_session_consume_stream(stream->channel->http2, stream->number,
                                       stream->unacknowledged_bytes) != 0)
        refuse(stream->channel, "out of memory");
    stream->unacknowledged_bytes = 0;
    wake(stream->channel);
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t number, const uint8_t *bytes,
                   size_t len, void *channel)
{
    /* The connection's window never closes, so that a paused stream holds up no other. */
    if (nghttp2_session_consume_connection(http2, len) != 0)
        return refuse(channel, "out of memory");
    struct stream *stream = nghttp2_session_get_stream_user_data(http2, number);
    if (!stream)
        return 0;
    if ((stream->unacknowledged_bytes += len) > STREAM_WINDOW_BYTES)
        return refuse(channel, "more data than the window allows");
    if (stream->channel->fault)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    stream->received_bytes += len;
    if (stream->handler->on_data)
        stream->handler->on_data(stream->owner, (struct span){ (const char *)bytes, len });
    acknowledge(stream);
    return 0;
}

static int on_stream_closed(nghttp2_session *http2, int32_t number, uint32_t code, void *channel)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(http2, number);
    if (stream)
        stream_free(stream);
    return 0;
}

static int on_invalid_frame(nghttp2_session *http2, const nghttp2_frame *frame, int code,
                            void *channel)
{
    return refuse(channel, nghttp2_strerror(code));
}

static int on_frame_sent(nghttp2_session *http2, const nghttp2_frame *frame, void *channel)
{
    return frame->hd.type == NGHTTP2_GOAWAY ? refuse(channel, "a malformed frame") : 0;
}

static int http2_new(struct channel *channel)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    int rc = nghttp2_session_callbacks_new(&callbacks);
    if (rc != 0)
        return rc;
    nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, choose_frame_size);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    rc = nghttp2_option_new(&options);
    if (rc == 0) {
        nghttp2_option_set_no_http_messaging(options, 1);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        /* A reset is how every stream ends here, and not the attack that this limit is for. */
        nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);
        if (channel->on_stream)
            rc = nghttp2_session_server_new2(&channel->http2, callbacks, channel, options);
        else
            rc = nghttp2_session_client_new2(&channel->http2, callbacks, channel, options);
        nghttp2_option_del(options);
    }
    nghttp2_session_callbacks_del(callbacks);
    return rc;
}

static int start_connection(struct channel *channel)
{
    const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW_BYTES },
        { NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_FRAME_BYTES },
        { SETTING_VERSION, channel->newest_version },
    };
    int rc = http2_new(channel);
    if (rc != 0)
        return rc;
    rc = nghttp2_submit_settings(channel->http2, 0, settings, ARRAY_LEN(settings));
    if (rc != 0)
        return rc;
    return nghttp2_session_set_local_window_size(channel->http2, 0, 0, NGHTTP2_MAX_WINDOW_SIZE);
}

struct channel *channel_new_versioned(void (*on_stream)(struct stream *stream), uint32_t oldest,
                                      uint32_t newest)
{
    struct channel *channel = malloc(sizeof(*channel));
    if (!channel)
        return NULL;
    *channel = (struct channel){ .output = evbuffer_new(),
                                 .oldest_version = oldest,
                                 .newest_version = newest,
                                 .on_stream = on_stream };
    TAILQ_INIT(&channel->streams);
    if (!channel->output || start_connection(channel) != 0) {
        channel_free(channel);
        return NULL;
    }
    return channel;
}

struct channel *channel_new(void (*on_stream)(struct stream *stream))
{
    return channel_new_versioned(on_stream, 0, 0);
}

void channel_restart(struct channel *channel)
{
    nghttp2_session_del(take_pointer(&channel->http2));
    evbuffer_drain(channel->output, evbuffer_get_length(channel->output));
    channel->header = (struct stream_header){ 0 };
    channel->has_peer_settings = false;
    if (start_connection(channel) != 0)
        refuse(channel, "out of memory");

    /* All are detached first, because one's callback may use another. */
    struct stream *stream, *next;
    TAILQ_FOREACH(stream, &channel->streams, link) {
        stream->number = 0;
        stream->unacknowledged_bytes = 0;
    }
    for (stream = TAILQ_FIRST(&channel->streams); stream; stream = next) {
        next = TAILQ_NEXT(stream, link);
        if (!stream->id || stream->closed) {
            stream_free(stream);
        } else if (!channel->on_stream && !channel->fault && !stream->number) {
            stream->is_attaching = true;
            if (!send_header(stream))
                refuse(channel, "out of memory");
        }
    }
}

void channel_close_detached(struct channel *channel)
{
    for (struct stream *stream = TAILQ_FIRST(&channel->streams), *next; stream; stream = next) {
        next = TAILQ_NEXT(stream, link);
        if (!stream->number)
            stream_free(stream);
    }
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    channel->wake = NULL;
    refuse(channel, "it is closed");
    for (struct stream *stream = TAILQ_FIRST(&channel->streams), *next; stream; stream = next) {
        next = TAILQ_NEXT(stream, link);
        stream_free(stream);
    }
    nghttp2_session_del(channel->http2);
    bytes_free(&channel->output);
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
    if (channel->fault == wrong_version)
        return fail(err, -EPROTONOSUPPORT, "it speaks version %u, and only %u to %u are supported",
                    channel->peer_version, channel->oldest_version, channel->newest_version);
    return channel->fault ? fail(err, -EPROTO, "%s", channel->fault) : 0;
}

int channel_receive(struct channel *channel, struct span bytes, struct error *err)
{
    if (channel->fault)
        return check(channel, 0, err);
    ssize_t result =
        nghttp2_session_mem_recv(channel->http2, (const uint8_t *)bytes.data, bytes.len);
    if (nghttp2_session_get_outbound_queue_size(channel->http2) > MAX_QUEUED_FRAMES)
        refuse(channel, "it reads none of its answers");
    wake(channel);
    return check(channel, result, err);
}

int channel_output(struct channel *channel, struct evbuffer **output, struct error *err)
{
    /* Past this, replies wait in nghttp2, which ends a connection that asks for too many. */
    ssize_t len = 0;
    const uint8_t *bytes;
    while (!channel->fault && evbuffer_get_length(channel->output) < FULL_BYTES &&
           (len = nghttp2_session_mem_send(channel->http2, &bytes)) > 0)
        if (evbuffer_add(channel->output, bytes, (size_t)len) < 0)
            refuse(channel, "out of memory");
    *output = channel->output;
    return check(channel, len, err);
}

struct stream *channel_open_with_id(struct channel *channel, uint64_t id)
{
    const struct stream *previous = TAILQ_LAST(&channel->streams, stream_list);
    struct stream *stream = channel->fault ? NULL : stream_new(channel, id);
    if (!stream)
        return NULL;
    /* It must not overtake those that are waiting to send again. */
    stream->is_attaching = id && previous && previous->is_attaching;
    if (!send_header(stream)) {
        stream_free(stream);
        return NULL;
    }
    wake(channel);
    return stream;
}

struct stream *channel_open(struct channel *channel)
{
    return channel_open_with_id(channel, 0);
}

void stream_encode(const struct stream *stream, struct buf *out)
{
    buf_add_u64(out, stream->id);
    buf_add_u64(out, stream->sent_bytes);
    buf_add_u64(out, stream->received_bytes);
    buf_add_u8(out, stream->ended);
    buf_add_u8(out, stream->peer_ended);
    bytes_encode(stream->replay, out);
    bytes_encode(stream->output, out);
}

struct stream *stream_decode(struct channel *channel, struct reader *in)
{
    uint64_t id;
    struct stream *stream = read_u64(in, &id) && id ? stream_new(channel, id) : NULL;
    if (!stream)
        return NULL;

    if (read_u64(in, &stream->sent_bytes) && read_u64(in, &stream->received_bytes) &&
        read_bool(in, &stream->ended) && read_bool(in, &stream->peer_ended) &&
        bytes_decode(in, stream->replay) && bytes_decode(in, stream->output))
        return stream;

    stream_free(stream);
    return NULL;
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
    if (stream->number &&
        nghttp2_submit_rst_stream(stream->channel->http2, 0, stream->number, NGHTTP2_CANCEL) != 0)
        refuse(stream->channel, "out of memory");
    wake(stream->channel);
}
