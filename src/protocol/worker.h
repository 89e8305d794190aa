/*
 * What the host, the zygote and a worker say to each other. None of it is stored, so it may change
 * freely between versions, as long as WIRE_VERSION changes too.
 */
#pragma once

#include "base/buf.h"

#include <endian.h>

enum {
    WIRE_VERSION = 8,
    /* The zygote's control socket, and in a worker its own socket. */
    WIRE_FD = 3,
};

/* ---- Host and zygote: one byte asks for a worker, and one packet answers. ------------------- */

/* The part of the set-up that failed. */
enum jail_step {
    JAIL_READY,
    JAIL_PARENT,
    JAIL_PRIVILEGES,
    JAIL_CORE_DUMPS,
    JAIL_MEMORY,
    JAIL_DESCRIPTORS,
    JAIL_SECCOMP,
    JAIL_ENGINE,
    JAIL_FORK,
    JAIL_STEP_COUNT,
};

/* With JAIL_READY it carries two descriptors: the worker's socket and its pidfd. */
struct zygote_reply {
    uint32_t version;
    uint32_t step;
    int32_t errno_value;
    int32_t pid;
    uint64_t address_space_bytes; /* What the worker has mapped before its run. */
};

/*
 * ---- Host and worker: frames of a u32 length, a u8 type, and that many bytes. ------------------
 *
 * They take turns. The host sends one message, and the worker runs until it sends MSG_IDLE,
 * MSG_ENDING, a MSG_CALL that is not asynchronous, or its last message. A worker has no other
 * input, so the same messages always make it do the same thing.
 *
 * A "moment" is two u64: the wall clock in ms, and the run's clock in µs when the last turn ended.
 */
enum message_type {
    /*
     * u32 limits for memory, stack, result, console, arguments and depth; u32 timeout of the run's
     * first attempt; the seed; u64 wall clock; u8 ledger version, language, source type and loader;
     * u8 whether its CPU time is metered; fields for the file name, source, input, functions,
     * locale and time zone. The functions are a list of u8 flags and a name field, sorted by name.
     */
    MSG_START = 1,
    MSG_FULFIL, /* moment, u32 call, value field */
    MSG_REJECT, /* moment, u32 call, fields for the code, message and name */
    MSG_TIMER,  /* moment: fire the earliest timer */

    MSG_HELLO, /* u8 jail step, u32 errno */
    MSG_CALL,  /* u8 kind, name field, arguments field (empty: too large), u32 line if known */
    MSG_LOG,   /* u8 level, text field */
    /* u64 µs: when the earliest older timer is due, and the shortest delay set in this turn. */
    MSG_IDLE,
    MSG_RETURN, /* value field */
    MSG_THROW,  /* u8 reason, u32 call, fields for the name, message, frames and details */
    MSG_OUT_OF_MEMORY,
    MSG_GIVE_UP, /* u32 call, u8 whether the script has given up on it or wants it again */
    MSG_DELAY,   /* u64 µs: a timer was fired early, so nothing may happen before this time */
    /* u8 ending. The script is done, but has calls with no answer. MSG_TIMER lets it end. */
    MSG_ENDING,
    MSG_WAITING, /* u32 call, u8 whether the script still waits for the work that made it */
    MSG_TYPE_COUNT,
};

enum {
    FRAME_HEADER_BYTES = 5,
    WIRE_SEED_BYTES = 32,
    WIRE_FUNCTION_SYNC = 1, /* As CORDON_SYNC. */
    WIRE_MAX_NAME_BYTES = 1024,
    WIRE_MAX_ERROR_TEXT_BYTES = 16 * 1024,
};

#define WIRE_NO_TIMER UINT64_MAX

/* The first three match the public enums. */
enum wire_call_kind {
    CALL_ASYNC,
    CALL_SYNC,
    CALL_RESOLVE,
    CALL_LOAD,
    CALL_KIND_COUNT
};
enum wire_language {
    LANGUAGE_AUTO,
    LANGUAGE_JAVASCRIPT,
    LANGUAGE_TYPESCRIPT,
    LANGUAGE_COUNT
};
enum wire_source_type {
    SOURCE_BODY,
    SOURCE_MODULE,
    SOURCE_TYPE_COUNT
};
enum wire_loader {
    LOADER_NONE,
    LOADER_LOADS,
    LOADER_RESOLVES,
    LOADER_COUNT
};
enum wire_log_level {
    LOG_LOG,
    LOG_INFO,
    LOG_DEBUG,
    LOG_WARN,
    LOG_ERROR,
    LOG_LEVEL_COUNT
};

#define WIRE_LOG_LEVEL_NAMES "log", "info", "debug", "warn", "error"

enum wire_ending {
    ENDING_NONE,
    ENDING_RETURN,
    ENDING_THROW,
    ENDING_COUNT
};

enum wire_waiting {
    WAITING_GOES_ON,
    WAITING_TIMED_OUT,
    WAITING_LOST_RACE, /* The work lost a race to something that is no timer. */
    WAITING_COUNT
};

/* Why a script failed. The host, not the worker, turns this into a code. */
enum throw_reason {
    THROW_SCRIPT,
    THROW_CALL, /* The error with which the host rejected `call`. */
    THROW_SERIALIZATION,
    THROW_DETACHED,
    THROW_OPTION, /* The run's locale or time zone is unknown. */
    THROW_REASON_COUNT,
};

/* In a list of functions, "group." stands for the group alone. */
static inline bool wire_is_bare_group(struct span name)
{
    return name.len && name.data[name.len - 1] == '.';
}

/* Returns what frame_end() needs. */
static inline size_t frame_begin(struct buf *out, enum message_type type)
{
    buf_add_u32(out, 0);
    buf_add_u8(out, (uint8_t)type);
    return out->len;
}

static inline void frame_end(struct buf *out, size_t body_start)
{
    if (out->len - body_start > UINT32_MAX)
        out->failed = true;
    if (out->failed)
        return;
    uint32_t len = htole32((uint32_t)(out->len - body_start));
    memcpy(out->data + body_start - FRAME_HEADER_BYTES, &len, sizeof(len));
}
