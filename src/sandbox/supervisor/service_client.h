/* The supervisor's way to the service: a process that it keeps only while it has a use for one. */
#pragma once

#include "base/error.h"
#include "protocol/service.h"

/* Starts that process ahead of a request. After a failure, the request tries again. */
int service_client_start(struct error *err);

/* It blocks. `answer` may be NULL. */
int service_client_ask(enum service_request type, const struct buf *body, struct buf *answer,
                       struct error *err);

void service_client_stop(void);

/* Has the machine's end recorded, and stops the service. That deletes a disk that is no sandbox's.
 */
void service_client_record_end(const struct usage *usage, bool has_lost_writes, const char *session,
                               const char *reason);
