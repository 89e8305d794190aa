/* `import`, answered by the host's loader through synchronous calls. */
#pragma once

#include "worker/wire.h"

void modules_enable(enum wire_loader loader);
