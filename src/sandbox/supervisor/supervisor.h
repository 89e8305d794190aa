/* What the supervisor's files share. One process serves one machine, so there is one of these. */
#pragma once

#include "blobs/paths.h"
#include "channel/link.h"
#include "protocol/supervisor.h"
#include "sandbox/supervisor/call.h"
#include "sandbox/vmm/machine_name.h"
#include "sandbox/vmm/vmm.h"

struct supervisor {
    const char *id;
    struct machine_name name;
    struct boot boot;
    struct vmm_config config;
    struct buf fingerprint;
    struct saved_memory source; /* What its guest was restored from, if anything. */
    struct event_base *loop;
    struct vmm vmm;
    struct channel *channel;
    struct channel_link *link;
    bool is_halted;              /* Its vCPUs do not run. */
    bool is_suspended;           /* Nor do any of its processes but the agent. */
    uint64_t last_connection_us; /* A new client gets a moment to say what it wants. */
    /* Bytes to the guest and from it. The first two are as its gateway last reported them. */
    uint64_t gateway_bytes[2], port_bytes[2];
    bool keeps_running; /* After its lease has closed. Its disk is then worth a clean shutdown. */
    /* Set once, by the first reason to end. */
    bool is_ending;
    uint8_t failure;
    struct error reason;
    bool is_paused; /* Its disk has a memory image, so its guest must never run again. */
    /* Set once, when the guest can no longer be asked anything. */
    bool guest_is_lost;
    int loss_code;
    struct error loss;
    bool has_lost_writes; /* It was to keep its files, and did not get to write them. */
};

extern struct supervisor supervisor;

/* Ends the machine, once the callback that calls this has returned. */
void supervisor_end(uint8_t failure, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The same for one that has been saved. */
void supervisor_end_paused(const char *reason);

/* The same for a machine that can no longer be asked anything. */
void supervisor_lose_guest(int code, const char *message);

struct usage supervisor_usage(void);

void supervisor_begin(const struct begin *begin);

/* Runs the loop until something has happened, or until that time on the monotonic clock. */
void supervisor_run_once(uint64_t deadline_us);

/* The process has nothing to do without its timers, so this aborts if memory runs out. */
struct event *timer_new(event_callback_fn callback, void *data);
void timer_set(struct event *timer, uint64_t ms);

/* adopter.c: all that the program does when it is started as an adopter. */
int adopter_run(const char *machine, const char *session);

/* guest.c: watches the VMM, and creates the channel. The second connects that too. */
int guest_watch(struct error *err);
int guest_connect(struct error *err);
void guest_disconnect(void);

/*
 * Drops the connection to the agent and opens a new one, without waiting. Commands and requests go
 * on where they were, and their timers keep running. Connections to the guest's ports are reset.
 */
void guest_reconnect(void);
bool guest_is_reconnecting(void);

/*
 * A request that has one reply. A guest that does not give it in time is lost. `on_reply` may be
 * NULL, and is not called if the machine ends first.
 */
void guest_ask(enum request_type type, struct span body,
               void (*on_reply)(void *owner, const struct reply *reply), void *owner);

/* The same, but it runs the loop until then. -EREMOTE if the guest says that it failed. */
int guest_ask_and_wait(enum request_type type, struct span body, struct error *err);

/* The same, and it adds the bytes of a RESULT. */
int guest_ask_for_result(enum request_type type, struct span body, struct buf *result,
                         struct error *err);

/* Runs a program that is no command, and the loop. Returns 0 if it succeeds, or -ETIMEDOUT. */
int guest_run(struct span arguments, uint64_t deadline_us);

/* Adds the time and a new seed, with which SET_UP and RESUME end. */
int guest_encode_renewal(struct buf *out, struct error *err);

void guest_halt(void);

/* Undoes a halt, a freeze and a suspension, and sets the guest's clock. */
void guest_wake(void);
