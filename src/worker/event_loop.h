/* Takes turns with the host until the script's body has ended, and all the work that it began. */
#pragma once

#include "worker/engine.h"

/* `outcome` is the promise of the body or the module. */
_Noreturn void event_loop_run(JSValueConst outcome);
