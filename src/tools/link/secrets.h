/*
 * A server's credentials, which are taken out of whatever it says. A marker that names the variable
 * or the header takes the place of each. Any thread may call these.
 */
#pragma once

#include "base/buf.h"

/* Of "Bearer abc", the last word counts too. One of under eight bytes is too likely to be data. */
void secrets_add(struct span name, struct span value);

/*
 * Each is found as it is and as JSON spells it. With `is_json`, valid JSON stays valid. `notice`
 * may be NULL, and gains a sentence for each name that is masked for the first time.
 */
void secrets_mask_in(struct buf *text, bool is_json, struct buf *notice);
