/* The worker's seccomp jail. jail.c says what it trusts, and why its steps run in their order. */
#pragma once

#include "protocol/worker.h"

#include <sys/types.h>

/* Both return JAIL_READY, or the step that failed with errno set. */

/* In the zygote, once: everything that a fork inherits, and the compiled filter. */
enum jail_step jail_prepare(void);

/* In a new worker. Afterwards `socket_fd` is WIRE_FD, and the only descriptor. */
enum jail_step jail_enter(int socket_fd, pid_t zygote);
