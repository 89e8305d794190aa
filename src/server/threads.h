/* Threads that come when there is work, and go when there has been none for a while. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

struct errand {
    STAILQ_ENTRY(errand) link;
    void (*run)(struct errand *errand);
};

#define errand_owner(pointer, type) ((type *)(void *)((char *)(pointer)-offsetof(type, errand)))

/* False if every thread that there may be is busy. */
bool threads_start(struct errand *errand);
size_t threads_busy_count(void);

/* A thread of its own, which takes no signals. */
bool thread_spawn(void *(*run)(void *data), void *data);

/* Errands for a thread that has an event loop. */
struct mailbox;
struct event_base;

struct mailbox *mailbox_new(struct event_base *loop);
void mailbox_post(struct mailbox *mailbox, struct errand *errand);
