/* The agent's answers to its supervisor's requests. */
#pragma once

#include "channel/link.h"

/* Serves the supervisor on `port_fd`. It returns only on failure. */
int requests_serve(int port_fd, struct error *err);
