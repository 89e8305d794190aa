/* The guest's network, which has no device that leads anywhere, and what programs need to use it.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <event2/event.h>

enum {
    /* On loopback, for TCP and for DNS over UDP. Nothing listens on the next. */
    RELAY_PORT = 15001,
    DEAD_END_PORT
};

/* redirect.c: routes all that would leave the guest to the relay. It needs no disk. */
int redirect_install(struct error *err);

/* For guest/containers.h: each makes a device the default route. Each returns a negative errno. */
int redirect_leaving(const char *device_name);
int redirect_arriving(const char *device_name);

/* relay.c: carries that to the gateway. Nothing is sent until a program asks. */
int relay_start(struct event_base *loop, struct error *err);

/* client_settings.c. The first two do what they can: a full disk must not stop a start. */
void settings_name_resolver(bool replaces);
void settings_trust(struct span certificate);

/* For a new command, once there is a certificate. */
void settings_export(void);
