/* What SIGHUP has a server read again. What cannot be read stays as it was, and the log says why.
 */
#pragma once

#include "service/service.h"

/* The tools and the values of policies, on a thread. Only the event loop calls this. */
void reload_begin(struct service *service, const char *tools_path);
