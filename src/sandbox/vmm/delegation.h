/* Makes the cgroup that systemd has delegated to a server fit to hold its VMMs' groups. */
#pragma once

#include "base/error.h"

/*
 * Does nothing unless $CORDON_CGROUP is "self". It then moves this process into a leaf, turns the
 * controllers on, and sets the variable to the delegated group. On a host that has no memory
 * controller to delegate, it gives a notice and unsets the variable. There must be only one thread.
 */
int delegation_claim(struct error *err);
