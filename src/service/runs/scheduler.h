/*
 * A scheduler is one thread with an event loop, which drives runs. It waits for the store and for
 * nothing else, and stores together all that has happened since it last did. A paused run is only
 * its rows.
 *
 * A tenant has one scheduler for as long as it has anything under way, and has that to itself
 * unless too many tenants are busy. So what one tenant's runs cost is never in the way of
 * another's.
 *
 * A run's row names its ledger before any tool is started for it. So after a crash, a row without a
 * ledger has had no effect and is begun again, and a row with one is resumed.
 */
#pragma once

#include "service/runs/attempt.h"
#include "tools/command.h"

#include <semaphore.h>

/* Which thread is running the loop. */
enum driver {
    DRIVER_NONE, /* There is nothing to do, or to look for. */
    DRIVER_OWN_THREAD,
    DRIVER_CALLER
};

struct scheduler {
    struct context context;
    const struct tenant *only_tenant; /* NULL on a server. */
    size_t assignment_count;          /* With the pool's lock. */

    struct event_base *loop;
    struct mailbox *mailbox;
    struct event *runtime_event, *save_timer, *poll_timer;
    cordon_runtime *runtime;
    struct tool_runner tool_runner;

    TAILQ_HEAD(, attempt) attempts;
    struct buf followed; /* With `only_tenant`, the ids of the runs that it is to take up. */
    bool is_stopping, drains;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    enum driver driver;
    struct work work; /* For its stop. */
    sem_t stopped;
};

/* Which scheduler a tenant has. It lasts until its last attempt and its last request have ended. */
struct assignment {
    LIST_ENTRY(assignment) link;
    char tenant[NAME_SIZE];
    struct scheduler *scheduler;
    size_t use_count; /* With the pool's lock. */
    struct work work; /* For a poll. */
    atomic_bool is_poll_posted;
    bool has_backlog; /* A queued run waits for room in a quota. */
};

/* ---- For any thread: pool.c ----------------------------------------------------------------- */

int assignment_acquire(struct service *service, const char *tenant, struct assignment **out,
                       struct error *err);
void assignment_release(struct assignment **assignment);

#define auto_assignment auto_with(assignment_release)

/* Has its scheduler take up the tenant's stored runs that are ready. */
void assignment_poll(struct assignment *assignment);

/* Whether the process that a row names as its owner is still running its schedulers. */
bool scheduler_is_alive(const struct service *service, struct span owner);

/* ---- For any thread: driver.c --------------------------------------------------------------- */

/* It lasts as long as the process, since a late request may still post to it. */
int scheduler_start(struct scheduler *scheduler, struct service *service,
                    const struct tenant *only_tenant, struct error *err);
void scheduler_stop(struct scheduler *scheduler, bool drains);
void scheduler_await_stop(struct scheduler *scheduler);

void scheduler_post(struct scheduler *scheduler, struct work *work);

/* It takes a new run, which has its load and its assignment. Its watches hear how it goes. */
void scheduler_submit(struct attempt *attempt);

int scheduler_follow(struct service *service, const struct caller *caller, const char *id,
                     struct error *err);
int scheduler_cancel(struct service *service, const struct caller *caller, const char *id,
                     struct error *err);

/* ---- For the loop: scheduler.c -------------------------------------------------------------- */

struct attempt *scheduler_find(struct scheduler *scheduler, struct span id);

/* It takes the attempt. */
void scheduler_begin(struct scheduler *scheduler, struct attempt *attempt);

/* Aborts an attempt, and stores how it has ended. It may have paused just now. */
void scheduler_abort(struct scheduler *scheduler, struct attempt *attempt);

/* Ends each of a tenant's attempts as soon as it has no call under way. Their runs stay. */
void scheduler_put_off(struct scheduler *scheduler, const char *tenant);

/* Stores what is due, and drops the rest. */
void scheduler_drop_all(struct scheduler *scheduler);

void scheduler_on_runtime(int fd, short events, void *scheduler);
void scheduler_on_save_time(int fd, short events, void *scheduler);
void scheduler_on_answered(cordon_call *call);

/* ---- For the loop: queue.c ------------------------------------------------------------------ */

enum {
    /* For what another process has decided, and for what has expired. */
    POLL_EVERY_MS = 250
};

/* Takes up a tenant's stored runs that are ready, or holds them all if it is suspended. */
void queue_poll(struct assignment *assignment);

/* With `only_tenant`, the scheduler polls by itself. */
void queue_on_poll_time(int fd, short events, void *scheduler);

void queue_follow(struct scheduler *scheduler, const char *id);

/* Queues its run again, for whichever scheduler is next asked about it. */
void queue_give_back(struct scheduler *scheduler, const struct attempt *attempt);

/* Logs the cancellation of a run, and ends that unless it has ended. */
int queue_cancel(struct scheduler *scheduler, const char *tenant, const char *id, const char *actor,
                 struct error *err);
