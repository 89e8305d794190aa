/*
 * Which of a server's failures prove that a call had no effect, or are the tool's own word. The
 * rest can come after the tool has done its work, so their outcome is unknown.
 */
#pragma once

#include "base/fields.h"

/* Whether an answer with this HTTP status means that the request was not acted on. */
bool status_is_refusal(long status);

/* The same for the `error` of a JSON-RPC response. */
bool error_is_refusal(const struct field *error);

/* Whether an error's text is that of an SDK or a proxy which has lost the tool's result. */
bool message_tells_of_lost_result(const char *message);
