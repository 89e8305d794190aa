#include "base/name_table.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct named_record {
    const char *name;
    void *record;
};

static int compare_names(const void *left, const void *right)
{
    const struct named_record *first = left, *second = right;
    return strcmp(first->name, second->name);
}

static void *add_record(struct name_table *table, const char *name)
{
    struct named_record *entry = malloc(sizeof(*entry));
    if (!entry)
        abort();
    *entry = (struct named_record){ strdup(name), calloc(1, table->record_bytes) };
    if (!entry->name || !entry->record || !tsearch(entry, &table->root, compare_names))
        abort();
    return entry->record;
}

void *name_table_get(struct name_table *table, const char *name)
{
    pthread_mutex_lock(&table->lock);
    struct named_record **found =
        tfind(&(struct named_record){ name }, &table->root, compare_names);
    void *record = found ? (*found)->record : add_record(table, name);
    pthread_mutex_unlock(&table->lock);
    return record;
}
