/* The handlers of Cordon's own API. */
#pragma once

#include "api/reply.h"

handler_fn get_health, get_metrics, get_openapi, get_page, get_asset;
handler_fn get_tenant, get_audit, get_keys, post_key, delete_key;
handler_fn post_run, get_runs, get_run, get_run_events, cancel_run;
handler_fn get_approvals, get_approval, approve, deny;
