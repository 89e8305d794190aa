#include "server/streams.h"

#include "api/dispatch.h"
#include "api/metrics.h"
#include "api/reply.h"
#include "base/time.h"
#include "channel/mailbox.h"
#include "server/lapsed_keys.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <poll.h>

enum {
    /* Of the loop. Streams have the last, so that many that wake together delay no new request. */
    PRIORITY_COUNT = 3,
    /* Before the loop looks for new requests again. */
    STREAM_EVENTS_AT_ONCE = 8,
    /* While its clients have left this much unread, a queue's streams make no more. */
    MAX_UNSENT_BYTES = 8 * 1024 * 1024,
    MAX_UNSENT_LARGE_BYTES = 1024 * 1024,
    /* Of the next request, from a client that does not wait for this one's answer. */
    MAX_EARLY_BYTES = 16 * 1024,
    CORES_FOR_EACH_TURN = 4,
    CHECK_KEYS_EVERY_SECONDS = 1
};

TAILQ_HEAD(stream_list, parked_stream);

/* A tenant has one for its agents and one for its deciders, and the same for large answers. */
struct turn_queue {
    LIST_ENTRY(turn_queue) link;
    const struct request_account *account;
    bool is_decider, is_large;
    struct stream_list producing, finishing; /* The second only write, or end. */
    size_t stream_count, turn_count, unsent_bytes;
};

struct parked_stream {
    TAILQ_ENTRY(parked_stream) all, link;
    struct work work, *on_end;
    struct connection *connection;
    struct turn_queue *queue;
    struct stream_list *list; /* The queue's, if it is waiting in one. */
    bool has_turn;            /* Then its request and its connection are a thread's. */
    struct event source_event, client_event;
    size_t unsent_bytes;

    /* Copies, for while it has its turn. */
    char key[OBJECT_ID_SIZE];
    enum stream_at_stop at_stop;
    int failure;
    struct error why;
};

static struct event_base *loop;
static struct service *service;
static struct mailbox *returns;
static struct stream_list streams = TAILQ_HEAD_INITIALIZER(streams);
static LIST_HEAD(, turn_queue) queues;
static size_t max_turns;

static struct turn_queue *queue_for(const struct request *r)
{
    struct turn_queue *queue;
    LIST_FOREACH(queue, &queues, link)
        if (queue->account == r->admission.account &&
            queue->is_decider == r->admission.is_decider && queue->is_large == r->stream.is_large)
            return queue;

    queue = malloc(sizeof(*queue));
    if (!queue)
        abort();
    *queue = (struct turn_queue){ .account = r->admission.account,
                                  .is_decider = r->admission.is_decider,
                                  .is_large = r->stream.is_large,
                                  .producing = TAILQ_HEAD_INITIALIZER(queue->producing),
                                  .finishing = TAILQ_HEAD_INITIALIZER(queue->finishing) };
    LIST_INSERT_HEAD(&queues, queue, link);
    return queue;
}

static void on_turn_over(struct work *work);

static void take_turn(struct work *work)
{
    dispatch_stream(work_owner(work, struct parked_stream)->connection);
    work->run = on_turn_over;
    mailbox_post(returns, work);
}

static struct parked_stream *next_in(const struct turn_queue *queue)
{
    size_t max_bytes = queue->is_large ? MAX_UNSENT_LARGE_BYTES : MAX_UNSENT_BYTES;
    if (queue->turn_count >= (queue->is_large ? 1 : max_turns))
        return NULL;
    if (!TAILQ_EMPTY(&queue->finishing))
        return TAILQ_FIRST(&queue->finishing);
    return queue->unsent_bytes < max_bytes ? TAILQ_FIRST(&queue->producing) : NULL;
}

static void leave_list(struct parked_stream *stream)
{
    if (stream->list)
        TAILQ_REMOVE(stream->list, stream, link);
    stream->list = NULL;
}

/* One that did not have to wait for its source is a bulk transfer, which gives way to requests. */
static bool start_turn(struct parked_stream *stream)
{
    bool is_bulk = stream->connection->request->stream.need != STREAM_NEEDS_SOURCE;
    stream->work.run = take_turn;
    return is_bulk ? thread_pool_run_in_background(&stream->work) : thread_pool_run(&stream->work);
}

/* If there is no thread, the next check of the keys tries again. */
static void give_turns(struct turn_queue *queue)
{
    for (struct parked_stream *stream; (stream = next_in(queue));) {
        if (!start_turn(stream))
            return;
        leave_list(stream);
        stream->has_turn = true;
        queue->turn_count++;
    }
}

static void await_turn(struct parked_stream *stream)
{
    struct request *r = stream->connection->request;
    event_del(&stream->source_event);
    event_del(&stream->client_event);
    leave_list(stream);
    if (stream->failure)
        r->stream.failure = fail(&r->err, stream->failure, "%s", stream->why.message);

    bool produces = !stream->failure && r->stream.need != STREAM_NEEDS_CLIENT;
    stream->list = produces ? &stream->queue->producing : &stream->queue->finishing;
    TAILQ_INSERT_TAIL(stream->list, stream, link);
    give_turns(stream->queue);
}

static void cut(struct parked_stream *stream, int error, const char *message)
{
    if (stream->failure)
        return;
    stream->failure = fail(&stream->why, error, "%s", message);
    if (!stream->has_turn)
        await_turn(stream);
}

static void on_source(int fd, short events, void *stream)
{
    await_turn(stream);
}

static void on_client_writable(int fd, short events, void *stream)
{
    if (events & EV_TIMEOUT)
        cut(stream, ERR_CALLER_GONE, "the client has stopped reading");
    else
        await_turn(stream);
}

static void on_client_readable(int fd, short events, void *data)
{
    struct parked_stream *stream = data;
    struct connection *connection = stream->connection;
    char bytes[MAX_EARLY_BYTES];
    ssize_t count = transport_read(&connection->transport, bytes, sizeof(bytes));
    if (count > 0)
        buf_add(&connection->input, bytes, (size_t)count);
    if (connection->input.failed || (count <= 0 && count != -EAGAIN))
        cut(stream, ERR_CALLER_GONE, "the client has gone");
    else if (connection->input.len >= MAX_EARLY_BYTES)
        event_del(&stream->client_event);
}

static bool watch(struct event *event, int fd, short events, event_callback_fn callback,
                  struct parked_stream *stream, uint64_t until_us)
{
    uint64_t us = until_us - MIN(until_us, monotonic_us());
    struct timeval time = { (time_t)(us / 1000000), (suseconds_t)(us % 1000000) };
    event_assign(event, loop, fd, events, callback, stream);
    event_priority_set(event, PRIORITY_COUNT - 1);
    return event_add(event, until_us == NEVER ? NULL : &time) == 0;
}

static bool await_client(struct parked_stream *stream)
{
    const struct connection *connection = stream->connection;
    const struct transport *transport = &connection->transport;
    return watch(&stream->client_event, transport->fd,
                 transport->wanted == POLLOUT ? EV_WRITE : EV_READ, on_client_writable, stream,
                 monotonic_us() + connection_write_patience_us(connection));
}

static bool await_source(struct parked_stream *stream)
{
    const struct connection *connection = stream->connection;
    const struct request_stream *state = &connection->request->stream;
    if (!watch(&stream->source_event, state->fd, EV_READ, on_source, stream, state->wake_us))
        return false;
    return connection->input.len >= MAX_EARLY_BYTES ||
           watch(&stream->client_event, connection->transport.fd, EV_READ | EV_PERSIST,
                 on_client_readable, stream, NEVER);
}

static void cut_if_stopping(struct parked_stream *stream)
{
    if (stream->at_stop == STOP_ENDS_STREAM && service_is_shutting_down(service))
        cut(stream, ERR_SHUTTING_DOWN, "the server is stopping");
}

static void park(struct parked_stream *stream)
{
    const struct request *r = stream->connection->request;
    stream->queue = queue_for(r);
    stream->queue->stream_count++;
    /* All of a spool counts, because its file stays whole until the end. */
    stream->unsent_bytes = stream->connection->output.len + r->stream.spool.size;
    stream->queue->unsent_bytes += stream->unsent_bytes;
    /* Its answer is whole, so a stop gives its client the time to take that. */
    if (r->stream.result <= STREAM_IS_COMPLETE)
        stream->at_stop = STOP_AWAITS_STREAM;

    if (stream->failure || r->stream.need == STREAM_NEEDS_TURN)
        await_turn(stream);
    else if (!(r->stream.need == STREAM_NEEDS_CLIENT ? await_client(stream) : await_source(stream)))
        cut(stream, -ENOMEM, "out of memory");
    cut_if_stopping(stream);
}

static void on_turn_over(struct work *work)
{
    struct parked_stream *stream = work_owner(work, struct parked_stream);
    struct turn_queue *queue = stream->queue;
    stream->has_turn = false;
    queue->turn_count--;
    queue->stream_count--;
    queue->unsent_bytes -= stream->unsent_bytes;
    if (stream->connection->request) {
        park(stream);
    } else {
        TAILQ_REMOVE(&streams, stream, all);
        open_stream_count--;
        stream->on_end->run(stream->on_end);
        free(stream);
    }

    give_turns(queue);
    if (!queue->stream_count) {
        LIST_REMOVE(queue, link);
        free(queue);
    }
}

void streams_adopt(struct connection *connection, struct work *on_end)
{
    const struct request *r = connection->request;
    struct parked_stream *stream = malloc(sizeof(*stream));
    if (!stream)
        abort();
    *stream = (struct parked_stream){ .on_end = on_end,
                                      .connection = connection,
                                      .at_stop = r->stream.at_stop };
    COPY_TEXT(stream->key, r->caller.key.id);
    event_assign(&stream->source_event, loop, -1, 0, NULL, NULL);
    event_assign(&stream->client_event, loop, -1, 0, NULL, NULL);
    TAILQ_INSERT_TAIL(&streams, stream, all);
    open_stream_count++;
    park(stream);
}

static void on_key_lapsed(const char *key, int error, const char *message)
{
    struct parked_stream *stream;
    TAILQ_FOREACH(stream, &streams, all)
        if (strcmp(stream->key, key) == 0)
            cut(stream, error, message);
}

static void on_check_time(int fd, short events, void *data)
{
    struct turn_queue *queue;
    LIST_FOREACH(queue, &queues, link)
        give_turns(queue);

    struct buf keys = { 0 };
    const char *last = "";
    struct parked_stream *stream;
    TAILQ_FOREACH(stream, &streams, all) {
        if (strcmp(stream->key, last) != 0)
            buf_add(&keys, stream->key, sizeof(stream->key));
        last = stream->key;
    }
    lapsed_keys_find(service, &keys, returns, on_key_lapsed);
}

int streams_create_loop(struct event_base **out, struct error *err)
{
    struct event_config *config = event_config_new();
    if (!config)
        return fail_memory(err);

    event_config_set_max_dispatch_interval(config, NULL, STREAM_EVENTS_AT_ONCE, PRIORITY_COUNT - 1);
    *out = event_base_new_with_config(config);
    event_config_free(config);
    if (!*out || event_base_priority_init(*out, PRIORITY_COUNT) < 0)
        return fail_errno(err, -errno, "cannot start");
    return 0;
}

int streams_set_up(struct event_base *own_loop, struct service *own_service, struct error *err)
{
    static struct event *check_timer;
    loop = own_loop;
    service = own_service;
    max_turns = (size_t)MAX(sysconf(_SC_NPROCESSORS_ONLN) / CORES_FOR_EACH_TURN, 1L);
    returns = mailbox_new(loop);
    check_timer = event_new(loop, -1, EV_PERSIST, on_check_time, NULL);
    if (!returns || !check_timer ||
        event_add(check_timer, &(struct timeval){ CHECK_KEYS_EVERY_SECONDS }) < 0)
        return fail_memory(err);
    return 0;
}

void streams_begin_stop(void)
{
    struct parked_stream *stream;
    TAILQ_FOREACH(stream, &streams, all)
        cut_if_stopping(stream);
}

void streams_cut_all(void)
{
    struct parked_stream *stream;
    TAILQ_FOREACH(stream, &streams, all)
        cut(stream, ERR_CALLER_GONE, "the client has gone");
}

bool streams_are_awaited(void)
{
    const struct parked_stream *stream;
    TAILQ_FOREACH(stream, &streams, all)
        if (stream->at_stop != STOP_LEAVES_STREAM)
            return true;
    return false;
}
