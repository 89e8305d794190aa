/* A run's limits: their names, defaults and maximums, and their form in a ledger. */
#pragma once

#include "base/error.h"
#include "base/reader.h"
#include "cordon.h"

enum {
    LIMIT_COUNT = 13
};

struct limit {
    const char *name;
    size_t offset;
    uint32_t standard;
    uint32_t max;
};

extern const struct limit limit_table[LIMIT_COUNT];

uint32_t limit_value(const struct cordon_limits *limits, const struct limit *limit);

int limits_check(const struct cordon_limits *limits, struct error *err);

/* Gives each limit that is zero its value in `fallback`, or its default if that is NULL. */
void limits_fill(struct cordon_limits *limits, const struct cordon_limits *fallback);

/* Stack beyond a script's limit, for the worker's C code, which runs on after an overflow. */
enum {
    STACK_SLACK_BYTES = 4 << 20
};

/* The stack that a script really gets, which is less under a low `ulimit -Hs`. */
uint32_t limits_stack_bytes(const struct cordon_limits *limits);

void limits_encode(struct buf *out, const struct cordon_limits *limits);
bool limits_decode(struct reader *in, struct cordon_limits *limits);
