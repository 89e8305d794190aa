/* Every route, and who may use it. Whatever the table leaves out is refused. */
#pragma once

#include "server/quota.h"
#include "server/request.h"

enum {
    AGENT = 1 << 0,
    APPROVER = 1 << 1,
    ADMIN = 1 << 2,
    ANYONE = 1 << 3, /* With no key. */

    READERS = AGENT | APPROVER | ADMIN,
    WORKERS = AGENT | ADMIN,
    DECIDERS = APPROVER | ADMIN
};

struct route {
    const char *method, *path;
    unsigned roles;
    handler_fn *handle;
};

extern const struct route routes[];
extern const size_t route_count;

/* Fills in its route and its parameters, or refuses it. */
int route_find(struct request *r);

unsigned role_named(const char *name);

/* dispatch.c: for the API's door. */
void dispatch(struct connection *connection);

/* Runs `handle`, and sees to its failure, the log and the metrics. */
void dispatch_with(struct connection *connection, handler_fn *handle);

/* With its tenant known: counts it against the rate and the number that may be under way. */
int dispatch_admitted(struct request *r, struct load load, handler_fn *handle);

/* The same, once only its key is known. */
int dispatch_for_key(struct request *r, handler_fn *handle);

/* 403, and a line in the audit log, unless its key has one of these roles. */
int dispatch_check_role(struct request *r, unsigned roles);

handler_fn service_health, service_metrics, service_openapi, service_page, service_asset;
handler_fn tenant_get, tenant_list_audit, keys_get_list, keys_post, keys_delete;
handler_fn runs_post, runs_get_list, runs_get, runs_get_events, runs_cancel;
handler_fn inbox_list, inbox_get, inbox_approve, inbox_deny;

handler_fn boxes_create, boxes_fork, boxes_get_list, boxes_get, boxes_update, boxes_delete;
handler_fn boxes_get_log, boxes_refuse_tree;
handler_fn sessions_get_list, sessions_get, sessions_stop, sessions_extend, sessions_set_policy;
handler_fn snapshots_post, snapshots_get_list, snapshots_get, snapshots_delete;
handler_fn commands_post, commands_get_list, commands_get, commands_get_logs, commands_kill;
handler_fn commands_write, files_write, files_read, files_make_folder;
handler_fn terminal_post, terminal_connect;

handler_fn mcp_post, mcp_get, mcp_delete;
handler_fn piston_get_runtimes, piston_execute;
