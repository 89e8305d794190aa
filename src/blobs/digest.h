#pragma once

#include "base/buf.h"
#include "base/id.h"
#include "base/text.h"

#include <openssl/sha.h>

/* SHA-256, in hex. */
static inline void digest_of(struct span bytes, char out[DIGEST_SIZE])
{
    uint8_t sum[SHA256_DIGEST_LENGTH];
    SHA256((const uint8_t *)bytes.data, bytes.len, sum);
    hex_encode(out, sum, sizeof(sum));
}
