/* Helpers for the public functions of cordon.h, which return errors and check options. */
#pragma once

#include "base/error.h"
#include "cordon.h"

#include <string.h>

/* Returns `rc`, after giving the caller its message if it is a failure. */
static inline int api_return(int rc, const struct error *err, struct cordon_error *error)
{
    _Static_assert(sizeof(err->message) == sizeof(error->message), "one fits the other");
    if (rc < 0 && error)
        memcpy(error->message, err->message, sizeof(error->message));
    /* cordon.h has one errno for a store that cannot be used as it is. */
    return rc == ERR_DAMAGED || rc == ERR_VERSION ? -EPROTO : rc;
}

/* An option from a later header may be a guard, so it is refused, never ignored. */
#define is_unset(reserved) (memcmp(reserved, (char[sizeof(reserved)]){ 0 }, sizeof(reserved)) == 0)
