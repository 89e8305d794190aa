/*
 * Named sandboxes: a disk with a row, and a machine while one is needed. Each call takes the
 * name's lock, and blocks. A machine that one gives keeps running: let go with machine_forget().
 */
#pragma once

#include "policy/document.h"
#include "sandbox/image.h"
#include "sandbox/machine.h"

/* Creates and starts what the record says: from its origin if it has one, or else its image. */
int sandbox_create(const struct places *places, struct sandbox_record *record,
                   const struct document *policy, struct error *err);

/* The same for a machine that has booted on a fresh disk, such as one from a warm pool. */
int sandbox_adopt(const struct places *places, struct sandbox_record *record,
                  const struct document *policy, struct machine *machine, struct error *err);

/* Its machine, which is started if need be. A maximum age may reset it first. */
int sandbox_open(const struct places *places, const char *name, struct machine *out,
                 struct error *err);

/* Its machine, or -ESRCH. */
int sandbox_find_running(const struct places *places, const char *name, struct machine *out,
                         struct error *err);

/* For its later starts, and at once if it is running. If it is wrong, the old one stays. */
int sandbox_set_policy(const struct places *places, const char *name, const struct document *policy,
                       struct error *err);

/* Applies its policy again, if it is running, under its ceiling as that is now. */
int sandbox_renew_policy(const struct places *places, const char *name, struct error *err);

/* -ENODATA if it has stopped, now or earlier, without writing all of its files. */
int sandbox_stop(const struct places *places, const char *name, struct error *err);

int sandbox_remove(const struct places *places, const char *name, bool keeps_snapshots,
                   struct error *err);

/* Stops it, and goes back to the snapshot, to the other image, or with neither to its own. */
int sandbox_reset(const struct places *places, const char *name, const char *snapshot,
                  const struct image *image, struct error *err);

/* A `ttl_ms` of zero is the sandbox's own. -ENODATA, as for a fork, if it cannot write its files.
 */
int sandbox_snapshot(const struct places *places, const char *name, uint64_t ttl_ms,
                     struct snapshot_record *out, struct error *err);

/* A stopped sandbox with the same files, settings, policy and age. */
int sandbox_fork(const struct places *places, const char *name, const char *new_name,
                 struct error *err);
