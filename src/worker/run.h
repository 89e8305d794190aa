/* The worker's side of one run: setting the engine up, and running the script in it. */
#pragma once

#include <stdbool.h>

/* In the zygote: builds everything that does not depend on the run. */
bool worker_prepare(void);

/* In the jail: waits for a script, and runs it turn by turn. */
_Noreturn void worker_run(void);
