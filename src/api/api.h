/*
 * An HTTP API is a folder here, NAME, which defines `const struct api NAME_api`. The build finds
 * it. Its handlers decode a request, call the service and encode the answer.
 */
#pragma once

#include "api/request.h"

/* In place of a permission, for a route that needs no key. */
#define ANYONE ((enum permission)0)

struct route {
    const char *method, *path; /* A NULL method ends a table. */
    enum permission permission;
    handler_fn *handle;
};

struct api {
    const struct route *routes; /* The first that matches counts. */

    /* Each of the rest may be NULL. */
    const struct status *statuses; /* For the errors that status.c does not have. */
    const char *prefix;            /* Errors under this path are its own, even with no route. */
    handler_fn *screen;            /* It sees every request before the routes do, and may refuse. */
    void (*add_error_members)(struct buf *json, const char *message);
    /* The paths, with a NULL after the last, under which a private server has its routes. */
    const char *const *private_paths;
    bool takes_key_in_url; /* Which a client sends as Basic authorization. */
};

/* With a NULL after the last. */
extern const struct api *const apis[];

/* Fills in its API, its route and its parameters, or refuses it. */
int route_find(struct request *r);

/* Whether its path is this one, or below it. */
bool route_is_under(const struct request *r, const char *path);

/* A line for each: the method, the path and the roles. */
void routes_print(void);
