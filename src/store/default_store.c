#include "store/default_store.h"

#include "base/folder.h"
#include "base/home.h"
#include "base/time.h"
#include "store/ledgers.h"

#include <errno.h>

enum {
    KEPT_AFTER_EXPIRY_MS = 7 * 24 * 3600 * 1000,
    DELETED_AT_ONCE = 8
};

static int open_at(const char *given_path, struct cordon_store **out, struct error *err)
{
    if (!given_path) {
        auto_free char *path = NULL;
        int rc = home_find_store(&path, err);
        return rc < 0 ? rc : store_open(path, out, err);
    }
    int rc = folder_create_parents(given_path, 0700);
    if (rc < 0)
        return fail_errno(err, rc, "cannot create the folder of %s", given_path);
    return store_open(given_path, out, err);
}

int default_store_open(const char *path, struct cordon_store **out, struct error *err)
{
    int rc = open_at(path, out, err);
    if (rc == 0 || rc == -ENOMEM)
        return rc;
    return fail(err, -EIO,
                "the state folder cannot be used (%.200s). Set CORDON_HOME to a folder that can be "
                "written, or give the run a store. Or else give it a secret, with reusableTokens "
                "or reusable_tokens: a token that is used twice then repeats its calls",
                err->message);
}

void default_store_tidy(struct cordon_store *store)
{
    /* If the store is in trouble, the run's own write says so. */
    struct error ignored;
    ledger_rows_prune(store, wall_ms() - KEPT_AFTER_EXPIRY_MS, DELETED_AT_ONCE, &ignored);
}
