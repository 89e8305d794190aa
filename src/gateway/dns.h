/* The guest's DNS server. It makes no lookup: an allowed name gets a placeholder address. */
#pragma once

#include "policy/host.h"

/* Adds the answer to one DNS message. False if it deserves none. */
bool dns_answer(struct span query, struct buf *out);

/* Takes over the names, each with its NUL, to which earlier gateways have given addresses. */
bool dns_restore(uint64_t first_number, struct span names);

/* The name that an address was given for, or NULL. */
const char *dns_name_of(const struct address *address);
