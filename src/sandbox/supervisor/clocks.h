/* What ends or pauses a machine by itself: its lifetime, its idleness, and the end of its holder.
 */
#pragma once

#include "protocol/supervisor.h"

void clocks_create(void);

/* Starts them, or starts them again. */
void clocks_begin(const struct begin *begin);

/* Idleness is counted from the end of the last of these. */
enum activity {
    ACTIVITY_CLIENT, /* Or a connection to a port. */
    /* It counts only where idleness would kill it. Otherwise the CPU that it uses does. */
    ACTIVITY_COMMAND,
    ACTIVITY_KIND_COUNT
};

void clocks_begin_activity(enum activity kind);
void clocks_end_activity(enum activity kind);
