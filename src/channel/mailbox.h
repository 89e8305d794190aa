/* Work for a thread that has an event loop. Any thread may post to it. */
#pragma once

#include "base/thread_pool.h"

struct mailbox;
struct event_base;

/* It lasts as long as the process. NULL if memory has run out. */
struct mailbox *mailbox_new(struct event_base *loop);
void mailbox_post(struct mailbox *mailbox, struct work *work);
bool mailbox_is_empty(struct mailbox *mailbox);
