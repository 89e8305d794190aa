/* The worker's end of its socket. If the host goes away or makes no sense, the worker exits. */
#pragma once

#include "base/reader.h"
#include "protocol/worker.h"

/* Add the body to the returned buffer, running no script meanwhile, and then end the message. */
struct buf *channel_begin(enum message_type type);
void channel_end(void);

void channel_flush(void);

/* While it is on, MSG_LOG is dropped. */
void channel_mute_logs(bool muted);

/* Flushes, and waits for a message. Its body lasts until the next one is received. */
enum message_type channel_receive(struct reader *body);

/* A metered worker does not exit by itself, but waits for the host to end it. */
void channel_set_metered(bool metered);

/* Flushes and exits. */
_Noreturn void channel_exit(void);

/* Tells the host and exits, without allocating. */
_Noreturn void channel_out_of_memory(void);

/* For what can only fail through a fault of ours. The host reports a crash. */
#define require(condition) ((condition) ? (void)0 : _exit(1))

static inline void require_memory(bool allocated)
{
    if (!allocated)
        channel_out_of_memory();
}
