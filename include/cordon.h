/*
 * libcordon: run JavaScript or TypeScript that you do not trust. This header is its manual.
 *
 * A runtime owns a pool of jailed worker processes. A run is one attempt at one script, in a worker
 * that serves nothing else. The script reaches only the host functions that you name, and each use
 * of one is a call for you to answer. A call can interrupt the run, which then ends with a
 * continuation token; a later run, in any process, resumes from it and repeats no finished call.
 *
 * The short way is one blocking call:
 *
 *     static void greet(cordon_call *call, void *data)
 *     {
 *         cordon_call_return(call, "\"hello\"", CORDON_NUL_TERMINATED);
 *     }
 *
 *     struct cordon_function functions[] = { { .name = "tools.greet", .handler = greet } };
 *     struct cordon_run_options options = { .source = "return await tools.greet()",
 *                                           .functions = functions, .function_count = 1 };
 *     struct cordon_error error;
 *     cordon_runtime *runtime;
 *     cordon_run *run;
 *     if (cordon_runtime_new(NULL, &runtime, &error) < 0 ||
 *         cordon_execute(runtime, &options, &run, &error) < 0)
 *         errx(1, "%s", error.message);
 *     puts(cordon_run_json(run));
 *     cordon_run_free(run);
 *     cordon_runtime_free(runtime);
 *
 * Inside an event loop, use cordon_run_start(). Then, whenever cordon_runtime_fd() is readable,
 * call cordon_runtime_next() until it returns 0.
 *
 * Conventions
 * - A function that can fail returns a negative errno, and changes its outputs only on success.
 *   `error` may be NULL. A script that fails is not such a failure: it is a result.
 * - Zero every structure that you fill in. Zero and NULL select the defaults, and `reserved` must
 *   stay zero. The library copies what it needs before it returns, except where noted.
 * - Values are JSON text in UTF-8. docs/reference/values.md gives the tags for what JSON lacks.
 * - The library starts no thread, installs no signal handler and raises no SIGPIPE. A runtime, with
 *   its runs and their stores, belongs to one thread at a time and to the process that made it.
 *   Separate runtimes are independent.
 * - A child that the host forks may only free the runtimes, runs and stores that it inherits, which
 *   leaves the parent's alone. Until it does, or execs, it keeps a dead parent's runs claimed, and
 *   must not open the same store again. Do not fork while another thread is in this library.
 * - Only cordon_execute() waits for a script. With a store, the functions that say so also wait for
 *   the disk, and up to 10 s for another writer. That includes the default store. The runtime's
 *   other runs wait with them, on their own clocks, so a program that must never block gives that
 *   runtime a thread.
 */
#ifndef CORDON_H
#define CORDON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define CORDON_VERSION "0.1.0"

/* In place of a length: the text ends at its first NUL. */
#define CORDON_NUL_TERMINATED ((size_t)-1)

typedef struct cordon_runtime cordon_runtime;
typedef struct cordon_store cordon_store;
typedef struct cordon_run cordon_run;
typedef struct cordon_call cordon_call;

struct cordon_error {
    char message[512];
};

/* The version of the library that is loaded. */
const char *cordon_version(void);

/* ---- Runtime -------------------------------------------------------------------------------- */

struct cordon_runtime_options {
    /* Default: cordon-worker beside the library, or in ../libexec/cordon from there. */
    const char *worker_path;
    /* Runs under way at once. One more fails with RUN_CONCURRENCY_LIMIT. Default 256. */
    uint32_t max_workers;
    /* Workers forked ahead of need, at most 64. Default 2. */
    uint32_t spare_workers;
    uint64_t reserved[6];
};

/*
 * Starts the zygote, a child process from which workers are forked, without waiting for it.
 * `options` may be NULL. Errors: -ENOENT (no worker executable), -EINVAL, and those of spawning.
 */
int cordon_runtime_new(const struct cordon_runtime_options *options, cordon_runtime **out,
                       struct cordon_error *error);

/* Frees its remaining runs, kills its processes and reaps the zygote. NULL is fine. */
void cordon_runtime_free(cordon_runtime *runtime);

/* Readable when cordon_runtime_next() has work. Poll it; never read or close it. */
int cordon_runtime_fd(const cordon_runtime *runtime);

/* ---- Store ---------------------------------------------------------------------------------- */

/*
 * Opens or creates a SQLite store, with mode 0600, on a local file system. Any number of processes
 * may share it. Waits for the disk. Errors: -EPROTO (not a store, or one from a later version),
 * -EIO, and those of open().
 */
int cordon_store_open(const char *path, cordon_store **out, struct cordon_error *error);

/* Free the runs that use it first. NULL is fine. */
void cordon_store_close(cordon_store *store);

struct cordon_stored_run {
    /* "running", "paused", "stopped" (cut off, and resumable), "completed" or "failed". */
    const char *state;
    const char *run_id;
    const char *file_name;
    const char *continuation;
    int64_t updated_at_ms;
    int64_t expires_at_ms;
};

/* Visits every run, oldest first. `run` lasts for the visit. Waits for the disk. Error: -EIO. */
int cordon_store_list(cordon_store *store,
                      void (*visit)(const struct cordon_stored_run *run, void *data), void *data,
                      struct cordon_error *error);

/*
 * Deletes the runs whose continuations have expired, and returns how many. Nothing else deletes a
 * run, except in the default store a week after its expiry. Waits for the disk. Error: -EIO.
 */
int cordon_store_prune(cordon_store *store, struct cordon_error *error);

/* ---- Describing a run ----------------------------------------------------------------------- */

/*
 * Each is at most 2,147,483,647. Zero takes the default, or on a resume the value that the run
 * started with. Time is counted per attempt; the rest cover the run from its start.
 */
struct cordon_limits {
    uint32_t timeout_ms;                        /* 30,000; RUN_TIMEOUT after it */
    uint32_t cpu_time_ms;                       /* none; RUN_CPU_LIMIT after it */
    uint32_t memory_limit_bytes;                /* 64 MiB */
    uint32_t max_stack_size_bytes;              /* 32 MiB; counts as 64 KiB to 64 MiB */
    uint32_t max_source_bytes;                  /* 256 KiB, for each module too */
    uint32_t max_result_bytes;                  /* 1 MiB */
    uint32_t max_console_output_bytes;          /* 64 KiB */
    uint32_t max_host_function_arguments_bytes; /* 1 MiB */
    uint32_t max_host_function_output_bytes;    /* 4 MiB; input, payloads and resolutions too */
    uint32_t max_bridge_requests;               /* 256 calls */
    uint32_t max_in_flight_bridge_requests;     /* 32 calls; further ones queue */
    uint32_t max_continuation_bytes;            /* 32 MiB, for a token, or the calls that wait */
    uint32_t max_value_depth;                   /* 1,000; at most 2,000 */
    uint32_t reserved[7];
};

/* Sets a limit by its name in docs/reference/limits.md, such as "timeoutMs". Error: -EINVAL. */
int cordon_limits_set(struct cordon_limits *limits, const char *name, uint64_t value,
                      struct cordon_error *error);

/* For cordon_execute() only. It must answer the call before it returns, or the call is lost. */
typedef void cordon_handler(cordon_call *call, void *data);

/*
 * Sees a new call's arguments before anyone else: before an approval is asked for, and before the
 * call is handed out. To reject the call in the script, fill `why` and return a negative errno. It
 * runs inside cordon_runtime_next(), and must not call this library.
 */
typedef int cordon_check(const char *arguments, size_t len, void *data, struct cordon_error *why);

enum cordon_function_flag {
    /* The script gets the value, not a promise, and waits for it. It cannot interrupt. */
    CORDON_SYNC = 1 << 0,
    /* Safe to call again with the same idempotency key when a call's outcome is unknown. */
    CORDON_IDEMPOTENT = 1 << 1,
    /* Each call pauses the run, and reaches you only once it is approved. */
    CORDON_APPROVAL = 1 << 2,
};

struct cordon_function {
    /*
     * "name" or "group.name", in ASCII identifiers. It cannot replace a built-in of JavaScript.
     * "group." is no function, and needs no handler: it makes a group exist that may be empty.
     */
    const char *name;
    unsigned flags;
    cordon_handler *handler;
    void *data;
    cordon_check *check;
    uint64_t reserved[2];
};

/* Error: -EINVAL, if cordon_run_start() would refuse these functions. */
int cordon_functions_check(const struct cordon_function *functions, size_t count,
                           struct cordon_error *error);

/* Its work arrives as calls of kind CORDON_CALL_RESOLVE and CORDON_CALL_LOAD. */
struct cordon_module_loader {
    /* Names this set of modules. A resume must give the same. Default "". */
    const char *identity;
    /* Whether you resolve specifiers. Otherwise "./" and "../" are joined to the importer. */
    bool resolves;
    cordon_handler *handler;
    void *data;
    uint64_t reserved[2];
};

enum cordon_language {
    /*
     * By the file name: .js, .mjs and .cjs are JavaScript, and .ts, .mts and .cts TypeScript.
     * Anything else is TypeScript, or JavaScript where that parse fails.
     */
    CORDON_LANGUAGE_AUTO,
    CORDON_LANGUAGE_JAVASCRIPT,
    CORDON_LANGUAGE_TYPESCRIPT,
};

enum cordon_source_type {
    CORDON_SOURCE_FUNCTION_BODY, /* Top-level await and return; import() needs a loader. */
    CORDON_SOURCE_MODULE,        /* An ES module. Its result is undefined. */
};

/* At least 32 unguessable bytes. */
struct cordon_secret {
    const void *bytes;
    size_t len;
};

enum cordon_decision {
    /* Make the call. A function that interrupted by itself gets the resolution `true`. */
    CORDON_APPROVE = 1,
    /*
     * Reject the call in the script with RUN_CALL_DENIED. If its outcome was unknown, the run's
     * further calls of that function need approval, so that no retry loop makes it again unasked.
     */
    CORDON_DENY,
    /*
     * Answer with `value`. A function that interrupted by itself gets it as its resolution. An
     * approval takes only true or false. For an unknown outcome, it becomes the call's result.
     */
    CORDON_RESOLVE,
};

struct cordon_resolution {
    /*
     * NULL: each interruption that came with this token and that no other entry names. As in
     * Vercel's `run`, "interrupt-3" is the question of call 3 that came with a self-contained
     * token.
     */
    const char *interruption_id;
    enum cordon_decision decision;
    /* JSON for CORDON_RESOLVE. For CORDON_DENY, optional plain text that the script is told. */
    const char *value;
    uint64_t reserved[2];
};

struct cordon_run_options {
    /* Optional on a resume, where it must equal the source that the run started with. */
    const char *source;
    /* Zero: up to the first NUL. */
    size_t source_len;

    /* A resume takes these four from the continuation. */
    const char *file_name; /* For stacks. Default "run.js". */
    enum cordon_language language;
    enum cordon_source_type source_type;
    const char *input; /* JSON for the global `input`, which is otherwise undefined. */

    /*
     * A resume must offer each function that the run has called. A later call to one that it lacks
     * is rejected, and the run sees none that it did not start with. A resume cannot take
     * CORDON_APPROVAL from a function, or add CORDON_IDEMPOTENT.
     */
    const struct cordon_function *functions;
    size_t function_count;
    const struct cordon_module_loader *module_loader;

    struct cordon_limits limits;

    /*
     * With neither of these, a run goes into the default store at its first pause, and one that
     * never pauses touches no disk. That store is cordon.db in $CORDON_HOME, $XDG_STATE_HOME/cordon
     * or ~/.local/state/cordon. A runtime opens it when a run first needs it.
     *
     * With a store, which the run borrows, it is recorded from its first call on.
     *
     * A stored run has each call recorded before and after it is made, and its token is a short
     * handle. However often that is resumed, each call has one effect.
     *
     * With secrets and no store, the token holds the whole run, encrypted under the first secret.
     * The rest only open older tokens. A resume records the run in `store` or the default store,
     * so a second use of the token with that store repeats nothing.
     */
    cordon_store *store;
    const struct cordon_secret *secrets;
    size_t secret_count;
    /* How long a token lasts. Default: as before the resume, else 7 days, or 1 hour if sealed. */
    uint64_t max_age_ms;
    /* A resume must give the same text for both: say, your endpoint, and the tenant and user. */
    const char *audience;
    const char *context;

    /* To resume. With no resolution that applies, the run stays paused and says so again. */
    const char *continuation;
    const struct cordon_resolution *resolutions;
    size_t resolution_count;

    /* Yours, for cordon_run_data(). */
    void *data;

    /*
     * The most that the arguments and outcomes of all its calls may take up together, which is what
     * the host keeps of it. Past that it fails with RUN_BRIDGE_LIMIT. Zero: no such limit.
     */
    uint64_t max_history_bytes;
    /* A resume may also lack functions that the run has used, unless a call to one still waits. */
    bool functions_may_be_missing;

    /*
     * The script's defaults for Intl and Date, whatever the host's are: a language tag (en-US) and
     * an IANA name (UTC). An unknown one fails the run with RUN_ERROR. A resume keeps both.
     */
    const char *locale;
    const char *time_zone;

    /*
     * Resume a self-contained token without any store. It can then be resumed twice, and makes its
     * calls twice, with the same idempotency keys.
     */
    bool reusable_tokens;
    uint64_t reserved[7];
};

/* ---- Running -------------------------------------------------------------------------------- */

/*
 * Starts or resumes a run, which you must free. Every run reaches one CORDON_EVENT_END, also one
 * that is refused for its source, its token or a limit. A resume from a store waits for the disk.
 * Errors: -EINVAL (an option is wrong), -ENOMEM.
 */
int cordon_run_start(cordon_runtime *runtime, const struct cordon_run_options *options,
                     cordon_run **out, struct cordon_error *error);

/*
 * Starts or resumes a run and blocks until it has ended, giving each call to its function's
 * handler, one at a time. A handler is not cut short: the timeout applies once it returns.
 * Errors: as cordon_run_start(), where a missing handler is -EINVAL.
 */
int cordon_execute(cordon_runtime *runtime, const struct cordon_run_options *options,
                   cordon_run **out, struct cordon_error *error);

/* Fails the run with RUN_ABORTED, unless it has ended. Waits for a store's disk. */
void cordon_run_cancel(cordon_run *run);

/*
 * Ends this attempt with RUN_ABORTED, but leaves a stored run resumable. It makes no more calls.
 * Its end waits, up to its timeout, for your answers to those under way, so that they are recorded.
 */
void cordon_run_suspend(cordon_run *run);

/*
 * Frees the run with its calls and its result. A run that is still under way is dropped as in a
 * crash, with no more events: a store keeps it resumable. NULL is fine.
 */
void cordon_run_free(cordon_run *run);

void *cordon_run_data(const cordon_run *run);

/* 32 hex digits, the same in every attempt. Empty while a resume has not opened its token. */
const char *cordon_run_id(const cordon_run *run);

/*
 * The token that continues a stored run if this process dies. Keep it before you make the first
 * call. NULL until the run has been written to a store.
 */
const char *cordon_run_handle(cordon_run *run);

enum cordon_event_type {
    /* Make this call, and answer it now or later. A lost idempotent call can come again. */
    CORDON_EVENT_CALL = 1,
    /* The run has ended with this call unanswered. Stop its work if you can. */
    CORDON_EVENT_CANCEL,
    /* Console output, as it happens. It is in the result too. */
    CORDON_EVENT_LOG,
    /* The result is ready. This is the run's last event. */
    CORDON_EVENT_END,
};

struct cordon_log {
    const char *level; /* "log", "info", "debug", "warn" or "error" */
    const char *text;  /* UTF-8 chosen by the script: escape it before you show it. */
    size_t text_len;
    uint64_t reserved[2];
};

struct cordon_event {
    enum cordon_event_type type;
    cordon_run *run;
    cordon_call *call;     /* CALL and CANCEL */
    struct cordon_log log; /* LOG */
    uint64_t reserved[4];
};

/*
 * Does the work that is ready. Returns 1 with an event, or 0 when it is time to poll again. Ignore
 * event types that you do not know. Waits for a store's disk before it hands out a call.
 */
int cordon_runtime_next(cordon_runtime *runtime, struct cordon_event *event);

/* Stops taking events before cordon_runtime_next() returns 0. The descriptor will offer the rest.
 */
void cordon_runtime_yield(cordon_runtime *runtime);

/* ---- Calls ---------------------------------------------------------------------------------- */

enum cordon_call_kind {
    CORDON_CALL_ASYNC,
    CORDON_CALL_SYNC,
    CORDON_CALL_RESOLVE, /* Answer with the module's full name, as a string. */
    CORDON_CALL_LOAD,    /* Answer with the module's source, as a string. */
};

enum cordon_call_status {
    CORDON_CALL_PENDING,
    CORDON_CALL_FULFILLED,
    CORDON_CALL_REJECTED,
    CORDON_CALL_DENIED,
    CORDON_CALL_INTERRUPTED,
    CORDON_CALL_CANCELLED, /* The run ended first. If `started`, it may have had its effect. */
};

enum cordon_interruption_kind {
    CORDON_INTERRUPTION_HOST,            /* The function asked, with cordon_call_interrupt(). */
    CORDON_INTERRUPTION_APPROVAL,        /* The function has CORDON_APPROVAL. */
    CORDON_INTERRUPTION_UNKNOWN_OUTCOME, /* It started, and nobody knows how it ended. */
};

/* Fields that do not apply are NULL or zero. Later versions add fields at the end. */
struct cordon_call_info {
    cordon_run *run;
    enum cordon_call_kind kind;
    enum cordon_call_status status;
    uint32_t index; /* From 1, in the order that the script made them. */
    const char *name;
    /* A JSON array, checked and safe to pass on unchanged. NULL if refused for its size. */
    const char *arguments;
    size_t arguments_len;
    const char *specifier; /* RESOLVE and LOAD */
    const char *importer;  /* RESOLVE */
    /* 32 hex digits: unique to this call of this run, and the same on every retry. */
    const char *idempotency_key;
    void *function_data; /* The `data` of its function or loader. */
    unsigned flags;      /* Of its function, as they hold for this run. */
    size_t max_output_bytes;

    bool started;  /* It was handed to a host, in this attempt or an earlier one. */
    bool replayed; /* It had ended before this attempt. */

    /* The latest interruption: the one that waits, or else the one that was answered. */
    const char *interruption_id;
    enum cordon_interruption_kind interruption_kind;
    const char *payload;
    /* Set when a function that interrupted by itself is called again. */
    const char *resolution;

    const char *error_code;
    const char *error_message; /* What the script was told. */
    const char *error_cause;   /* What the host said, public or not. */

    /* When this attempt times out, on CLOCK_MONOTONIC. Do not begin the call's work after that. */
    uint64_t deadline_us;

    /* Where the script made it, from 1. A hint for people: a script can make it anything. */
    uint32_t line;
};

/* Valid until the run is freed. Read it again after anything that changes the call. */
const struct cordon_call_info *cordon_call_info(cordon_call *call);

/*
 * The answers. Give one to each call. Each waits for a store's disk, and returns 0, or -ECANCELED
 * if the call no longer waits for one. A result that is not valid (-EBADMSG) or too large
 * (-EMSGSIZE) counts as cordon_call_lost(), since the function has done its work. For such a
 * payload, or such an answer of a module loader, the script gets RUN_SERIALIZATION_ERROR.
 */

/* `json` may be NULL, for undefined. */
int cordon_call_return(cordon_call *call, const char *json, size_t len);

/* Returns UTF-8 text as a string. */
int cordon_call_return_string(cordon_call *call, const char *text, size_t len);

struct cordon_failure {
    /* For the result only. */
    const char *cause;
    /* For the script. Default: "Host function failed." */
    const char *public_message;
    /* The error's `code` in the script, and the run's if uncaught. Default RUN_HOST_FUNCTION_ERROR.
     */
    const char *public_code;
    /* The error's `name` in the script. Default "Error". */
    const char *public_name;
    /*
     * The call did not reach its tool. After a try that was lost, it is then tried once more.
     */
    bool never_started;
    uint64_t reserved[1];
};

/*
 * Only if the tool said that the call failed, or it never started. That says nothing of an earlier
 * try that was lost, so after one the call is still lost. `failure` may be NULL.
 */
int cordon_call_fail(cordon_call *call, const struct cordon_failure *failure);

/*
 * You cannot tell whether the call had its effect: its request timed out, say. A failure would let
 * the script try again under a new key, so the run pauses and asks, as after a crash. An
 * idempotent call is first handed out up to twice more, with the same key.
 */
int cordon_call_lost(cordon_call *call, const char *cause);

/*
 * For a call whose work is done by a process that could outlive yours. Returns a descriptor, with
 * close-on-exec, to give to that process. Unless you answer the call, a resume of the run waits
 * while any process has it open, so nobody is asked about a call that is still at work. The
 * library closes it when the call is answered or the run ends.
 * Errors: -ENOENT (the run is not stored, so no resume can follow a crash), -ECANCELED, and those
 * of open().
 */
int cordon_call_hold(cordon_call *call, struct cordon_error *error);

/*
 * Pauses the run once its other calls are answered. Do this before any effect: the function is
 * called again after the resume. `payload` may be NULL, for undefined. Only an asynchronous call
 * can interrupt; for any other this fails the call, and returns -EINVAL.
 */
int cordon_call_interrupt(cordon_call *call, const char *payload, size_t len);

/* ---- Results -------------------------------------------------------------------------------- */

enum cordon_status {
    CORDON_COMPLETED = 1,
    CORDON_INTERRUPTED,
    CORDON_FAILED,
};

/* Fields that do not apply are NULL or zero. Later versions add fields at the end. */
struct cordon_result {
    enum cordon_status status;

    const char *value;
    size_t value_len;

    /* When interrupted. Also after a failure that left a stored run resumable. */
    const char *continuation;
    cordon_call *const *interruptions;
    size_t interruption_count;

    /* docs/reference/limits.md lists the codes. The message and stack may hold text from the
     * script. */
    const char *error_code;
    const char *error_name;
    const char *error_message;
    const char *error_stack;
    const char *error_cause;

    /* Output since the last pause. After a crash, that includes some that had its event before. */
    const struct cordon_log *logs;
    size_t log_count;
    bool logs_truncated;

    /* Every call of the run, from its first attempt on. */
    cordon_call *const *calls;
    size_t call_count;

    /* Nothing ran: the store already held this outcome. */
    bool repeated;
    /* Calls for which your resolution came too late. Their status says what was decided. */
    cordon_call *const *already_resolved;
    size_t already_resolved_count;

    /* JSON: the `details` property of the error that the script threw, if it fits in 16 KiB. */
    const char *error_details;
    /* The call whose rejection went uncaught. Not set when the outcome is `repeated`. */
    cordon_call *error_call;
};

/* NULL until the run has ended. Valid until the run is freed. */
const struct cordon_result *cordon_run_result(const cordon_run *run);

/*
 * The result as `cordon run --json` prints it: one line, with control and invisible characters
 * escaped. NULL until the run has ended, or if memory runs out. Valid until the run is freed.
 */
const char *cordon_run_json(cordon_run *run);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
