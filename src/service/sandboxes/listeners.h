/* The published ports of paused sandboxes. See sandbox/port_listener.h. */
#pragma once

#include "service/context.h"

/* All that `cordon-service listen DISK` does. Returns its exit code. */
int listener_main(const char *disk);

/* For a server, at its start: after a restart of the host, its tenants' have no listeners. */
void listeners_restore(const struct context *context);
