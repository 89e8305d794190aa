/*
 * The logins that `docker login` has put in a credential store, such as Docker Desktop's or `pass`.
 * skopeo reads the rest of Docker's config.json by itself, but not its `credsStore`.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "image/reference.h"

/* Adds an auth file's text for the reference's registry, or nothing if the store has no login. */
int docker_login_find(const struct reference *reference, struct buf *out, struct error *err);
