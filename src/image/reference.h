/* Where a container image comes from: a registry, an OCI layout or an archive. */
#pragma once

#include "base/id.h"

#include <stdbool.h>

enum reference_kind {
    REFERENCE_REGISTRY,
    REFERENCE_LAYOUT,
    REFERENCE_DOCKER_ARCHIVE,
    REFERENCE_OCI_ARCHIVE,
    REFERENCE_PATH /* Any of those three, as its contents will show. */
};

struct reference {
    enum reference_kind kind;
    char text[IMAGE_NAME_SIZE];     /* The one spelling by which it is known. */
    char location[IMAGE_NAME_SIZE]; /* The repository with its registry, or an absolute path. */
    char tag[IMAGE_NAME_SIZE];      /* For a path, which of its images. It may be empty. */
    char digest[DIGEST_SIZE];       /* Empty unless it names one. */
};

/* Whether it can only be a reference, and not the name of one of Cordon's own images. */
bool is_reference(const char *text);

/* As Docker reads one, so that "python" is docker.io/library/python:latest. ERR_INVALID if not. */
int reference_parse_registry(const char *text, struct reference *out, struct error *err);

/* The same, or a path on this host, which must exist. Only the operator may choose that. */
int reference_parse(const char *text, struct reference *out, struct error *err);

/* Whether its registry is on this host, where Docker does without TLS too. */
bool reference_is_loopback(const struct reference *reference);
