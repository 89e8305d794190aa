/* A stream joined to a command, or to a connection inside the guest. */
#pragma once

#include "channel/link.h"
#include "guest/wire.h"

/* Each takes the stream over, and answers on it. `input` came with the request. */
void job_start(struct event_base *loop, struct stream *stream, uint32_t id,
               const struct start *start, struct span input);
void job_connect(struct event_base *loop, struct stream *stream, uint16_t port, struct span input);

void job_signal(uint32_t id, int signal_number);
void job_resize(uint32_t id, struct terminal_size size);

/* Collects every child that has ended, orphans too. */
void jobs_reap(void);

/* A FAILED reply. */
void reply_failure(struct stream *stream, const char *message);
