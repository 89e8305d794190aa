/* Saving a machine that is in use: to end it with its memory kept, or for a copy. */
#pragma once

#include "sandbox/supervisor/client.h"

/* These serve ASK_PAUSE and ASK_CAPTURE. */
bool pausing_on_pause(struct supervisor_client *client, struct reader *in);
bool pausing_on_capture(struct supervisor_client *client, struct reader *in);

/* For the machine's own reason, which must last. If it fails, the machine ends only if it must. */
void pausing_begin(const char *reason, bool must_end);

/* Saving runs the loop, so each of those only leaves the loop, and its owner then calls this. */
void pausing_serve(void);

/* For a machine that was restored from a memory image: its copies can share that image's pages. */
void pausing_offer_base(const struct saved_memory *memory);
