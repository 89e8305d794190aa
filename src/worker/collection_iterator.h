/* Looking into an iterator over a Map or a Set, without moving it. */
#pragma once

#include "worker/engine.h"

void collection_iterator_install(void);

/* Such as "Map Entries" or "Set Iterator". NULL for any other value. */
const char *collection_iterator_name(JSValueConst value);

/* What such an iterator has yet to give, as a new array. */
JSValue collection_iterator_rest(JSValueConst iterator, uint32_t *count);
