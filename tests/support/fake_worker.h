/* Plays the worker to a run that has no runtime, with any bytes at all. */
#pragma once

#include "protocol/worker.h"
#include "script/run.h"

#define FAKE_SECRET "thirty-two bytes of test secret!"

/* It has t.plain, t.ask (needs approval), t.sync, a module loader, a secret, and small limits. */
cordon_run *fake_run(const char *continuation);

void fake_bytes(cordon_run *run, struct span bytes);

/* A letter for each argument: b and w take an unsigned as u8 and u32, q a u64, and f a string. */
void fake_message(cordon_run *run, enum message_type type, const char *layout, ...);

/*
 * Takes `input` as messages with a one-byte length, and answers the calls that come of them. It
 * aborts if the host ever hands out what it must not.
 */
void fake_play(cordon_run *run, struct span input);
