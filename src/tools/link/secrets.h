/* A server's credentials, which are taken out of whatever it says. Any thread may call these. */
#pragma once

#include "base/buf.h"

/* Of "Bearer abc", the last word counts. One of under eight bytes is too likely to be data. */
void secrets_add(struct span value);

/* Stars replace each, as it is and as JSON spells it. The length stays. */
void secrets_mask(struct buf *text);
