/*
 * A link that a guest made can point anywhere, and may later lie on a path that a user gives. So
 * each is marked, in the nanoseconds of its time: Linux allows a link no attribute of a user's.
 */
#pragma once

#include "base/error.h"

#include <time.h>

/* Gives the link this time, and the mark. It fails if the file system does not keep that. */
int guest_link_mark(int folder_fd, const char *name, time_t changed);

/* Fails if resolving the path would follow a marked link. */
int guest_link_refuse(const char *path, struct error *err);
