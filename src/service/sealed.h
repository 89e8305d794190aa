/* Text with secrets in it, for the store, under a key that is in a file beside that. */
#pragma once

#include "policy/document.h"

/* A document that is zero seals to nothing, and nothing opens as one. */
int document_seal(const struct document *document, struct buf *sealed, struct error *err);
int document_unseal(struct span sealed, struct document *out, struct error *err);
