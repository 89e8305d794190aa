#include "support/fake_guest.h"

static struct fake_guest *opening;
static size_t accepted_count;

static void on_reply(void *data, const struct reply *reply)
{
    struct fake_owner *owner = data;
    if (!owner->call)
        abort();
    buf_printf(&owner->types, "%d", reply->type);
    if (reply->is_last)
        owner->call = NULL;
    else
        owner->output_bytes += reply->bytes.len;
}

static void on_guest_close(void *place)
{
    *(struct stream **)place = NULL;
}

static void on_stream(struct stream *stream)
{
    static const struct stream_handler handler = { .on_close = on_guest_close };
    if (accepted_count == FAKE_CALL_COUNT)
        return;
    struct stream **place = &opening->streams[accepted_count++];
    *place = stream;
    stream_own(stream, &handler, place);
}

void fake_guest_open(struct fake_guest *fake)
{
    static const enum request_type types[] = { REQUEST_PING, REQUEST_START, REQUEST_CONNECT };
    *fake = (struct fake_guest){ channel_new_versioned(NULL, OLDEST_AGENT_VERSION, AGENT_VERSION),
                                 channel_new_versioned(on_stream, AGENT_VERSION, AGENT_VERSION) };
    opening = fake;
    accepted_count = 0;
    for (size_t i = 0; i < FAKE_CALL_COUNT; i++)
        fake->owners[i].call = call_open(fake->host, types[i], (struct span){ "\1\0\0\0", 4 },
                                         on_reply, NULL, &fake->owners[i]);
    if (fake_guest_settle(fake) < 0 || accepted_count != FAKE_CALL_COUNT)
        abort();
}

void fake_guest_ping(struct fake_guest *fake)
{
    struct fake_owner *owner = &fake->owners[FAKE_PING];
    call_close(owner->call);
    fake_guest_settle(fake);
    accepted_count = FAKE_PING;
    owner->call = call_open(fake->host, REQUEST_PING, span_of(""), on_reply, NULL, owner);
    fake_guest_settle(fake);
}

void fake_guest_reconnect(struct fake_guest *fake)
{
    channel_restart(fake->host);
    channel_restart(fake->guest);
}

/* Returns how many bytes crossed, or the host's error. The guest's own errors are its business. */
static long carry(struct fake_guest *fake, struct channel *from, struct channel *to)
{
    struct error guest_err;
    struct evbuffer *output;
    int rc = channel_output(from, &output, from == fake->host ? &fake->err : &guest_err);
    size_t len = evbuffer_get_length(output);
    if ((rc < 0 && from == fake->host) || !len)
        return from == fake->host ? rc : 0;
    struct span bytes = { (const char *)evbuffer_pullup(output, -1), len };
    rc = channel_receive(to, bytes, to == fake->host ? &fake->err : &guest_err);
    evbuffer_drain(output, len);
    return rc < 0 && to == fake->host ? rc : (long)len;
}

int fake_guest_settle(struct fake_guest *fake)
{
    for (;;) {
        long sent = carry(fake, fake->host, fake->guest);
        long received = sent < 0 ? sent : carry(fake, fake->guest, fake->host);
        if (received < 0 || sent + received == 0)
            return (int)received;
    }
}

void fake_guest_close(struct fake_guest *fake)
{
    channel_free(fake->host);
    channel_free(fake->guest);
    for (size_t i = 0; i < FAKE_CALL_COUNT; i++) {
        if (fake->owners[i].call)
            abort();
        buf_free(&fake->owners[i].types);
    }
}
