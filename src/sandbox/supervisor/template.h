/*
 * Templates are saved machines in the cache, from which others start without a boot. They are of no
 * tenant, because nothing of a tenant's has run in them.
 */
#pragma once

#include "blobs/paths.h"
#include "sandbox/supervisor/saved_machine.h"

/* ---- template.c: a guest that has booted, and has had no disk ------------------------------- */

/* Opens the one for this machine, and first saves it if the cache lacks it. */
int template_open(const struct paths *paths, char key[DIGEST_SIZE], struct saved_machine *out,
                  struct error *err);

/*
 * Removes one that has failed where a cold boot has worked. The next start saves a new one. After a
 * second failure within an hour, template_open() refuses for an hour.
 */
void template_reject(const struct paths *paths, const char *key, const char *reason);

/* Returns the lock of the template that has this machine's fingerprint and these further facts. */
int template_lock(const struct paths *paths, struct span facts, char key[DIGEST_SIZE],
                  struct error *err);

/* With that lock: returns an empty folder for it, and first removes old ones if they are many. */
int template_begin(const struct paths *paths, const char *key, struct error *err);

/* Returns the folder of one that exists, which then counts as used, or else -ENOENT. */
int template_find(const struct paths *paths, const char *key);

/* ---- image_template.c: a guest that has mounted its image and a new disk -------------------- */

int image_template_lock(const struct paths *paths, char key[DIGEST_SIZE], struct error *err);

/* Opens it, and gives the machine's empty disk its contents. -ENOENT if there is none. */
int image_template_open(const struct paths *paths, const char *key, struct saved_machine *out,
                        struct error *err);

/*
 * Saves this machine, which has just been set up from a template and has no volume. It goes on
 * either way.
 */
void image_template_save(const struct paths *paths, const char *key);
