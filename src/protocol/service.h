/*
 * What a supervisor asks of the service, as messages. It never opens the store. It starts
 * `cordon-service VERSION MACHINE` with a socket as its standard input, and that answers each
 * request with SERVICE_DONE or SERVICE_FAILED. No request can name another machine.
 *
 * A supervisor can outlive an upgrade. It starts the program of its own version until that answers
 * SERVICE_OUTDATED, and from then on the installed one. So that speaks every version from
 * OLDEST_SERVICE_PROTOCOL_VERSION on, and no number below ever gets another meaning.
 */
#pragma once

#include "protocol/usage.h"

#define SERVICE_PROTOCOL_VERSION "1"
#define OLDEST_SERVICE_PROTOCOL_VERSION "1"

enum {
    /* A held request's body has a megabyte at most. */
    MAX_SERVICE_REQUEST_BYTES = 4 * 1024 * 1024,
    MAX_SERVICE_ANSWER_BYTES = 4096
};

enum service_request {
    /* u64 ms to wait, and fields: sandbox, method, URL, headers, body. DONE has the approval's id
     */
    SERVICE_HOLD = 1,
    SERVICE_READ_VERDICT, /* An approval's id. DONE has a u8 enum service_verdict, and the reason */
    SERVICE_WITHDRAW,     /* An approval's id */
    SERVICE_RECORD_END,   /* struct usage, u8 has lost writes, and fields: session, reason */
    SERVICE_REQUEST_END
};

enum service_answer {
    SERVICE_DONE = 1,
    SERVICE_FAILED,  /* text */
    SERVICE_OUTDATED /* text. It has done nothing, because the store is a later version's */
};

enum service_verdict {
    SERVICE_PENDING,
    SERVICE_APPROVED,
    SERVICE_REFUSED
};
