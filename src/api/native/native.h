/* The handlers of Cordon's own API. */
#pragma once

#include "api/reply.h"
#include "service/runs/watch.h"

handler_fn get_health, get_metrics, get_openapi, get_page, get_asset;
handler_fn get_tenant, get_usage, get_audit, get_keys, post_key, rotate_key, delete_key;
handler_fn post_run, get_runs, get_run, get_run_events, cancel_run;
handler_fn pull_image, import_image, build_image, get_images, get_image, get_image_log,
    delete_image;
handler_fn get_approvals, get_approval, approve, deny;

/* runs.c. Adds the members of an object to another one. */
void run_add_members(struct buf *out, struct span object);

/* Call it before each look at the run, so that the watch hears of any change after that. */
int run_take_change(struct request *r, struct run_watch *watch);
