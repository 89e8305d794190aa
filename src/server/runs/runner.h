/*
 * One thread has every run that is under way. It waits for the store and for nothing else, and
 * stores together all that has happened since it last did. A paused run is only its rows.
 */
#pragma once

#include "server/runs/attempt.h"

int runner_start(struct error *err);

/* Drops what is still under way, as a crash would. The next server takes it up. */
void runner_stop(void);

/* It takes a new run, whose load has been added to its tenant's. Its watches hear how it goes. */
void runner_submit(struct attempt *attempt);

/* The same for one that is to be cancelled. False if memory has run out. */
bool runner_cancel(const char *tenant, const char *id, const char *actor);

/* A run may have been queued. It would be found anyway, a little later. */
void runner_nudge(void);
