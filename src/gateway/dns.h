/* The guest's DNS server. It makes no lookup: an allowed name gets a placeholder address. */
#pragma once

#include "policy/host.h"

/* Adds the answer to one DNS message. False if it deserves none. */
bool dns_answer(struct span query, struct buf *out);

/* The name that an address was given for, or NULL. */
const char *dns_name_of(const struct address *address);
