/*
 * Decides when a call has hung, for every kind of tool. A run that reaches its own timeout fails
 * for good, and whoever runs the script again repeats its effects. So a call that has hung is ended
 * while there is still time to pause the run for it.
 */
#pragma once

#include "tools/command.h"

enum {
    /* The time kept before a run's deadline, to end a call's processes and to pause. */
    PAUSE_MARGIN_US = 2000000,
    /* The part of that time that processes get between SIGTERM and SIGKILL. */
    HUNG_GRACE_MS = 300
};

struct watchdog {
    LIST_ENTRY(watchdog) link;
    struct tool_runner *runner;
    const cordon_run *run;
    uint64_t run_deadline_us;
    struct event *timer;
    uint64_t due_us;
    bool is_for_run; /* It is due because of the run's deadline, and not the tool's own. */
    bool has_fired;
    struct error cause; /* For cordon_call_lost(). */

    /* Must end the call's processes, and then call cordon_call_lost(). It may stop the watchdog. */
    void (*on_hung)(void *data);
    void *data;
};

/* `watchdog` starts as zero, but for its last two members. False if memory has run out. */
bool watchdog_start(struct watchdog *watchdog, struct tool_runner *runner, cordon_call *call);

/* Before the call is answered, or its run is freed. It need not have been started. */
void watchdog_stop(struct watchdog *watchdog);
