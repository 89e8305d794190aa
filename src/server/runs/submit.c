#include "server/runs/submit.h"

#include "server/runs/runner.h"

int runs_submit(struct request *r, struct buf *order, struct attempt **attempt)
{
    if (server.is_stopping)
        return refuse(r, 503, "stopping", "the server is stopping");
    /* One reading, since each starts without the pages that the last one had. */
    store_begin_reading(r->places->store);
    int rc = quota_admit(r->places->store, &r->tenant, attempt_load(*attempt), &r->err);
    if (rc == 0 && (rc = quota_check(r->places->store, &r->tenant,
                                     (struct load){ .snapshot_bytes = 1 }, &r->err)) < 0)
        quota_return(r->tenant.name, attempt_load(*attempt));
    store_end_reading(r->places->store);
    if (rc < 0)
        return or_over_quota(r, rc);
    memcpy((*attempt)->actor, r->actor, sizeof(r->actor));
    (*attempt)->request = *order;
    *order = (struct buf){ 0 };
    runner_submit(take_pointer(attempt));
    return 0;
}
