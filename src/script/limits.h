#pragma once

#include "base/error.h"
#include "base/reader.h"
#include "cordon.h"

int limits_check(const struct cordon_limits *limits, struct error *err);

/* Gives each limit that is zero its value in `fallback`, or its default if that is NULL. */
void limits_fill(struct cordon_limits *limits, const struct cordon_limits *fallback);

/* The stack that a script really gets. */
uint32_t limits_stack_bytes(const struct cordon_limits *limits);

void limits_encode(struct buf *out, const struct cordon_limits *limits);
bool limits_decode(struct reader *in, struct cordon_limits *limits);
