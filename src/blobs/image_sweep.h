#pragma once

#include "blobs/paths.h"

/* Removes from the cache each image that has neither a name nor an origin. */
void image_files_sweep(const struct paths *paths);
