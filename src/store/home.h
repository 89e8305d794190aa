/* Where a user's state is kept. Each call creates its folder, and gives a path to free. */
#pragma once

#include "base/error.h"

int home_find(char **path, struct error *err);
int home_find_cache(char **path, struct error *err);

/* The store's file in that home. */
int home_find_store(char **path, struct error *err);
