/* A result, for a person: the value or token on stdout, and the rest on stderr. */
#pragma once

#include "cli/settings.h"

/* What the caller should know whatever comes next: late decisions, cut calls, lost output. */
void report_notices(const struct cordon_result *result);

void report_outcome(const struct cordon_result *result, const struct settings *settings);

/* The call with all its arguments, and why it waits. */
void report_interruption(cordon_call *call);

void report_how_to_resume(const char *token, const char *decision, const struct settings *settings);
