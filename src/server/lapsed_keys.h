/* Finding, away from the event loop, which keys of open streams hold no more. */
#pragma once

#include "channel/mailbox.h"
#include "service/service.h"

typedef void lapsed_key_fn(const char *key, int error, const char *message);

/*
 * It takes `keys`, an array of ids of OBJECT_ID_SIZE, and later calls `on_lapsed` through the
 * mailbox. It does nothing while an earlier search is under way.
 */
void lapsed_keys_find(struct service *service, struct buf *keys, struct mailbox *mailbox,
                      lapsed_key_fn *on_lapsed);
