/* Command lines. Names must be exact, so that a flag added later cannot change an old command. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct flag {
    const char *name;
    const char *value_name; /* NULL if it takes no value. */
    const char *help;
    /* Without `apply`, the value, or the name of a switch, goes to a string at this offset. */
    size_t offset;
    int (*apply)(void *settings, const char *value, struct error *err);
    /* With this, the value goes to a uint64_t there instead, where zero means not given. */
    int (*parse)(const char *text, uint64_t *number, struct error *err);
};

struct syntax {
    const char *command;
    const char *usage;
    const struct flag *flags[5]; /* Each list ends at a NULL name. */
    /* For flags_parse_operands(). A command is the next operand and every word after it. */
    size_t min_operands, max_operands;
    bool takes_command;
};

struct operands {
    const char *words[2];
    char **command;
};

enum {
    FLAGS_HELPED = 1
};

/* `operand` is NULL if the command takes none. Returns 0, FLAGS_HELPED or ERR_INVALID. */
int flags_parse(const struct syntax *syntax, char **words, void *settings, const char **operand,
                struct error *err);

int flags_parse_operands(const struct syntax *syntax, char **words, void *settings,
                         struct operands *operands, struct error *err);

/* A whole number above zero. */
int parse_positive(const char *text, uint64_t *count, struct error *err);

/* "1500ms", "30s", "1.5m", "2h", "7d". A bare number is seconds. */
int parse_duration_ms(const char *text, uint64_t *ms, struct error *err);

/* The same, but it needs its unit. Whoever writes 30 means days, and would get 30 seconds. */
int parse_long_duration_ms(const char *text, uint64_t *ms, struct error *err);

/* "65536", "512K", "64M", "1G", in powers of 1,024. */
int parse_size_bytes(const char *text, uint64_t *bytes, struct error *err);
