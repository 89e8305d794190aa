#include "base/home.h"

#include "cli/cli.h"

int home_open_store(cordon_store **store, struct error *err)
{
    auto_free char *path = NULL;
    struct cordon_error error;
    int rc = home_find_store(&path, err);
    if (rc == 0 && (rc = cordon_store_open(path, store, &error)) < 0)
        return fail(err, rc, "%s", error.message);
    return rc;
}
