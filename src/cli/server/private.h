/* `cordon serve --private`, which a package starts for its program. */
#pragma once

#include "base/error.h"

int serve_privately(struct error *err);
