/* What the rest of the server needs of its sandboxes. */
#pragma once

#include "sandbox/image.h"
#include "sandbox/machine.h"
#include "server/listener.h"

/* Finds whether this host may start any. */
void boxes_check_host(void);

/* Why none is started here, or NULL. */
const char *boxes_refusal(void);

/* A thread that notices sandboxes which have stopped by themselves, and collects supervisors. */
bool boxes_start_tending(void);
void boxes_note_child(pid_t pid);

/* spares.c: the warm pool, with machines of the default size and image, once that has been built.
 */
bool spares_start(void);
void spares_stop(void);
bool spares_take(const struct sandbox_record *wanted, struct machine *out);

/* visits.c: the door of published ports. */
int visits_check_url(const char *url, struct error *err);
void visits_dispatch(struct connection *connection);
