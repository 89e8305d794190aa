/* Base64 with one spelling per value. It is here because the worker links no crypto library. */
#pragma once

#include "base/buf.h"

enum base64_style {
    BASE64_PADDED, /* RFC 4648, section 4 */
    BASE64_URL,    /* Section 5, without padding */
};

void base64_encode(struct buf *out, struct span bytes, enum base64_style style);

/* False unless base64_encode() could have written `text`, or when `out` has failed. */
bool base64_decode(struct buf *out, struct span text, enum base64_style style);
