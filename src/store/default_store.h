/* The store of runs that were given none. It is the one that the command uses. */
#pragma once

#include "store/store.h"

/*
 * Opens it, and creates its folder. `path` is NULL, unless the caller has found the state folder
 * itself. The error, -EIO or -ENOMEM, is the end of a sentence, and names the ways out.
 */
int default_store_open(const char *path, struct cordon_store **out, struct error *err);

/*
 * Nobody has chosen this store, so nobody may ever prune it. Each run that comes to it deletes a
 * few that expired over a week ago.
 */
void default_store_tidy(struct cordon_store *store);
