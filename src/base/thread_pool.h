/* Threads that come when there is work, and go when there has been none for a while. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

/* Something to do on another thread. It is a member, called `work`, of whatever that needs. */
struct work {
    STAILQ_ENTRY(work) link;
    void (*run)(struct work *work);
};

#define work_owner(pointer, type) ((type *)(void *)((char *)(pointer)-offsetof(type, work)))

/* False if every thread that there may be is busy. */
bool thread_pool_run(struct work *work);

/* The same, at a low priority, which any thread or process that the work starts would inherit. */
bool thread_pool_run_in_background(struct work *work);

size_t thread_pool_busy_count(void);

/* A thread of its own, which takes no signals. */
bool thread_spawn(void *(*run)(void *data), void *data);
