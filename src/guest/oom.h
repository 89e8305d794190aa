/* Which commands the kernel's OOM killer has ended. */
#pragma once

#include "base/error.h"

#include <event2/event.h>
#include <stdint.h>

struct forwarder;

/* What the killer has done to one command. */
struct oom_kills {
    uint64_t count, latest_us; /* Of any of its processes. */
    bool has_main_process;
};

int oom_watch(struct event_base *loop, struct error *err);

/* For a command whose main process has just ended with this wait status. */
bool oom_has_ended(struct forwarder *command, int status);
