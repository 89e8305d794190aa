/*
 * Some failures leave a run resumable: the store was locked, or a tool is missing from the file.
 * Such a run is tried again after longer and longer waits, and a restart begins the count afresh.
 */
#pragma once

#include "server/runs/attempt.h"

/* For one that has ended. True if it is to be dropped for now, with nothing stored. */
bool setback_note(const struct attempt *attempt);

bool setback_is_waiting(struct span id);
void setback_forget(const char *id);
