/*
 * Containers' way to the relay. Their packets have to be forwarded as on any host, or Docker's
 * firewall would not see them, and an internal network would be open. So the relay also listens in
 * a network namespace of its own, to which the default route leads once there can be containers.
 */
#pragma once

#include "base/error.h"

/* For the agent, before either of the next two. */
int containers_create_namespace(struct error *err);

/* Returns a socket of that namespace, or a negative errno. */
int containers_open_socket(int family, int type);

/* For the modules' loader, once it has loaded veth. */
int containers_connect(struct error *err);
