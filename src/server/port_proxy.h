/* Sandboxes' published ports, each on a subdomain of its own. */
#pragma once

#include "api/connection.h"

/* `url` has the domain. */
int port_proxy_set_up(const char *url, struct error *err);

void port_proxy_serve(struct connection *connection);
