/* The tools that runs can call. A server can replace them, and a run keeps those it began with. */
#pragma once

#include "base/thread_pool.h"
#include "service/service.h"
#include "tools/tools.h"

struct toolset {
    const struct tools *tools;
    struct tools own; /* If it has read them itself. */
    atomic_size_t use_count;
    struct work work;
};

/* Reads a tools file, or with NULL takes no tools. If that fails, the earlier ones stay. */
int toolset_load(struct service *service, const char *path, struct error *err);

/* For a process whose tools never change. They must outlast the service. */
void toolset_lend(struct service *service, const struct tools *tools);

struct toolset *toolset_acquire(struct service *service);
void toolset_release(struct toolset **toolset);

#define auto_toolset auto_with(toolset_release)
