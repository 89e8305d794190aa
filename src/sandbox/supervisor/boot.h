/* What boot.c shares with main.c and with waking.c. */
#pragma once

#include "blobs/paths.h"
#include "protocol/supervisor.h"

/* Starts the VMM and sets the guest up. On failure, the machine is ending. */
bool boot_machine(void);

/* Adds a sentence to those that the machine's starter gets once it has booted. */
void boot_add_notice(const char *text);

/* The body of the DONE that it gets. */
void boot_encode_report(struct buf *out);

/*
 * waking.c: restores the machine from the memory image of its disk. Returns 1 if it has, and 0 if
 * there is none. On failure `err` says why that memory is lost.
 */
int wake_machine(const struct paths *paths, struct error *err);

/* For any other start: takes over the ports that a pause has left, and removes that image. */
int wake_give_up(const struct paths *paths, struct error *err);
