/* ECMA-262's regular expressions, with the "u" flag, on PCRE2. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct pattern;

/* Adds the memory that it takes to `bytes`. The message can follow the pattern's name. */
int pattern_compile(struct span source, struct pattern **out, size_t *bytes, struct error *err);
void pattern_free(struct pattern *pattern);

/* 1 or 0. ERR_TIMED_OUT once `work` passes `max_work`, and ERR_INVALID for a lone surrogate. */
int pattern_test(const struct pattern *pattern, struct span text, size_t *work, size_t max_work);
