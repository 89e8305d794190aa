/*
 * Changes from several threads that share one transaction, and so one wait for the disk. Whoever
 * comes first commits for all who have come meanwhile. None waits for more than two commits.
 */
#pragma once

#include "store/store.h"

#include <pthread.h>
#include <sys/queue.h>

/* It runs on any of the group's threads, with that thread's connection, and must not wait. */
typedef int store_change_fn(struct cordon_store *store, void *data, struct error *err);

/* For the connections of one process to one store. */
struct commit_group {
    pthread_mutex_t lock;
    STAILQ_HEAD(change_list, grouped_change) waiting;
    bool is_committing;
};

void commit_group_init(struct commit_group *group);

/*
 * Returns what `change` has returned, once that is durable. A change that fails leaves nothing, and
 * spoils no other. If `store` has a transaction open, the change only becomes part of that.
 */
int commit_group_write(struct commit_group *group, struct cordon_store *store,
                       store_change_fn *change, void *data, struct error *err);
