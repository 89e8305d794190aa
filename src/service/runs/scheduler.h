/*
 * The scheduler has every run that is under way in this process. It is one event loop, which waits
 * for the store and for nothing else, and stores together all that has happened since it last did.
 * A paused run is only its rows.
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
    const struct tenant *only_tenant; /* NULL if it takes up every tenant's runs. */
    int owner_lock_fd;                /* It shows other processes that this owner is alive. */

    struct event_base *loop;
    struct mailbox *mailbox;
    struct event *runtime_event, *save_timer, *poll_timer;
    cordon_runtime *runtime;
    struct tool_runner tool_runner;

    TAILQ_HEAD(, attempt) attempts;
    struct buf followed; /* With `only_tenant`, the ids of the runs that it is to take up. */
    bool has_backlog;    /* A queued run waits for room in a quota. */
    bool is_stopping, drains;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    enum driver driver;
    struct work poll_work, stop_work;
    atomic_bool is_poll_posted;
    sem_t stopped;
};

/* ---- For any thread: driver.c --------------------------------------------------------------- */

/* It takes a new run, whose load has been admitted. Its watches hear how it goes. */
void scheduler_submit(struct scheduler *scheduler, struct attempt *attempt);

int scheduler_follow(struct scheduler *scheduler, const struct caller *caller, const char *id,
                     struct error *err);
int scheduler_cancel(struct scheduler *scheduler, const struct caller *caller, const char *id,
                     struct error *err);

/* Whether the process that a row names as its owner is still running its scheduler. */
bool scheduler_is_alive(const struct service *service, struct span owner);

/* ---- For the loop: scheduler.c -------------------------------------------------------------- */

struct attempt *scheduler_find(struct scheduler *scheduler, struct span id);

/* It takes the attempt. */
void scheduler_begin(struct scheduler *scheduler, struct attempt *attempt);

/* Aborts an attempt, and stores how it has ended. It may have paused just now. */
void scheduler_abort(struct scheduler *scheduler, struct attempt *attempt);

/* Stores what is due, and drops the rest. */
void scheduler_drop_all(struct scheduler *scheduler);

void scheduler_on_runtime(int fd, short events, void *scheduler);
void scheduler_on_save_time(int fd, short events, void *scheduler);
void scheduler_on_answered(cordon_call *call);

/* ---- For the loop: queue.c ------------------------------------------------------------------ */

/* Takes up the stored runs that are ready. */
void queue_on_poll_time(int fd, short events, void *scheduler);

void queue_follow(struct scheduler *scheduler, const char *id);
void queue_unfollow(struct scheduler *scheduler, const char *id);

/* Queues its run again, for whichever scheduler is next asked about it. */
void queue_give_back(struct scheduler *scheduler, const struct attempt *attempt);

/* Logs the cancellation of a run, and ends that unless it has ended. */
int queue_cancel(struct scheduler *scheduler, const char *tenant, const char *id, const char *actor,
                 struct error *err);
