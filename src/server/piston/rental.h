/*
 * A machine for one request. It has no gateway and no row: it hangs on this process's lease, and
 * its share of the quotas is in this process's memory. So a crash leaves nothing of it to count.
 */
#pragma once

#include "sandbox/image.h"
#include "sandbox/session.h"
#include "server/routes.h"

struct rental {
    struct request *r;
    struct load load;
    struct machine machine;
};

#define NO_RENTAL(request) ((struct rental){ request, .machine = NO_MACHINE })

/* Takes room for it in the tenant's quotas. */
int rental_admit(struct rental *rental, uint64_t memory_bytes);

/* Afterwards the request is resting. */
int rental_boot(struct rental *rental, const struct image *image);

/* Runs a short script of ours, and keeps the start of its output. Returns its exit code. */
int rental_ask(const struct rental *rental, const char *user, const char *script, struct buf *out);

/* Waits until nothing of it is left. */
void rental_end(struct rental *rental);

#define auto_rental auto_with(rental_end)
