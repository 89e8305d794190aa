/* The operator's authorities. They are read once, so that the gateway and the guest agree. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Fails if the operator's file was bad. */
int authorities_check(struct error *err);

/* Their certificates, in PEM. There are none if the file was bad. */
struct span authorities_text(void);

/* Returns a new descriptor from which to read that text. */
int authorities_open(struct error *err);
