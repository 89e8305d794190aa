/*
 * One attempt at a script, with no socket or process in it: bytes from the worker go in, and bytes
 * for the worker and events for the application come out. runtime.c does the rest.
 */
#pragma once

#include "base/error.h"
#include "script/functions.h"
#include "script/ledger.h"
#include "script/storage.h"
#include "script/token.h"
#include "store/ledgers.h"

#define CODE_ABORTED "RUN_ABORTED"
#define CODE_BRIDGE_LIMIT "RUN_BRIDGE_LIMIT"
#define CODE_CALL_DENIED "RUN_CALL_DENIED"
#define CODE_CONCURRENCY_LIMIT "RUN_CONCURRENCY_LIMIT"
#define CODE_CPU_LIMIT "RUN_CPU_LIMIT"
#define CODE_DETACHED "RUN_DETACHED_BRIDGE_REQUEST"
#define CODE_ERROR "RUN_ERROR"
#define CODE_HOST_BRIDGE "RUN_HOST_BRIDGE_ERROR"
#define CODE_HOST_FUNCTION "RUN_HOST_FUNCTION_ERROR"
#define CODE_IN_PROGRESS "RUN_IN_PROGRESS"
#define CODE_MEMORY_LIMIT "RUN_MEMORY_LIMIT"
#define CODE_PROTOCOL "RUN_PROTOCOL_ERROR"
#define CODE_SERIALIZATION "RUN_SERIALIZATION_ERROR"
#define CODE_SOURCE_TOO_LARGE "RUN_SOURCE_TOO_LARGE"
#define CODE_TIMEOUT "RUN_TIMEOUT"
#define CODE_USER_SOURCE "RUN_USER_SOURCE_ERROR"
#define CODE_WORKER_CRASHED "RUN_WORKER_CRASHED"

#define ABORTED_MESSAGE "The run was aborted."

enum run_phase {
    RUN_CLAIMING, /* Another attempt holds this stored run. */
    RUN_GREETING, /* MSG_START is written, and no worker has said that it is jailed. */
    RUN_BUSY,     /* The worker's turn. */
    RUN_IDLE,     /* Our turn. */
    RUN_BLOCKED,  /* Our turn, and the worker takes nothing but the answer to its last call. */
    RUN_ENDED,
};

/* What a pause gives the application. */
enum pause_token {
    PAUSE_GIVES_HANDLE,
    PAUSE_GIVES_SEALED_LEDGER,
    /* In base64url, for a package to put in a store on a thread that may wait for the disk. */
    PAUSE_GIVES_BARE_LEDGER,
};

struct resolution {
    char *id, *value;
    enum cordon_decision decision;
};

struct cordon_run {
    struct ledger ledger;
    enum run_phase phase;
    char id[2 * RUN_ID_BYTES + 1];

    /* The caller's options. */
    struct cordon_limits limits;
    uint64_t max_age_ms, max_history_bytes;
    struct functions functions;
    struct function loader;
    struct buf secret_bytes, secrets; /* The second holds spans of the first. */
    bool has_reusable_tokens, used_functions_may_be_missing;
    void *data;

    /* A resume: what it offers to be compared with the ledger, and what it decides. */
    struct spec offered;
    bool source_offered;
    struct buf resolutions;
    struct buf sealed_ledger; /* From a self-contained token, which is in `token` for now. */
    uint64_t sealed_expires_ms;

    /* Until it is live, a run only repeats its ledger, and changes nothing. */
    bool live;
    size_t replay_at, replay_end;

    uint64_t deadline_us;
    uint64_t clock_origin_us; /* The monotonic time at which the run's clock would have read 0. */
    uint64_t turn_end_us, timer_due_us; /* On the run's clock. */
    uint64_t clock_stop_us;             /* That clock goes no further in this attempt. */
    uint64_t next_retry_us;             /* Monotonic. */

    /* Unless the code is NULL, it only waits for the answers to its calls, and then stops so. */
    struct {
        const char *code, *message;
    } suspension;

    /* What the worker has said since the script's body ended. */
    uint64_t delay_end_us; /* On the run's clock. No call starts until it is zero again. */
    uint8_t ending;        /* An enum wire_ending. */
    bool has_given_up;     /* On any call. */

    struct buf to_worker, from_worker;
    uint32_t calls_seen;
    uint32_t calls_linked;            /* Those that run_link_retries() has seen. */
    const cordon_call *answered_call; /* The one that began the worker's turn, if any did. */
    size_t console_bytes, console_wire_bytes;

    enum pause_token pause_token;
    cordon_store *store; /* Without the caller's, NULL until the default store is needed. */
    uint64_t stored_expires_ms;
    run_claim claim;
    struct handle handle;
    struct buf handle_text;
    append_hook *append_hook; /* May be NULL. */
    uint32_t stored_parts;
    size_t stored_records;

    /* The outcome, and how much of it the application has been told. */
    struct cordon_result result;
    bool closed; /* No attempt will follow this one. */
    struct record *failure;
    struct buf token, logs, interruptions, already_resolved, json;
    size_t logs_told;
    bool end_told;

    /* Whoever drives the run. It hears of each change that the application makes. */
    void *driver;
    bool is_metered; /* The driver reads the CPU time of its worker at the end. */
    void (*changed)(cordon_run *run);
    int (*open_default_store)(cordon_run *run, cordon_store **store, struct error *err);
};

/* ---- run.c ---------------------------------------------------------------------------------- */

/* Copies the options. run_begin() then starts the run, or ends it if it is refused. */
int run_new(const struct cordon_run_options *options, cordon_run **out, struct error *err);
void run_begin(cordon_run *run, const struct cordon_run_options *options);
void run_destroy(cordon_run *run);

/* Adds to the ledger. False if the run has ended, which a failure here also causes. */
bool run_record(cordon_run *run, const struct record *record);

/* For the source and each module: NULL if it may be compiled, or else the error's code. */
const char *run_check_source(const cordon_run *run, struct span name, struct span source,
                             struct error *err);

/* Gives a call that has just entered the ledger its run and its function. */
void run_adopt_call(cordon_run *run, cordon_call *call);

/* ---- outcome.c: each ends the run, and does nothing if it has ended ------------------------- */

void run_complete(cordon_run *run, struct span value);
void run_pause(cordon_run *run);

/* The run has failed. Unless it was still replaying, a store keeps that for good. */
void run_fail(cordon_run *run, const char *code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void run_fail_with(cordon_run *run, const struct record *failure);

/* Only this attempt has failed, through no fault of the script: the run stays resumable. */
void run_stop(cordon_run *run, const char *code, const char *message);
void run_out_of_memory(cordon_run *run);

/* Reports the outcome that the ledger already has. */
void run_repeat(cordon_run *run);

/* Fills in the logs and the calls, as they stand. */
void run_report(const cordon_run *run, struct cordon_result *result);

/* ---- storage.c ------------------------------------------------------------------------------ */

struct span run_stored_id(const cordon_run *run);

/* Gives the run the default store, unless it has one. */
int run_find_store(cordon_run *run, struct error *err);

/* Makes the ledger durable, if there is a store. False once it has ended the run. */
bool run_save(cordon_run *run);

/* Stores the run that gave this token with PAUSE_GIVES_BARE_LEDGER, and makes its handle. */
int run_store_bare_ledger(cordon_store *store, struct span token, struct buf *handle,
                          struct error *err);

/* ---- protocol.c ----------------------------------------------------------------------------- */

void run_send_start(cordon_run *run);

/* Sends what a RECORD_DELIVERED or RECORD_TIMER describes. */
void run_send_event(cordon_run *run, const struct record *record);

/* Acts on every whole message in `from_worker`. */
void run_receive(cordon_run *run);

/* Adds a line of our own to the run's log, if it has room. */
void run_warn(cordon_run *run, struct span text);

/* ---- schedule.c ----------------------------------------------------------------------------- */

/* Takes every step that needs neither the worker nor the application. Call it after any change. */
void run_advance(cordon_run *run);

void run_check_deadline(cordon_run *run);

/*
 * As run_stop(), but a stored run first waits for the calls that are under way. Otherwise a resume
 * would ask what became of a call that is still at work. The texts must outlast the run.
 */
void run_suspend(cordon_run *run, const char *code, const char *message);

/* The monotonic time at which run_advance() has something to do, at the latest. */
uint64_t run_wake_us(const cordon_run *run);

bool run_has_event(const cordon_run *run);
bool run_take_event(cordon_run *run, struct cordon_event *event);

uint64_t run_clock_us(const cordon_run *run);

/* A call's outcome is unknown. No timeout of the script's may then take it for a failure. */
void run_stop_clock(cordon_run *run);

struct moment run_moment(const cordon_run *run);

/* The next record that the script has yet to repeat. NULL once there is none and the run is live.
 */
const struct record *run_replay_next(cordon_run *run);
void run_diverge(cordon_run *run, const char *instead);

/* ---- given_up.c ----------------------------------------------------------------------------- */

void call_set_given_up(cordon_call *call, bool given_up);

/* Whether it was cut off and is wanted after all, so that someone must say what became of it. */
bool call_needs_outcome(const cordon_call *call);

/* The monotonic time until which its running calls keep the attempt from pausing or ending. */
uint64_t run_awaits_calls_until_us(const cordon_run *run);

bool run_has_unknown_outcome(const cordon_run *run);

/* Takes back what was asked about the calls that are given up, unless it is their outcome. */
void run_withdraw_questions(cordon_run *run);

/* For a resume: the calls that were running at the pause were not lost in a crash. */
void run_requeue_cut_off_calls(cordon_run *run);

/* For a run that ends: says in its log which calls may have had an effect that nobody hears of. */
void run_warn_of_cut_off_calls(cordon_run *run);

/* ---- retries.c ------------------------------------------------------------------------------ */

/* `waiting` is an enum wire_waiting. */
void call_set_waiting(cordon_call *call, uint8_t waiting);

/* Finds the earlier tries of the calls that the worker has just made. A replay finds the same. */
void run_link_retries(cordon_run *run);

const char *call_idempotency_key(const cordon_call *call);

/* For a call that is about to start: says in the log if it has an earlier try's key. */
void call_warn_if_key_is_shared(const cordon_call *call);

/* For a run that ends: says in its log that a call succeeded which the script took for lost. */
void run_warn_of_unseen_effect(cordon_run *run);

/* Asks a person, and returns true, if the call would repeat the effect of an earlier try. */
bool call_ask_if_retry(cordon_call *call);

/* ---- restored.c ----------------------------------------------------------------------------- */

/* For a resume that has read its ledger: adds a RECORD_RESTORED, if a restore has affected it. */
int run_note_restore(cordon_run *run, struct error *err);

/* For a resume that goes live: asks anew about the calls that were waiting or under way. */
void run_ask_after_restore(cordon_run *run);

/* Asks a person, and returns true, if a restore may have lost the record of this call's effect. */
bool call_ask_if_restored(cordon_call *call);

/* ---- resume.c ------------------------------------------------------------------------------- */

void resume_begin(cordon_run *run, struct span token);
void resume_try_claim(cordon_run *run);

/* ---- resolve.c ------------------------------------------------------------------------------ */

int resolutions_copy(cordon_run *run, const struct cordon_resolution *given, size_t count,
                     struct error *err);
void resolutions_free(cordon_run *run);

/* Finds each resolution its call, and returns how many still apply. It records nothing. */
int resolutions_match(cordon_run *run, struct error *err);

/* Records the decisions, and settles what to do about calls that a crash cut off. */
void resolutions_apply(cordon_run *run);

/* ---- call.c --------------------------------------------------------------------------------- */

bool call_is_idempotent(const cordon_call *call);

void call_fulfil(cordon_call *call, struct span value);
/* `failure` has its message and code. */
void call_reject(cordon_call *call, bool denied, struct cordon_failure failure);
void call_ask(cordon_call *call, enum cordon_interruption_kind kind, struct span payload);
void call_ask_outcome(cordon_call *call, const char *cause);

/* Adds a warning to the run's log. `format` completes "Call 1, to orders.refund, ". */
void call_warn(const cordon_call *call, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Rejects a new call that no host should see: its function is unknown, or its arguments too big. */
void call_screen(cordon_call *call);

/* ---- answer.c ------------------------------------------------------------------------------- */

/* An earlier attempt started the call and recorded no ending, so its outcome is unknown. */
void call_recover(cordon_call *call);

/* ---- runtime.c ------------------------------------------------------------------------------ */

/* Blocks for this run's next event. Other runs go on, and keep their events. */
void runtime_wait_for_event(cordon_run *run, struct cordon_event *event);
