/* The spans of commands. One that has been started goes on until its supervisor says it has ended.
 */
#pragma once

#include "sandbox/exec.h"
#include "service/caller.h"
#include "service/traces.h"

struct trace_span command_span_begin(const struct caller *caller, const struct start *start);

/* `rc` is the result of running or starting it. */
void command_span_end(struct trace_span *span, int rc, uint8_t ending, uint8_t value);

/* It takes the span, and ends it when that command ends. */
void command_span_follow(struct trace_span *span, const struct machine *machine, uint32_t id);
