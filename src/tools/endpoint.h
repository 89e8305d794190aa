/* Where an HTTP tool sends its calls. Its headers' values are written as in a network policy. */
#pragma once

#include "policy/policy.h"

enum {
    MAX_SETTINGS_DEPTH = 2048,
    MAX_TOOL_TIMEOUT_SECONDS = 86400,
    /* Less than a run's usual limit, so that a silent server does not end the run. */
    DEFAULT_TOOL_TIMEOUT_SECONDS = 25
};

struct endpoint {
    const char *url;
    uint64_t timeout_ms;
    struct rule rule;      /* Holds the headers to set. */
    struct policy *policy; /* Holds the sources of their values. */
};

/* `settings` is a valid JSON object. `out` starts as zero, and needs freeing either way. */
int endpoint_read(struct span settings, struct endpoint *out, struct error *err);
void endpoint_free(struct endpoint *endpoint);

/* ERR_INVALID unless it is a plain http or https URL. */
int endpoint_check_url(const char *url, struct error *err);
