/* Scope-bound ownership, and the small macros that every directory uses. */
#pragma once

#include <stdlib.h>
#include <unistd.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define auto_with(release) __attribute__((cleanup(release)))
#define auto_close auto_with(close_fd)
#define auto_free auto_with(free_pointer)

#define take_pointer(place)                                                                        \
    ({                                                                                             \
        __auto_type taken = *(place);                                                              \
        *(place) = NULL;                                                                           \
        taken;                                                                                     \
    })

static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void free_pointer(void *place)
{
    free(*(void **)place);
}
