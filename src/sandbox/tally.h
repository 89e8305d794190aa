/*
 * What the machines of one process use, for a process that works for one tenant. It counts those
 * from machine_boot(), while they run and after they have ended.
 */
#pragma once

#include "blobs/paths.h"
#include "protocol/supervisor.h"

/* Until this is called, nothing is counted. */
void tally_start(void);

/* Their CPU time and traffic so far, which never goes down. Any thread may ask. */
struct usage tally_read(const struct paths *paths);

/* For launch.c. */
int tally_add_machine(const char *id, struct error *err);
void tally_end_machine(const char *id, struct usage usage);
