/* A policy as people give and see it: JSON text, and the folder that its paths start from. */
#pragma once

#include "policy/policy.h"

#include <jansson.h>

/* A zeroed struct is a valid document, which denies all. */
struct document {
    struct buf text, folder;
};

static inline struct span document_text(const struct document *document)
{
    return document->text.len ? buf_span(&document->text) : span_of(POLICY_DENY_ALL);
}

/* Reads a policy file, and checks it. "-" is standard input. */
int document_read(const char *path, struct document *out, struct error *err);

/* Adds a host, or a range with a slash in it. A host that has rules keeps them. */
int document_allow(struct document *document, const char *host, struct error *err);

/* Makes the widest tenant's policy under this ceiling: its hosts, without their rules. */
int document_mirror(const struct document *ceiling, struct document *out, struct error *err);

/* Indented JSON, without the literal value of any header but those marked as no secret. */
int document_show(const struct document *document, struct buf *out, struct error *err);

void document_free(struct document *document);

#define auto_document auto_with(document_free)
