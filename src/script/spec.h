/* The settings that are fixed when a run starts. They are the first part of its ledger. */
#pragma once

#include "base/reader.h"
#include "cordon.h"

enum {
    RUN_ID_BYTES = 16,
    SEED_BYTES = 32,
    LEDGER_VERSION = 3
};

struct spec {
    /* The ledger's version, which also fixes the rules by which the script runs. */
    uint8_t version;
    uint8_t id[RUN_ID_BYTES];
    uint8_t seed[SEED_BYTES]; /* Math.random() draws on the first half only. */
    uint64_t started_ms;
    uint64_t max_age_ms;
    uint8_t language, source_type, loader;
    struct cordon_limits limits;
    struct span file_name, source, input, functions, loader_identity, audience, context;
    struct span locale, time_zone; /* From version 2. */

    struct buf encoded; /* Once it owns its text, the spans point in here. */
};

/* Copies what the spans point to. False if memory runs out. */
bool spec_own(struct spec *spec);

/* Fills a zeroed spec. Returns 0, -ENOMEM, -EBADMSG, or -EPROTO for a later version. */
int spec_read(struct spec *spec, struct reader *in);

void spec_free(struct spec *spec);
