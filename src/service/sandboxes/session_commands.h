/* The commands of a session, which can be read while it runs and for a time after its stop. */
#pragma once

#include "service/sandboxes/sandboxes.h"

struct session_commands {
    struct sandbox sandbox; /* With its machine, while the session runs. */
    int saved_fd;           /* In place of that, once it has stopped. */
};

#define NO_SESSION_COMMANDS ((struct session_commands){ NO_SANDBOX, -1 })

/* ERR_NOT_RUNNING if it has stopped, and none of its commands has been kept. */
int session_commands_open(struct service *service, const struct caller *caller, const char *session,
                          struct session_commands *out, struct error *err);
void session_commands_close(struct session_commands *commands);

#define auto_session_commands auto_with(session_commands_close)

/* As commands_describe() and commands_attach(). The second follows a command that is running. */
int session_commands_describe(const struct caller *caller, const struct session_commands *commands,
                              const struct exec_query *query, struct error *err);
int session_commands_attach(const struct caller *caller, const struct session_commands *commands,
                            uint32_t id, struct exec *out, struct error *err);
