/* Where a user's state is kept. Each call creates its folder, and gives a path to free. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

int home_find(char **path, struct error *err);
int home_find_cache(char **path, struct error *err);

/* The store's file in that home. */
int home_find_store(char **path, struct error *err);

/* Folders in that home. The store names the first four in its record of deletions. */
#define DISKS_FOLDER "disks"
#define SNAPSHOTS_FOLDER "snapshots"
#define PINS_FOLDER "images"
#define VOLUMES_FOLDER "volumes"
#define BASES_FOLDER "bases"
#define MEMORY_FOLDER "memory"
#define LABELS_FOLDER "labels"
#define LOGS_FOLDER "logs"
#define RUN_FOLDER "run"

#define HOME_KEY_FILE "policy.key"
#define HOME_RESERVE_FILE "reserve"
#define HOME_STORE_FILE "cordon.db"
/* A server of any version has a POSIX lock on this file. */
#define HOME_SERVER_LOCK_FILE "server-lock"

enum {
    HOME_KEY_BYTES = 32
};

/* The key to the secrets that the store holds. It is in a file, so no copy of the store has it. */
int home_read_key(bool creates, char key[HOME_KEY_BYTES], struct error *err);
