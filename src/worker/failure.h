/* Errors: where they came from, their stacks, and telling the host that one ended the script. */
#pragma once

#include "protocol/worker.h"
#include "worker/compile.h"
#include "worker/engine.h"

void failure_install(void);

/* Remembers, out of any script's reach, that this error is the host's rejection of a call. */
void failure_mark_call(JSValueConst error, uint32_t call_index);

bool failure_is_from_call(JSValueConst error);

/* Throws a TypeError that fails the run with RUN_SERIALIZATION_ERROR if nothing catches it. */
JSValue failure_throw_serialization(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Adds "\n    at …" for each frame of the error that is in the user's own files. */
void failure_add_frames(struct buf *out, JSValueConst error);

/* The line of the first such frame, or zero. */
uint32_t failure_line(JSValueConst error);

/* Where the script is now. It is empty while a built-in is running. */
struct site failure_site(void);

/* These send MSG_THROW and exit. */
_Noreturn void failure_report(JSValueConst thrown);
_Noreturn void failure_report_as(enum throw_reason reason, JSValueConst thrown);
