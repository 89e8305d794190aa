/* Authenticated encryption under a secret, for text that leaves Cordon's hands and comes back. */
#pragma once

#include "base/buf.h"

enum {
    SEAL_LABEL_LEN = 5,
    SEAL_SALT_BYTES = 32,
    SEAL_TAG_BYTES = 16,
    SEAL_MAC_BYTES = 32
};

/* A label is SEAL_LABEL_LEN characters that name a format and its version. `body` is short. */
bool seal_mac(struct span secret, const char *label, struct span body, uint8_t out[SEAL_MAC_BYTES]);

/* Adds a salt, the encrypted parts and a tag. False unless it has, or `out` has failed. */
bool seal(struct buf *out, struct span secret, const char *label, struct span first,
          struct span second);

/* Adds the text. False if it was altered or has another secret or label, or `out` has failed. */
bool unseal(struct buf *out, struct span secret, const char *label, struct span sealed);
