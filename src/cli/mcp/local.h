/* `cordon mcp`: one client, on standard input and output, with the authority of whoever runs it. */
#pragma once

#include "api/mcp/mcp.h"
#include "service/sandboxes/machines.h"

/* stdio.c. It returns once the input has ended, and each request has had its response. */
void stdio_serve(const struct mcp_client *client);
int stdio_send(struct mcp_call *call, const struct buf *json);
int stdio_wait(struct mcp_call *call, int fd, int timeout_ms);

/* machine.c. The spec must last. */
void local_machine_set_up(struct service *service, const struct machine_spec *spec);
int local_machine_open(struct mcp_call *call, const char *name, bool starts, struct machine *out);

/* False if one is still starting, on a thread that uses the service. */
bool local_machine_end(void);
