/* A command as the audit log has it. Nothing there can be deleted, so its secrets are masked. */
#pragma once

#include "base/buf.h"

/* Adds its words as a shell would read them. Both lists have a NUL after each string. */
void command_text_add(struct buf *out, struct span arguments, struct span environment);
