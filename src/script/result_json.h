/* A result as JSON. docs/reference/cli.md describes it. */
#pragma once

#include "base/buf.h"
#include "cordon.h"

/* The names of enum cordon_call_status and of enum cordon_interruption_kind. */
extern const char *const call_statuses[], *const interruption_kinds[];

/* Adds a value: buf_add_span() as it is, or json_add_string() as a string to parse later. */
typedef void value_writer(struct buf *out, struct span json);

/* The lists of calls hold `listing_room` bytes of arguments, and null for any that do not fit. */
void result_add_json(struct buf *out, const struct cordon_result *result, value_writer *write,
                     size_t listing_room);
