/*
 * Kernel modules that only some programs need, such as FUSE and Docker's. They wait compressed in
 * the initrd, whose pages all clones of a template share, until the kernel asks for one.
 */
#pragma once

#include "base/error.h"

/* Makes the agent's own program the kernel's modprobe. It needs no disk. */
int modules_offer(struct error *err);

/* Whether the program was started as that. */
bool modules_is_loader(char **argv);

/* The loader's main(). */
int modules_load(char **argv, struct error *err);
