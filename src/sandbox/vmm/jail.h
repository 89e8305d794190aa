/* The jail around any VMM. */
#pragma once

#include "base/process.h"
#include "protocol/supervisor.h"

#define JAIL_KERNEL "/kernel"
#define JAIL_INITRD "/initrd"
/* The host has no such folder, so nothing is found there before the jail has its own root. */
#define JAIL_SOCKETS "/cordon-vmm-sockets"

enum {
    /* The first of the VMM's own descriptors, after the standard three and the jail's. */
    JAIL_FIRST_FD = 7
};

struct jail_plan {
    const char *id;
    const char *program;
    const struct words *arguments;
    const char *const *data_folders; /* Shown read-only if they exist, up to a NULL. May be NULL. */
    const int *fds;
    size_t fd_count;
    int kernel_fd, initrd_fd; /* Copied in, unless negative. */
    int preloaded_fd; /* Unless zero, which of its descriptors is a library for it to load first. */
    int cgroup_fd;
    bool has_kvm;
    uint64_t max_file_bytes;
    bool is_firecracker;  /* It may listen in JAIL_SOCKETS, which holds one page. */
    const int *stdout_fd; /* NULL to have that in `output_fd` too. */
};

struct jail {
    pid_t bwrap_pid; /* bubblewrap, outside. */
    pid_t pid;
    int pidfd;
    int output_fd; /* The VMM's stdout and stderr, not blocking. */
    /* It had gone before jail_start() could watch it, which that takes for a failure. */
    bool has_ended_early;
    struct usage usage;
};

#define NO_JAIL ((struct jail){ .pidfd = -1, .output_fd = -1 })

/* After a failure, `output_fd` may say more, and the jail still needs jail_stop(). */
int jail_start(struct jail *jail, const struct jail_plan *plan, struct error *err);

/* What to add to the output of a jail that has failed. It may be empty. */
const char *jail_advice(struct span output);

/* Returns a socket to that name in JAIL_SOCKETS, which does not block, or a negative errno. */
int jail_connect(const struct jail *jail, const char *name);

/* Kills the VMM and waits for it. Returns as process_wait() does, or 0 if there was none. */
int jail_stop(struct jail *jail);

struct usage jail_usage(const struct jail *jail);

/* Kills what is left of the jail whose plan had this id, and whose supervisor has died. */
void jail_kill_strays(const char *id);

/* filter.c: the system calls that a VMM may make. Returns a descriptor of that, for bubblewrap. */
int filter_compile(bool is_firecracker, struct error *err);
