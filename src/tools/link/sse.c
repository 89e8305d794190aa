#include "tools/link/sse.h"

#include "base/time.h"
#include "tools/link.h"
#include "tools/link/events.h"
#include "tools/link/failures.h"
#include "tools/link/headers.h"

#include <poll.h>
#include <pthread.h>

enum {
    /* How soon a wait notices that its request has been cancelled. */
    LOOK_EVERY_US = 100000
};

struct sse_waiter {
    LIST_ENTRY(sse_waiter) entry;
    struct rpc *rpc;
};

/* The lock guards all of it, and the answers of the waiters' requests. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    LIST_HEAD(, sse_waiter) waiters;
    bool is_started;
    char *message_url;
    struct error ending; /* Empty while it is open. */
} stream = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };

static void end_stream(const char *reason)
{
    pthread_mutex_lock(&stream.lock);
    if (stream.message_url)
        link_stop_accepting();
    if (!stream.ending.message[0])
        error_format(&stream.ending, 0, "%s", reason);
    pthread_cond_broadcast(&stream.has_changed);
    pthread_mutex_unlock(&stream.lock);
}

/* The operator's headers go to this URL too, so it must be of the same origin. */
static void take_message_url(const struct endpoint *endpoint, struct span text)
{
    auto_free char *reference = span_copy(text);
    auto_free char *url = reference ? url_resolve_in_origin(endpoint->url, reference) : NULL;
    if (!url) {
        end_stream("it wants its messages sent to another origin");
        return;
    }
    pthread_mutex_lock(&stream.lock);
    if (!stream.message_url)
        stream.message_url = take_pointer(&url);
    pthread_cond_broadcast(&stream.has_changed);
    pthread_mutex_unlock(&stream.lock);
}

static void take_message(struct span json)
{
    uint64_t id = client_receive(json);
    struct sse_waiter *waiter;
    pthread_mutex_lock(&stream.lock);
    LIST_FOREACH(waiter, &stream.waiters, entry)
        if (id && waiter->rpc->id == id && !waiter->rpc->answer.len)
            buf_add_span(&waiter->rpc->answer, json);
    pthread_cond_broadcast(&stream.has_changed);
    pthread_mutex_unlock(&stream.lock);
}

static void on_event(void *endpoint, struct span type, struct span text)
{
    if (span_is(type, "endpoint"))
        take_message_url(endpoint, text);
    /* Only this thread sets the URL. Without it, a request could not be answered. */
    else if (span_is(type, "message") && stream.message_url)
        take_message(text);
}

static bool on_bytes(struct post *post)
{
    bool is_read = events_read(post->data, buf_span(&post->answer), MAX_LINK_BYTES);
    buf_truncate(&post->answer, 0);
    return is_read;
}

static void *read_stream(void *data)
{
    const struct endpoint *endpoint = data;
    auto_with(events_free) struct events events = { .on_event = on_event, .data = data };
    auto_buf struct buf headers = { 0 };
    struct error err;
    auto_post struct post post = {
        .url = endpoint->url,
        .method = "GET",
        .accept = EVENT_STREAM_TYPE,
        .on_bytes = on_bytes,
        .data = &events,
    };
    int rc = headers_send(endpoint, NULL, &headers, &post, &err);
    if (post.status == 200)
        error_format(&err, 0, "its stream has ended");
    else if (rc == 0)
        error_format(&err, 0, "it answered %ld when asked for its stream", post.status);
    end_stream(err.message);
    return NULL;
}

/* With the lock held. It fails if nothing more can come for the request. */
static int await_change(const struct rpc *rpc, struct error *err)
{
    uint64_t now_us = monotonic_us();
    if (stream.ending.message[0])
        return fail(err, ERR_PEER_FAILED, "%s", stream.ending.message);
    if (now_us >= rpc->deadline_us)
        return fail(err, ERR_TIMED_OUT, "it did not answer in time");
    if (poll(&(struct pollfd){ rpc->cancel_fd, POLLIN, 0 }, 1, 0) > 0)
        return fail(err, ERR_CALLER_GONE, "it was cancelled");
    uint64_t until_us = MIN(now_us + LOOK_EVERY_US, rpc->deadline_us);
    struct timespec until = { (time_t)(until_us / 1000000), (long)(until_us % 1000000 * 1000) };
    pthread_cond_clockwait(&stream.has_changed, &stream.lock, CLOCK_MONOTONIC, &until);
    return 0;
}

static int start_stream(const struct endpoint *endpoint, struct error *err)
{
    pthread_t thread;
    int code = pthread_create(&thread, NULL, read_stream, (void *)endpoint);
    if (code)
        return fail_errno(err, -code, "cannot read its stream");
    pthread_detach(thread);
    stream.is_started = true;
    return 0;
}

int sse_connect(const struct endpoint *endpoint, const struct rpc *rpc, struct error *err)
{
    pthread_mutex_lock(&stream.lock);
    int rc = stream.is_started ? 0 : start_stream(endpoint, err);
    while (rc == 0 && (!stream.message_url || stream.ending.message[0]))
        rc = await_change(rpc, err);
    pthread_mutex_unlock(&stream.lock);
    return rc;
}

static int post_message(const struct endpoint *endpoint, struct rpc *rpc, struct error *err)
{
    auto_buf struct buf headers = { 0 };
    auto_post struct post post = { .url = stream.message_url };
    int rc = headers_send(endpoint, rpc, &headers, &post, err);
    rpc->was_sent = post.was_sent && !status_is_refusal(post.status);
    /* It has forgotten the MCP session. */
    if (post.status == 404)
        link_stop_accepting();
    if (rc == 0 && post.status / 100 != 2)
        return fail(err, ERR_PEER_FAILED, "it answered %ld", post.status);
    return rc;
}

int sse_send(const struct endpoint *endpoint, struct rpc *rpc, struct error *err)
{
    int rc = sse_connect(endpoint, rpc, err);
    if (rc < 0)
        return rc;
    /* The answer can come before the POST has ended. */
    struct sse_waiter waiter = { .rpc = rpc };
    pthread_mutex_lock(&stream.lock);
    LIST_INSERT_HEAD(&stream.waiters, &waiter, entry);
    pthread_mutex_unlock(&stream.lock);

    rc = post_message(endpoint, rpc, err);

    pthread_mutex_lock(&stream.lock);
    while (rc == 0 && rpc->id && !rpc->answer.len)
        rc = await_change(rpc, err);
    LIST_REMOVE(&waiter, entry);
    pthread_mutex_unlock(&stream.lock);
    if (!rpc->answer.len)
        return rc;
    rpc->was_sent = true;
    return 0;
}
