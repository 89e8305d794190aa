/*
 * Some failures leave a run resumable: the store was locked, or a tool is missing from the file.
 * A server tries such a run again after longer and longer waits. A restart begins the count afresh.
 * Only the scheduler calls these.
 */
#pragma once

#include "service/runs/attempt.h"

/* Whether its run has ended without being opened, and so has changed nothing. */
bool attempt_was_refused(const struct attempt *attempt);

/*
 * For one whose run has ended. True if another attempt is to follow. `is_prompt` is for a caller
 * who waits: only a run that was cut off is tried again, at once and at most twice.
 */
bool retry_schedule(const struct attempt *attempt, bool is_prompt);

bool retry_is_waiting(struct span id);
void retry_forget(const char *id);
