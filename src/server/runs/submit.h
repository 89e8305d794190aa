#pragma once

#include "server/request.h"
#include "server/runs/attempt.h"

/* If the tenant's quotas have room, it takes the attempt and its order's text, and starts it. */
int runs_submit(struct request *r, struct buf *order, struct attempt **attempt);
