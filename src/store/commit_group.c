#include "store/commit_group.h"

#include "store/database.h"

/* On the stack of the thread that waits for it. */
struct grouped_change {
    STAILQ_ENTRY(grouped_change) link;
    store_change_fn *change;
    void *data;
    struct error *err;
    int rc;
    pthread_cond_t wake;
    bool is_done, must_lead;
};

void commit_group_init(struct commit_group *group)
{
    *group =
        (struct commit_group){ PTHREAD_MUTEX_INITIALIZER, STAILQ_HEAD_INITIALIZER(group->waiting) };
}

/* Fails only if the transaction as a whole is lost. */
static int apply_in_savepoint(struct cordon_store *store, struct grouped_change *one,
                              struct error *err)
{
    int rc = database_do(store, err, "SAVEPOINT change", "");
    if (rc < 0)
        return rc;

    one->rc = one->change(store, one->data, one->err);
    if (one->rc < 0)
        rc = database_do(store, err, "ROLLBACK TO change", "");
    /* After some errors, such as a full disk, SQLite has rolled everything back by itself. */
    if (rc < 0)
        return fail(err, -EIO, "%s", one->err->message);
    return database_do(store, err, "RELEASE change", "");
}

static int apply_all(struct cordon_store *store, const struct change_list *changes,
                     struct error *err)
{
    struct grouped_change *one = STAILQ_FIRST(changes);
    if (!STAILQ_NEXT(one, link)) {
        one->rc = one->change(store, one->data, one->err);
        return one->rc < 0 ? fail(err, one->rc, "%s", one->err->message) : 0;
    }

    STAILQ_FOREACH(one, changes, link)
    {
        int rc = apply_in_savepoint(store, one, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* It takes the changes only once it has the store, so that those who came meanwhile are in. */
static int commit_waiting(struct commit_group *group, struct cordon_store *store,
                          struct change_list *changes, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(store, &transaction, err);
    pthread_mutex_lock(&group->lock);
    STAILQ_CONCAT(changes, &group->waiting);
    pthread_mutex_unlock(&group->lock);
    if (rc < 0)
        return rc;

    rc = apply_all(store, changes, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

static void lead(struct commit_group *group, struct cordon_store *store)
{
    struct change_list changes = STAILQ_HEAD_INITIALIZER(changes);
    struct error err;
    int rc = commit_waiting(group, store, &changes, &err);

    /* No thread can leave, and free its change, until the lock is released. */
    pthread_mutex_lock(&group->lock);
    struct grouped_change *one;
    STAILQ_FOREACH(one, &changes, link)
    {
        if (rc < 0 && one->rc >= 0)
            one->rc = fail(one->err, rc, "%s", err.message);
        one->is_done = true;
        pthread_cond_signal(&one->wake);
    }

    struct grouped_change *next = STAILQ_FIRST(&group->waiting);
    group->is_committing = next != NULL;
    if (next) {
        next->must_lead = true;
        pthread_cond_signal(&next->wake);
    }
    pthread_mutex_unlock(&group->lock);
}

int commit_group_write(struct commit_group *group, struct cordon_store *store,
                       store_change_fn *change, void *data, struct error *err)
{
    if (!sqlite3_get_autocommit(store->db))
        return change(store, data, err);

    struct grouped_change own = { .change = change, data, err, .wake = PTHREAD_COND_INITIALIZER };
    pthread_mutex_lock(&group->lock);
    STAILQ_INSERT_TAIL(&group->waiting, &own, link);
    own.must_lead = !group->is_committing;
    group->is_committing = true;
    while (!own.is_done && !own.must_lead)
        pthread_cond_wait(&own.wake, &group->lock);
    pthread_mutex_unlock(&group->lock);

    if (own.must_lead)
        lead(group, store);
    return own.rc;
}
