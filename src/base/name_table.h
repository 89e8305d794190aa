/* Records that are found by a name, made at their first use, and kept until the process ends. */
#pragma once

#include <pthread.h>
#include <stddef.h>

struct name_table {
    size_t record_bytes;
    pthread_mutex_t lock;
    void *root;
};

#define NAME_TABLE_OF(type)                                                                        \
    {                                                                                              \
        sizeof(type), PTHREAD_MUTEX_INITIALIZER                                                    \
    }

/*
 * A new record is all zeros. Any thread may call this, and the record's contents are for the
 * caller to guard. It aborts for lack of memory, so no hostile party may choose the names.
 */
void *name_table_get(struct name_table *table, const char *name);
