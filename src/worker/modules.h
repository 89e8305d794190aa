/* `import`, answered by the host's loader through synchronous calls. */
#pragma once

#include "protocol/worker.h"

void modules_enable(enum wire_loader loader);
