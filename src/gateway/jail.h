/* The gateway's jail. jail.c says what it allows, and why. */
#pragma once

#include "base/error.h"

/* After a failure the process is half jailed, and must exit. */
int jail_enter(struct error *err);
