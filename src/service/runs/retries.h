/*
 * Some failures leave a run resumable: the store was locked, or a tool is missing from the file.
 * Such a run is tried again after longer and longer waits, and a restart begins the count afresh.
 * Only the scheduler calls these.
 */
#pragma once

#include "service/runs/attempt.h"

/* Whether its run has ended without being opened, and so has changed nothing. */
bool attempt_was_refused(const struct attempt *attempt);

/* For one whose run has ended. True if it is to be dropped for now, with nothing stored. */
bool retry_schedule(const struct attempt *attempt);

bool retry_is_waiting(struct span id);
void retry_forget(const char *id);
