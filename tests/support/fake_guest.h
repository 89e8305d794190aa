/* The supervisor's side of a channel, with calls open, and a guest that says whatever it is given.
 */
#pragma once

#include "sandbox/supervisor/call.h"

enum fake_call {
    FAKE_PING,
    FAKE_START,
    FAKE_CONNECT,
    FAKE_CALL_COUNT
};

struct fake_owner {
    struct agent_call *call; /* NULL after its last reply. */
    struct buf types;        /* Of its replies, as digits. */
    size_t output_bytes;
};

struct fake_guest {
    struct channel *host, *guest;
    struct fake_owner owners[FAKE_CALL_COUNT];
    struct stream *streams[FAKE_CALL_COUNT]; /* The guest's ends. NULL once closed. */
    struct error err;
};

void fake_guest_open(struct fake_guest *fake);

/* Replaces the first call by a new one. */
void fake_guest_ping(struct fake_guest *fake);

/* Drops the connection, with all that is on its way. */
void fake_guest_reconnect(struct fake_guest *fake);

/* Carries bytes both ways until neither side has more. Returns the host's verdict. */
int fake_guest_settle(struct fake_guest *fake);

/* Aborts unless every call has then had exactly one last reply. */
void fake_guest_close(struct fake_guest *fake);
