/* SHA-256, in hex. */
#pragma once

#include "base/buf.h"
#include "base/id.h"

void digest_of(struct span bytes, char out[DIGEST_SIZE]);

/* For bytes that come in pieces. */
struct digester {
    struct evp_md_ctx_st *hash; /* NULL after a failure. */
};

struct digester digester_new(void);
void digester_add(struct digester *digester, struct span bytes);

/* Frees it. False if memory ran out at any point. */
bool digester_finish(struct digester *digester, char out[DIGEST_SIZE]);
