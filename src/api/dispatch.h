/* From a request's head to its handler, and then to the log and the metrics. */
#pragma once

#include "api/request.h"

/*
 * Serves the request whose head has come, by its route. What is not written stays in `output`. If
 * the connection has a `request` afterwards, that has become a stream.
 */
void dispatch(struct connection *connection);

/* Gives a stream its next turn. */
void dispatch_stream(struct connection *connection);

/* The same with this handler, which has no route and no caller. */
void dispatch_with(struct connection *connection, handler_fn *handle);

/* Once its caller is known: counts it against the rate, and the number that may be under way. */
int dispatch_for_caller(struct request *r, handler_fn *handle);

/* ERR_FORBIDDEN, and a line in the audit log, unless its caller has this permission. */
int dispatch_authorize(struct request *r, enum permission permission);
