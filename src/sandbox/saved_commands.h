/* Reads the file in which a supervisor has left its commands. */
#pragma once

#include "sandbox/exec.h"

/* As exec_describe(), but it never waits. */
int saved_commands_describe(int fd, const struct exec_query *query, struct error *err);

/* As exec_attach(). `out` shares the file's position, so read nothing else of it afterwards. */
int saved_commands_attach(int fd, uint32_t id, struct exec *out, struct error *err);
