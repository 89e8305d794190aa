/* The store's functions in cordon.h. */
#include "base/text.h"
#include "base/time.h"
#include "script/api.h"
#include "script/token.h"
#include "store/ledgers.h"

#include <limits.h>

int cordon_store_open(const char *path, cordon_store **out, struct cordon_error *error)
{
    struct error err;
    return api_return(store_open(path, out, &err), &err, error);
}

void cordon_store_close(cordon_store *store)
{
    store_close(store);
}

struct stored_run_visitor {
    cordon_store *store;
    void (*visit)(const struct cordon_stored_run *run, void *data);
    void *data;
};

static int visit_row(const struct ledger_row *row, void *data, struct error *err)
{
    const struct stored_run_visitor *visitor = data;
    struct handle handle = { .pause = row->pauses };
    memcpy(handle.run_id, row->id.data, MIN(row->id.len, sizeof(handle.run_id)));
    auto_buf struct buf token = { 0 };
    int rc = handle_encode(&token, store_handle_key(visitor->store), &handle, err);
    if (rc < 0)
        return rc;

    char id[2 * RUN_ID_BYTES + 1];
    hex_encode(id, handle.run_id, sizeof(handle.run_id));
    auto_free char *state = span_copy(row->state);
    auto_free char *file_name = span_copy(row->file_name);
    if (!state || !file_name)
        return fail_memory(err);
    visitor->visit(&(struct cordon_stored_run){ state, id, file_name, token.data,
                                                (int64_t)row->updated_ms,
                                                (int64_t)row->expires_ms },
                   visitor->data);
    return 0;
}

int cordon_store_list(cordon_store *store,
                      void (*visit)(const struct cordon_stored_run *run, void *data), void *data,
                      struct cordon_error *error)
{
    struct error err;
    struct stored_run_visitor visitor = { store, visit, data };
    return api_return(ledger_rows_list(store, visit_row, &visitor, &err), &err, error);
}

int cordon_store_prune(cordon_store *store, struct cordon_error *error)
{
    struct error err;
    return api_return(ledger_rows_prune(store, wall_ms(), INT_MAX, &err), &err, error);
}
