/* Writes the bridge's events. Each function adds one object to their JSON array. */
#pragma once

#include "base/buf.h"
#include "cordon.h"

void event_add_accepted(struct buf *out, uint64_t id);
void event_add_refused(struct buf *out, uint64_t id, int rc, const struct cordon_error *error);
void event_add_done(struct buf *out, uint64_t id, struct span json);

/* What holds for every call of an attempt. It comes before the first. */
void event_add_terms(struct buf *out, uint64_t id, const struct cordon_call_info *call);
void event_add_call(struct buf *out, uint64_t id, const struct cordon_call_info *call);
void event_add_log(struct buf *out, uint64_t id, const struct cordon_log *log);
void event_add_outcome(struct buf *out, const char *type, uint64_t id,
                       const struct cordon_result *result);

/* Adds to the array in the buffer at `list`. */
void stored_run_add_json(const struct cordon_stored_run *run, void *list);
