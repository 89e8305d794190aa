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
    bool has_kvm;
    struct event_base *loop;
    struct vmm vmm;
    struct channel *channel;
    struct channel_link *link;
    bool is_paused;
    uint64_t last_connection_us; /* A new client gets a moment to say what it wants. */
    /* Bytes to the guest and from it. The first two are as its gateway last reported them. */
    uint64_t gateway_bytes[2], port_bytes[2];
    bool keeps_running; /* After its lease has closed. Its disk is then worth a clean shutdown. */
    /* Set once, by the first reason to end. */
    bool is_ending;
    uint8_t failure;
    struct error reason;
    /* Set once, when the guest can no longer be asked anything. */
    bool guest_is_lost;
    int loss_code;
    struct error loss;
    bool has_lost_writes; /* It was to keep its files, and did not get to write them. */
};

extern struct supervisor supervisor;

/* Ends the machine, once the callback that calls this has returned. */
void supervisor_end(uint8_t failure, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The same for a machine that can no longer be asked anything. */
void supervisor_lose_guest(int code, const char *message);

struct usage supervisor_usage(void);

/* Starts the clocks of its lifetime and of its idleness. */
void supervisor_begin(const struct begin *begin);

/* Idleness is counted from the end of the last activity. */
void supervisor_begin_activity(void);
void supervisor_end_activity(void);

/* The process has nothing to do without its timers, so this aborts if memory runs out. */
struct event *timer_new(event_callback_fn callback, void *data);
void timer_set(struct event *timer, uint64_t ms);

/* adopter.c: all that the program does when it is started as an adopter. */
int adopter_run(const char *machine, const char *session);

/* boot.c: starts the VMM and sets the guest up. On failure, the machine is ending. */
bool boot_machine(void);

/*
 * template.c: turns a cold boot's configuration into a clone's, and first saves the template if the
 * cache lacks it. Keep `memory_fd` open for as long as the clone runs: others share it from here.
 */
int template_use(const struct paths *paths, struct vmm_config *config, char key[DIGEST_SIZE],
                 struct error *err);

/* guest.c: watches the VMM and opens the channel. */
int guest_connect(struct error *err);
void guest_disconnect(void);

/*
 * Drops the connection to the agent and opens a new one, without waiting. Commands and requests go
 * on where they were, and their timers keep running. Connections to the guest's ports are reset.
 */
void guest_reconnect(void);

/*
 * A request that has one reply. A guest that does not give it in time is lost. `on_reply` may be
 * NULL, and is not called if the machine ends first.
 */
void guest_ask(enum request_type type, struct span body,
               void (*on_reply)(void *owner, const struct reply *reply), void *owner);

/* The same, but it runs the loop until then. -EREMOTE if the guest says that it failed. */
int guest_ask_and_wait(enum request_type type, struct span body, struct error *err);

void guest_pause(void);

/* Undoes a pause and a freeze, and sets the guest's clock. */
void guest_wake(void);
