/* One request to the agent, and its replies. Everything that a guest says passes through here. */
#pragma once

#include "channel/channel.h"
#include "protocol/agent.h"

struct reply {
    enum reply_type type;
    bool is_last;      /* The call is freed after this one. */
    uint8_t kind;      /* An enum failure or an enum ending. */
    uint8_t value;     /* An exit code or a signal. */
    struct span bytes; /* Output, or the text of a failure. */
};

struct agent_call;

/*
 * `on_reply` gets only replies that are well formed and in order, up to exactly one last, unless
 * the call is closed first. Any other reply ends the whole channel. NULL if it cannot be opened.
 */
struct agent_call *call_open(struct channel *channel, enum request_type type, struct span body,
                             void (*on_reply)(void *owner, const struct reply *reply),
                             void (*on_room)(void *owner), void *owner);

/* For its input, and to pause its replies. */
struct stream *call_stream(const struct agent_call *call);

/* It copes with NULL, and may be called from `on_reply`. */
void call_close(struct agent_call *call);

/* For a guest that is saved: what all calls share, and then each that is to go on afterwards. */
void calls_encode(struct buf *out);
bool calls_decode(struct reader *in);
void call_encode(const struct agent_call *call, struct buf *out);
struct agent_call *call_decode(struct channel *channel, struct reader *in,
                               void (*on_reply)(void *owner, const struct reply *reply),
                               void (*on_room)(void *owner), void *owner);
