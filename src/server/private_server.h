/*
 * The server of one program that uses a package's Sandbox. Its caller is the operator, with no key,
 * so its socket has no name: it is reached through this process's descriptors in /proc, which only
 * the same user can open. It has only the routes of sandboxes.
 *
 * It prints a line of JSON, {"socket": PATH}, and serves until its input ends or its parent does.
 * A package and the command are installed apart, so add to this and to its routes, and change
 * nothing.
 */
#pragma once

#include "api/connection.h"
#include "service/service.h"

int private_server_run(struct service *service, const struct private_program *program,
                       struct error *err);
