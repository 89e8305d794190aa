/* The names that Vercel's clients have for its runtimes and stock images, and ours for them. */
#pragma once

#include "base/error.h"

/* What version 1 of the API gives to a client that names no runtime. */
#define DEFAULT_RUNTIME "node24"

/* ERR_UNSUPPORTED for a runtime that no image has. */
int image_for_runtime(const char *runtime, const char **out, struct error *err);

/* The same for a stock image. Any other name is its own result. */
int image_for_name(const char *name, const char **out, struct error *err);

/* Whether a client may give this image's name as a runtime. */
bool image_is_runtime(const char *image);
